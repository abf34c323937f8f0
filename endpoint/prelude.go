package endpoint

import (
	"fmt"
	"io"
	"os"
	"time"
)

// preludeStep is nextStep before the connection's own bytes begin. A peer that
// stalls here costs no worker, and no goroutine until it has sent a whole record.
func (c *Conn) preludeStep() step {
	ending := c.flags.has(sawEOF) || c.calledOff() && c.clock.arrived == 0
	if c.flags.has(needPreamble) {
		if c.flags.has(undecoded) || ending {
			return stepPreamble
		}
	} else if c.site.dialed || c.x.tls.recordSize() > 0 || ending {
		return stepHandshake
	}
	if c.signals.Load()&readable != 0 {
		return stepRead
	}
	return stepNone
}

// calledOff reports whether Shutdown ends the prelude. After StartTLS there may be
// output to deliver, or a handler that ends the connection in its own time.
func (c *Conn) calledOff() bool {
	_, ownShutdown := c.handler.(ShutdownHandler)
	return c.flags.has(draining) && c.out.Len() == 0 && (!ownShutdown || !c.flags.has(opened))
}

func (c *Conn) readPreamble(t *turn) {
	buf := c.in.Bytes()
	if !c.flags.has(undecoded) || len(buf) == 0 {
		if c.flags.has(sawEOF) && len(buf) > 0 {
			c.close(ReasonBadInput, fmt.Errorf("endpoint: reading the preamble: %w", io.ErrUnexpectedEOF))
		} else if !c.flags.has(undecoded) {
			c.close(ReasonOrderly, nil)
		}
		c.flags &^= undecoded
		return
	}
	c.flags &^= undecoded
	c.leave(t)
	remote, local, n, err := c.site.host.preamble.Parse(buf)
	c.enter(t)
	if err != nil {
		c.close(ReasonBadInput, fmt.Errorf("endpoint: reading the preamble: %w", err))
		return
	}
	if n == 0 || c.flags.has(closing) {
		return
	}
	c.in.Off += n
	c.flags = c.flags&^needPreamble | undecoded
	c.extra().remote, c.x.local = remote, local
	if l := c.tls(); l != nil {
		l.takeInput()
	}
	if c.site.host.admitSource(c) {
		c.countAccepted()
		return
	}
	if !c.site.host.refuse(c, true) {
		c.end(ReasonRefused, nil)
	}
	c.leave(t)
	c.logRefusal()
	c.enter(t)
}

func (c *Conn) preludeTimedOut(now time.Duration) {
	if c.signals.Load()&scheduled != 0 && (c.tls() == nil || !c.x.tls.handedOff) {
		c.active = now // It is waiting for a worker or a callback, not for the peer.
	} else if c.flags.has(needPreamble) {
		c.close(ReasonTimeout, fmt.Errorf("endpoint: reading the preamble: %w", os.ErrDeadlineExceeded))
	} else {
		c.handshakeFailed(os.ErrDeadlineExceeded)
	}
}
