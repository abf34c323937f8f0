package endpoint

import (
	"fmt"
	"io"
	"syscall"
)

// A read takes 4 KiB at first. That grows fourfold, up to maxHint times, whenever a read
// comes back full, and shrinks after shrinkAfter reads in a row that needed less. The
// tail of a message that was too large is one such read, and must not undo the growth.
const (
	minRead     = 4 << 10
	maxHint     = 3
	shrinkAfter = 8
	// A peer that stops reading leaves its last read in memory. So the largest size is
	// not used while a lane's stalled output is over this.
	pressure = 1 << 20
)

// fill reads once into the input buffer, and returns how many bytes the socket gave.
func (c *Conn) fill() int {
	b, l := &c.in, c.tls()
	encrypted := l != nil && !c.flags.has(needPreamble)
	if encrypted {
		b = &l.raw
	}
	if c.hint == maxHint && c.site.pending.Load() > pressure {
		c.hint--
	}
	size := minRead << (2 * c.hint)
	if need := max(size-(*b).Len(), size/4); *b == nil || len((*b).Spare()) < need {
		*b = c.buffers().Reserve(*b, need)
	}
	room := (*b).Spare()
	room = room[:min(len(room), turnBudget)]
	n := c.recv(room)
	(*b).Extend(n)
	if c.hint > 0 || n == len(room) {
		c.resize(n, len(room))
	}
	switch {
	case encrypted && l.established:
		c.decrypt()
	case encrypted:
		l.raw = c.buffers().Shrink(l.raw)
	case n > 0:
		c.flags |= undecoded
		if c.hint > 1 {
			c.in = c.buffers().Shrink(c.in) // A blocked handler holds no more than it needs.
		}
	}
	return n
}

// resize adapts the size of reads to one that took n bytes.
func (c *Conn) resize(n, room int) {
	switch {
	case n == room:
		c.hint, c.short = min(c.hint+1, maxHint), 0
	case n >= minRead<<(2*c.hint)/4:
		c.short = 0
	case n > 0:
		if c.short++; c.short == shrinkAfter {
			c.hint, c.short = c.hint-1, 0
		}
	}
}

// recv is the one place that reads the socket. It returns 0 if nothing is there,
// and notes the end of the stream or a failure in the flags.
func (c *Conn) recv(p []byte) int {
	// Cleared first, so that an edge during the call is kept.
	c.signals.And(^readable)
	if c.x != nil && len(c.x.tasks) > 0 {
		c.x.tasks[0].yielded = true
	}
	var (
		n    int
		more bool
		err  syscall.Errno
	)
	if c.site.unix {
		n, more, err = c.fd.RecvUnix(p)
	} else {
		n, more, err = c.fd.Recv(p)
	}
	switch {
	case n > 0:
		if more || c.signals.Load()&readToEnd != 0 {
			c.signals.Or(readable)
		}
		c.site.received.Add(uint64(n))
		if c.turn != nil {
			c.turn.received = true
		}
		if c.flags.has(draining) {
			c.clock.arrived -= min(c.clock.arrived, n)
		}
		return n
	case err == syscall.EAGAIN && !c.flags.has(broken):
		if c.flags.has(draining) {
			c.clock.arrived = 0 // The kernel's count included a byte of urgent data.
		}
		return 0
	case err != 0 && err != syscall.EAGAIN:
		c.socketFailed("recv", err)
	}
	if c.flags.has(atDisk) {
		return 0 // Its sendfile may have taken a reset's error, so this is read again afterwards.
	}
	c.endInput()
	c.signals.And(^readable)
	c.flags |= socketEOF
	return 0
}

// endInput notes that no more input will come. The codec sees what is left once more.
func (c *Conn) endInput() {
	if !c.flags.has(sawEOF|broken|closing) && c.in.Len() > 0 {
		c.flags |= undecoded
	}
	c.flags |= sawEOF
	if c.flags.has(draining) {
		c.clock.arrived = 0
	}
	c.notify()
}

// decode delivers the buffered messages, without the lock, until the input or the
// Conn's state says stop.
func (c *Conn) decode(t *turn) {
	in, codec, handler := c.in, c.codec, c.handler
	if c.flags.has(rescan) && in != nil {
		in.Seen = 0
	}
	c.flags &^= undecoded | rescan
	if in.Len() == 0 {
		return
	}
	if sink := c.sink(); sink != nil {
		codec, handler = nil, (*pipeEnd)(sink)
	}
	t.received = true
	eof := c.flags&(sawEOF|broken|cutShort) == sawEOF

	var (
		starved       bool
		badFrame, err error
	)
	c.leave(t)
	for {
		buf := in.Bytes()
		msg, n := buf, len(buf)
		if codec != nil {
			if msg, n, badFrame = codec.Decode(buf, in.Seen, eof); badFrame != nil {
				break
			} else if n == 0 {
				in.Seen, starved = len(buf), true
				break
			} else if uint(n) > uint(len(buf)) {
				badFrame = fmt.Errorf("endpoint: %T.Decode consumed %d bytes of %d", codec, n, len(buf))
				break
			}
		}
		in.Off += n
		in.Seen = 0
		last := n == len(buf)
		if msg != nil && c.signals.Load()&stopped == 0 {
			if !last && !t.pipelined.Load() {
				t.pipelined.Store(true)
			}
			// Clipped, so that appending to a message cannot overwrite the next.
			err = handler.OnMessage(c, msg[:len(msg):len(msg)])
		}
		if last || err != nil || c.signals.Load()&interrupted != 0 {
			break
		}
	}
	c.enter(t)

	switch {
	case err != nil:
		c.failed(err)
	case badFrame != nil:
		c.reject(ReasonBadInput, badFrame)
	case starved:
		c.checkPartialFrame(codec, eof)
	case c.in.Len() > 0:
		c.flags |= undecoded
	}
}

// checkPartialFrame rejects a frame that can no longer become whole.
func (c *Conn) checkPartialFrame(codec Codec, eof bool) {
	switch left := c.in.Len(); {
	case c.flags.has(undecoded):
	case eof:
		c.reject(ReasonBadInput, fmt.Errorf("%w, after %d bytes of it: %w", ErrTruncated, left, io.ErrUnexpectedEOF))
	case left > frameLimit:
		if _, bounded := codec.(interface{ MaxFrame() int }); !bounded {
			c.reject(ReasonBadInput, fmt.Errorf("endpoint: %d bytes hold no frame, and the limit is %d", left, frameLimit))
		}
	}
}
