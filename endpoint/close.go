package endpoint

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/socket"
)

// Closing a socket with unread input sends a reset, which can cost the peer
// replies that it has not read yet. So after FIN the descriptor is kept until the
// peer closes, or has taken everything and been silent for quietTime. One that has
// taken everything and keeps sending gets lingerTime.
const (
	quietTime  = 250 * time.Millisecond
	lingerTime = 5 * time.Second
)

// Close closes the connection without losing output, and returns at once. From the
// call on, input is discarded and no message is delivered. Pending output is
// flushed, within WriteTimeout, and then the peer sees the end of the stream.
// It always returns nil.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.close(ReasonOrderly, nil)
	return nil
}

// CloseWrite ends the output, after what is pending. Messages still arrive, and the
// connection closes when the peer has finished too.
func (c *Conn) CloseWrite() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.flags.has(closing | broken) {
		return c.closedError()
	}
	c.flags |= writeClosed
	c.notify()
	c.flush()
	c.rouse()
	return nil
}

// Abort drops pending output and resets the connection, with no need of a worker.
// A nil cause means [ErrAborted].
func (c *Conn) Abort(cause error) {
	if cause == nil {
		cause = ErrAborted
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.abort(ReasonAborted, cause)
}

// close is the one way to begin closing, whatever the cause.
func (c *Conn) close(reason Reason, cause error) {
	// A callback that returns a closed connection's own error adds nothing.
	if cause != nil && (c.writable() || !errors.Is(cause, net.ErrClosed)) {
		c.blame(reason, cause)
	}
	if c.flags.has(closing) {
		return
	}
	c.flags = c.flags&^needPreamble | closing
	if c.out.Len() == 0 {
		c.flags &^= needHandshake // It goes on only to deliver what was written.
	}
	c.signals.Or(stopped | interrupted | wantRead)
	if c.flags.has(broken) {
		c.flags |= dead
	} else if !c.flags.has(dead) {
		c.active = c.now()
		c.flush()
	}
	c.notify()
	c.post()
}

func (c *Conn) abort(reason Reason, cause error) {
	if c.flags.has(dead) {
		return
	}
	// The reset also drops what the kernel holds. An earlier cause, or a Close, would hide that.
	hidden := c.flags.has(closing) || c.cause() != nil
	c.blame(reason, cause)
	if hidden && c.pending() == 0 {
		if untaken := c.untakenOutput(); untaken > 0 {
			c.undelivered(reason, int64(untaken))
		}
	}
	c.flags |= resetPeer
	c.end(reason, nil)
}

// end stops all I/O, and has the loop close the descriptor.
func (c *Conn) end(reason Reason, cause error) {
	c.flags |= dead
	if cause != nil {
		c.blame(reason, cause)
	}
	c.dropOutput(reason)
	c.close(reason, nil)
	c.notify()
	c.post()
}

// blame records a cause, unless there is one.
func (c *Conn) blame(reason Reason, cause error) {
	if x := c.extra(); x.cause == nil && !c.flags.has(finished) {
		c.reason, x.cause = reason, cause
	}
}

func (c *Conn) cause() error {
	if c.x == nil {
		return nil
	}
	return c.x.cause
}

// failure is the cause, or net.ErrClosed for an orderly close.
func (c *Conn) failure() error {
	if cause := c.cause(); cause != nil {
		return cause
	}
	return net.ErrClosed
}

func (c *Conn) closedError() error {
	if cause := c.cause(); cause != nil {
		return fmt.Errorf("%w: %w", net.ErrClosed, cause)
	}
	return net.ErrClosed
}

// linger discards a closing connection's input, and ends it once both directions
// have. Loop only.
func (c *Conn) linger() {
	if c.signals.Load()&readable != 0 && !c.flags.has(socketEOF) {
		scrap := c.buffers().Get(turnBudget)
		if c.recv(scrap.Spare()) > 0 {
			c.timing().heard = c.now()
		}
		c.buffers().Put(scrap)
		if c.signals.Load()&readable != 0 {
			c.post()
		}
	}
	// With no more input to provoke a reset, the kernel delivers the rest by itself.
	// A reset of our own must wait until it has.
	if c.flags&(finSent|noFIN) == finSent|noFIN && c.untakenOutput() == 0 ||
		c.flags&(finSent|noFIN|socketEOF) == finSent|socketEOF {
		c.flags |= dead
	}
}

// lingerOver checks a connection whose FIN is sent, and ends it if it has waited enough.
func (c *Conn) lingerOver(now time.Duration) {
	switch untaken := c.untakenOutput(); {
	case untaken > 0 && now-c.active >= c.patience():
		// Without a reset the kernel keeps trying, so the peer may get it yet.
		c.blame(ReasonTimeout, ErrWriteTimeout)
		c.undelivered(ReasonTimeout, int64(untaken))
	case untaken > 0 || now-max(c.active, c.clock.heard) < quietTime && now-c.active < lingerTime:
		return
	}
	c.flags |= dead
}

// untakenOutput is how much of the user's output the kernel has not delivered.
// A Unix socket delivers at once.
func (c *Conn) untakenOutput() int {
	if c.site.unix {
		return 0
	}
	n := c.fd.Untaken() - c.farewellSize()
	if c.flags&(finSent|noFIN) == finSent {
		n--
	}
	return max(n, 0)
}

// resetWhileClosing tells a peer that lost output from one that had merely gone
// before our FIN or close_notify came.
func (c *Conn) resetWhileClosing(errno syscall.Errno, err error) {
	// A Unix peer resets only if it closes with input unread.
	lost := c.pending() + int64(c.untakenOutput())
	if lost > int64(c.farewellSize()) || c.pending() == 0 && lost > 0 || c.site.unix && errno == syscall.ECONNRESET {
		c.blame(ReasonPeerLost, err)
		if c.pending() == 0 && lost > 0 {
			c.undelivered(ReasonPeerLost, lost)
		}
	}
	c.end(ReasonPeerLost, nil)
}

// release closes the descriptor, or leaves that to onDisk. Loop only, so no event can be in flight.
func (c *Conn) release() {
	if c.key != 0 {
		// If this fails, the key's generation still stops the events.
		_ = c.site.set.Unregister(c.key)
	}
	if !c.flags.has(atDisk) {
		c.closeSocket(c.fd)
	}
	c.fd = -1
	c.cancelTimers()
	c.site.released(c)
	c.notify()
}

func (c *Conn) closeSocket(fd socket.FD) {
	if c.flags.has(resetPeer|noFIN) && !c.flags.has(broken) {
		fd.Reset()
	} else {
		fd.Close()
	}
}

// endsSilently reports whether finish has nothing to do, so that it needs no worker.
func (c *Conn) endsSilently() bool {
	_, listens := c.handler.(CloseHandler)
	x := c.x
	return c.flags.has(refused) || !listens && (x == nil || len(x.groups) == 0 && x.sink == nil &&
		(x.cause == nil || !c.site.host.engine.Log.Enabled(c.reason.level(x.cause))))
}

// finish is a connection's last step.
func (c *Conn) finish(t *turn) {
	c.flags |= finished
	var groups []*Group
	if c.x != nil {
		groups, c.x.groups, c.x.tasks = c.x.groups, nil, nil
	}
	reason, cause, sink := c.reason, c.cause(), c.sink()
	h, listens := c.handler.(CloseHandler)
	reported := reason == ReasonPanic || c.flags.has(refused) || c.site.dialed && !c.flags.has(opened) // by the log, or by Dial
	listens = listens && (c.flags.has(opened) || !c.site.dialed)

	c.leave(t)
	for _, g := range groups {
		g.Leave(c)
	}
	if sink != nil {
		(*pipeEnd)(sink).sourceClosed(reason != ReasonOrderly)
	}
	if listens {
		h.OnClose(c, cause)
	} else if cause != nil && !reported {
		c.site.host.engine.Log.Log(reason.level(cause), "wharf: connection closed: "+reason.String(),
			slog.String("peer", c.RemoteAddr().String()), slog.Any("cause", cause))
	}
	c.enter(t)
}

// retire lets go of what a finished Conn holds, since users may keep it for long.
func (c *Conn) retire() {
	c.mu.Lock()
	c.buffers().Put(c.in)
	c.in, c.handler = nil, nil
	if l := c.tls(); l != nil && l.detached == nil {
		c.buffers().Put(l.raw)
		l.raw = nil
	}
	c.site.retired(c)
	c.mu.Unlock()
	c.site.host.leave()
}
