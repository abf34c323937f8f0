package endpoint

import (
	"context"
	"errors"
	"slices"
	"unsafe"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/goroutine"
)

const (
	// From directSize on, a system call of its own costs a write less than a copy does.
	directSize = 32 << 10
	// Up to joinSize, joining the pieces of a Writev costs less than sendmsg does.
	joinSize = 2 << 10
	// frameOverhead is the room that a codec gets beyond the message's length.
	frameOverhead = 32
)

// Write sends p as it is, past the codec. It takes all of p or none, and the
// caller keeps p. If the pending output is over the limit it first waits, in order
// of arrival, for room or for the connection to close.
func (c *Conn) Write(p []byte) (n int, err error) {
	if err = c.Writev(p); err == nil {
		n = len(p)
	}
	return n, err
}

// WriteString is Write for a string.
func (c *Conn) WriteString(s string) (int, error) {
	return c.Write(unsafe.Slice(unsafe.StringData(s), len(s))) // Write only reads it.
}

// Writev is one Write of several pieces, with nothing between them.
func (c *Conn) Writev(pieces ...[]byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.plainlyHasRoom() {
		if err := c.awaitRoom(true); err != nil {
			return err
		}
	}
	size, sent := 0, 0
	for _, p := range pieces {
		size += len(p)
	}
	if len(pieces) > 1 && c.fitsScratch(size) {
		joined := c.turn.scratch[:0]
		for _, p := range pieces {
			joined = append(joined, p...)
		}
		pieces = [][]byte{joined}
	}
	if (len(pieces) == 1 || size > joinSize) && c.wantsOwnCall(size) && (c.out == nil || c.clearAhead()) {
		sent = c.sent(c.fd.Sendv(pieces))
	}
	if sent < size {
		c.keep(pieces, sent)
	}
	return c.wrote()
}

// Send writes msg as one frame of the connection's codec, and waits as Write does.
// If the codec refuses msg, nothing is sent and the connection stays open.
func (c *Conn) Send(msg []byte) error { return c.send(msg, true) }

// TrySend is Send, but returns [ErrFull] where Send would wait.
func (c *Conn) TrySend(msg []byte) error { return c.send(msg, false) }

func (c *Conn) send(msg []byte, wait bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.plainlyHasRoom() {
		if err := c.awaitRoom(wait); err != nil {
			return err
		}
	}
	frame, sent := msg, 0
	if c.codec != nil {
		var err error
		room, need := c.out.Room(), len(msg)+frameOverhead
		if c.fitsScratch(need) {
			room = c.turn.scratch[:]
		} else if len(room) < need {
			room = c.queue().Spare(need)
		}
		if frame, err = c.codec.Encode(room[:0], msg); err != nil {
			c.outputChanged()
			return err
		}
		if c.out != nil {
			if unsafe.SliceData(frame) == &room[0] {
				c.out.Extend(len(frame))
			} else {
				c.out.Append(frame)
			}
			if c.staysGathered() {
				c.turn.writes++
				return nil
			}
			return c.wrote()
		}
	}
	if c.wantsOwnCall(len(frame)) && (c.out == nil || c.clearAhead()) {
		sent = c.sent(c.fd.Send(frame))
	}
	if sent < len(frame) {
		c.keep([][]byte{frame}, sent)
	}
	return c.wrote()
}

// Flush sends what has been gathered, and waits until the kernel has all pending
// output. It fails if that output was lost, or when ctx ends.
func (c *Conn) Flush(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.drain(ctx)
}

func (c *Conn) drain(ctx context.Context) error {
	if c.flags.has(needHandshake) && c.turn != nil && c.out.Len() > 0 {
		return errors.New("endpoint: output written after StartTLS cannot leave until the callback returns")
	}
	for c.flush(); c.pending() > 0; {
		if err := c.await(ctx); err != nil {
			return err
		}
	}
	return c.outputError()
}

