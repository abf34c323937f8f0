package endpoint

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/socket"
)

// flushBudget is how much one flush sends before it leaves the rest to the loop.
const flushBudget = 1 << 20

// flush sends pending output until the socket is full, and FIN after the last of
// it if that is due. Whoever holds the lock may call it: it needs no turn.
func (c *Conn) flush() {
	c.flags &^= flushDue
	switch {
	case !c.canTransmit():
	case c.hasFiles():
		c.flushFilesLater()
	default:
		c.transmit()
	}
	c.outputChanged()
}

func (c *Conn) canTransmit() bool {
	return c.signals.Load()&wantWrite == 0 && !c.flags.has(dead|broken|finSent|atDisk)
}

func (c *Conn) transmit() {
	for budget := flushBudget; ; {
		q := c.out
		if c.tls() != nil {
			if q = c.seal(); c.flags.has(dead | broken) {
				return
			}
		}
		if q.Len() == 0 {
			break
		}
		if budget <= 0 {
			c.flushLater()
			return
		}
		var (
			n   int
			err syscall.Errno
		)
		if p := q.Only(); p != nil {
			n, err = c.fd.Send(p)
		} else {
			n, err = c.sendFront(q)
		}
		if n = c.sent(n, err); c.flags.has(dead | broken) {
			return
		}
		q.Discard(n)
		budget -= n
		if err != syscall.EAGAIN {
			if c.signals.Load()&wantWrite != 0 {
				c.signals.And(^wantWrite)
			}
		} else if c.signals.Or(wantWrite)&wantWrite != 0 {
			// The first EAGAIN was tried again, because the loop passes over an edge that
			// comes before wantWrite is set.
			if !c.flags.has(prelude) {
				c.active = c.now()
			}
			return
		}
	}
	if c.flags.has(closing|writeClosed) && !c.flags.has(needHandshake|dead) {
		c.sendFIN()
	}
}

func (c *Conn) sendFIN() {
	var err syscall.Errno
	if !c.flags.has(noFIN) {
		err = c.fd.CloseWrite()
	}
	if err == syscall.ENOTCONN { // A reset came first, and the loop has yet to hear of it.
		err = cmp.Or(c.fd.Error(), syscall.EPIPE)
	}
	if err != 0 {
		c.socketFailed("shutdown", err)
	} else if c.flags |= finSent; c.flags.has(closing) {
		c.post()
	}
}

func (c *Conn) sendFront(q *buffer.Queue) (int, syscall.Errno) {
	var room [socket.MaxPieces][]byte
	pieces, file := q.Front(room[:])
	if file == nil {
		return c.fd.Sendv(pieces)
	}
	return c.sendRange(file)
}

// sent accounts for one send, and returns n.
func (c *Conn) sent(n int, err syscall.Errno) int {
	if n > 0 {
		c.site.sent.Add(uint64(n))
		// A turn that has had input notes the time when it ends, which is soon enough
		// unless a timeout is running meanwhile.
		if c.turn == nil || !c.turn.received || c.signals.Load()&(wantRead|wantWrite) != 0 {
			c.progressed()
		}
	} else if err != 0 && err != syscall.EAGAIN {
		c.socketFailed("send", err)
	}
	return n
}

// flushLater leaves flushing to the loop, so that what is written meanwhile joins it.
func (c *Conn) flushLater() {
	if c.hasFiles() {
		c.flushFilesLater()
	} else if !c.flags.has(flushDue) {
		c.flags |= flushDue
		c.post()
	}
}

// outputChanged gives back empty queues, and releases whatever waited for room.
func (c *Conn) outputChanged() {
	if c.out != nil && c.out.Len() == 0 {
		c.out.Release()
		c.out = nil
	}
	if l := c.tls(); l != nil && l.wire != nil && l.wire.Len() == 0 {
		l.wire.Release()
		l.wire, l.answers = nil, 0
	}
	if c.signals.Load()&wantWrite != 0 {
		c.report(c.pending())
	} else if c.clock != nil {
		c.report(0)
	}
	if (c.signals.Load()&wantWrite != 0 || c.turn == nil && !c.flags.has(closing)) && c.alarmIsLate() {
		c.post()
	}
	if c.x == nil || c.overLimit() {
		return
	}
	c.resume(outputFull)
	c.notify()
	if source := c.x.sink; source != nil && c.writable() && source.signals.And(^sinkFull)&sinkFull != 0 {
		source.signals.Or(sinkDrained)
		source.post()
	}
}

// report keeps Stats' count of the output that waits for a full socket.
func (c *Conn) report(pending int64) {
	if k := c.timing(); k.reported != pending {
		c.site.pending.Add(pending - k.reported)
		k.reported = pending
	}
}

// dropOutput forgets pending output, and adds that to the cause.
func (c *Conn) dropOutput(reason Reason) {
	if lost := c.pending() - int64(c.farewellSize()); lost > 0 {
		c.undelivered(reason, lost)
		c.flags |= resetPeer // An end of stream would pass for the end of the data.
	}
	c.out.Release()
	c.out = nil
	if l := c.tls(); l != nil {
		l.wire.Release()
		l.wire = nil
	}
	c.signals.And(^wantWrite)
	c.outputChanged()
}

func (c *Conn) undelivered(reason Reason, bytes int64) {
	err := fmt.Errorf("%w: %d bytes", ErrUndelivered, bytes)
	if x := c.extra(); x.cause == nil {
		c.blame(reason, err)
	} else if !errors.Is(x.cause, ErrUndelivered) {
		x.cause = fmt.Errorf("%w; %w", x.cause, err)
	}
}

// socketFailed handles an error of the socket's. Output is lost, but input that
// arrived before a reset can still be read, and is delivered.
func (c *Conn) socketFailed(call string, errno syscall.Errno) {
	if c.flags.has(broken | dead) {
		return
	} else if c.flags.has(atDisk) { // How much output is lost shows only afterwards.
		c.extra().failure = cmp.Or(c.extra().failure, errno)
		return
	}
	err := os.NewSyscallError(call, errno)
	if errno != syscall.ECONNRESET && errno != syscall.EPIPE {
		reason := ReasonAborted
		if errno == syscall.ETIMEDOUT || errno == syscall.EHOSTUNREACH || errno == syscall.ENETUNREACH {
			reason = ReasonPeerLost
		}
		c.abort(reason, err)
		return
	}
	if c.flags.has(closing) {
		c.resetWhileClosing(errno, err)
		return
	}
	c.flags |= broken
	c.blame(ReasonPeerLost, err)
	c.dropOutput(ReasonPeerLost)
	c.signals.Or(readable | readToEnd)
	c.notify()
	c.rouse()
}