// outputError is nil unless output has been lost.
func (c *Conn) outputError() error {
	if c.flags.has(broken|resetPeer) || c.flags.has(closing) && errors.Is(c.cause(), ErrUndelivered) {
		return c.closedError()
	}
	return nil
}

// Pending returns how many bytes have been written and not yet handed to the kernel.
func (c *Conn) Pending() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pending()
}

func (c *Conn) pending() int64 {
	if l := c.tls(); l != nil {
		return c.out.Len() + l.wire.Len()
	}
	return c.out.Len()
}

func (c *Conn) overLimit() bool { return c.pending() >= int64(c.site.OutputLimit) }

func (c *Conn) writable() bool { return !c.flags.has(closing | broken | writeClosed) }

func (c *Conn) queue() *buffer.Queue {
	if c.out == nil {
		c.out = c.buffers().Queue()
	}
	return c.out
}

// plainlyHasRoom spares most writes the call of awaitRoom.
func (c *Conn) plainlyHasRoom() bool {
	return c.writable() && c.x == nil && c.out.Len() < int64(c.site.OutputLimit)
}

// awaitRoom returns nil when the caller may write.
func (c *Conn) awaitRoom(wait bool) error {
	switch {
	case !c.writable():
		return c.closedError()
	case !c.overLimit() && (c.x == nil || len(c.x.writers) == 0):
		return nil
	case c.flags.has(needHandshake) && c.turn != nil && wait:
		return nil // The handshake, and so any room, may be waiting for this very callback.
	case !wait:
		return ErrFull
	}
	x, ticket := c.extra(), make(chan struct{}, 1)
	x.writers = append(x.writers, ticket)
	for x.writers[0] != ticket || c.writable() && c.overLimit() {
		c.park(func() { <-ticket })
	}
	x.writers = slices.Delete(x.writers, 0, 1)
	c.notify() // The next in line gets the lock after this write.
	if !c.writable() {
		return c.closedError()
	}
	return nil
}

// wantsOwnCall reports whether a write should go straight to the socket, so that only
// what that refuses is copied.
func (c *Conn) wantsOwnCall(size int) bool {
	return size > 0 && c.tls() == nil && (size >= directSize || !c.gathering())
}

// fitsScratch reports whether a write can be put together without the queue.
func (c *Conn) fitsScratch(size int) bool {
	return c.out == nil && c.turn != nil && size <= joinSize && c.wantsOwnCall(size)
}

// clearAhead flushes, and reports whether the socket is next.
func (c *Conn) clearAhead() bool {
	c.flush()
	return c.out == nil && c.writable()
}

// keep queues what follows the bytes that were sent.
func (c *Conn) keep(pieces [][]byte, sent int) {
	if !c.writable() {
		return
	}
	for _, p := range pieces {
		skip := min(sent, len(p))
		sent -= skip
		c.queue().Append(p[skip:])
	}
}

// staysGathered spares most pipelined replies the call of wrote.
func (c *Conn) staysGathered() bool {
	return c.x == nil && c.turn != nil && c.turn.watching && c.signals.Load()&wantWrite == 0 &&
		c.out.Len() < int64(min(gatherLimit, c.site.OutputLimit))
}

// wrote follows each write: it flushes or gathers, and reports a failure.
func (c *Conn) wrote() error {
	if c.out != nil {
		if n := c.out.Len(); c.gathering() && n < gatherLimit && !c.overLimit() && c.signals.Load()&wantWrite == 0 {
			if !c.turn.watching {
				c.turn.watch(c)
			}
			c.turn.writes++
			return nil
		}
		c.flush()
	}
	if !c.writable() {
		return c.closedError()
	}
	if t := c.turn; t != nil {
		t.writes++
		if c.overLimit() {
			// Whether this is the connection's own callback shows when that returns.
			c.extra().overfilledBy = goroutine.Current()
			c.signals.Or(interrupted)
		}
	}
	return nil
}
