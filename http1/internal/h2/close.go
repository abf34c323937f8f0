package h2

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// phase is how far a connection has come in ending.
type phase uint8

const (
	serving   phase = iota
	warned          // a first GOAWAY has told the client to open no more streams, but some may be on their way
	finishing       // no more are accepted, and the connection closes after the last
	closed
)

const (
	// The answer to drainPing shows that every stream opened before the first GOAWAY has arrived.
	// A client that gives none has drainTime.
	drainPing = "draining"
	drainTime = time.Second
)

// EndKeepAlive closes the connection once it has served the streams that the client has opened, by RFC 9113 section 6.8.
func (c *Conn) EndKeepAlive() {
	c.mu.Lock()
	defer c.unlock()
	c.drain()
}

func (c *Conn) drain() {
	if c.phase != serving {
		return
	}
	c.phase = warned
	c.backlog = appendPing(appendGoAway(c.backlog, largestStreamID, NoError, ""), 0, drainPing)
	c.conn.AfterFunc(drainTime, func() error {
		c.mu.Lock()
		defer c.unlock()
		c.stopAccepting()
		return nil
	})
}

// OnDrain is EndKeepAlive at Shutdown.
func (c *Conn) OnDrain(*endpoint.Conn) error {
	c.EndKeepAlive()
	return nil
}

func (c *Conn) stopAccepting() {
	if c.phase == warned {
		c.phase = finishing
		c.backlog = appendGoAway(c.backlog, c.accepted, NoError, "")
	}
}

func (c *Conn) closeIfFinished() {
	if len(c.streams) > 0 || len(c.backlog) > 0 {
		return
	}
	c.phase = closed
	if c.idled {
		c.conn.CloseWithCause(endpoint.ReasonIdle, endpoint.ErrIdleTimeout)
	} else {
		_ = c.conn.Close()
	}
}

// OnIdle drains the connection, so that a request that is on its way is still served.
func (c *Conn) OnIdle(*endpoint.Conn) error {
	if c.awaitsSettings {
		return endpoint.ErrIdleTimeout // the client has not begun
	}
	c.mu.Lock()
	defer c.unlock()
	c.drainIdle()
	return nil
}

func (c *Conn) drainIdle() {
	if c.phase == serving {
		c.idled = true
		c.drain()
	}
}

// closeIfIdle applies IdleTimeout to a connection that has frames but no streams. The endpoint's own timeout sees only
// silence, so pings in either direction would keep the connection open for ever.
func (c *Conn) closeIfIdle() {
	if c.idleSince.IsZero() {
		c.idleSince = time.Now()
	} else if passed(after(c.idleSince, c.srv.IdleTimeout)) && !c.active {
		c.drainIdle()
	}
}

// OnInputEnd follows the client's last frame. Requests that are complete are still answered.
func (c *Conn) OnInputEnd(*endpoint.Conn) error {
	c.mu.Lock()
	defer c.unlock()
	c.inputEnded = true
	for _, s := range c.streams {
		s.tellGone()
	}
	return nil
}

// OnEOF follows once the handlers have returned, and keeps the connection open for the backlog.
func (c *Conn) OnEOF(*endpoint.Conn) error {
	c.mu.Lock()
	defer c.unlock()
	c.loseStreams(net.ErrClosed)
	c.phase = max(c.phase, finishing)
	return nil
}

// OnError says why, before a bad frame or a timeout closes the connection.
func (c *Conn) OnError(_ *endpoint.Conn, err error) {
	c.mu.Lock()
	defer c.unlock()
	c.sayGoodbye(err)
}

// fail closes the connection at once, and with it every stream.
func (c *Conn) fail(reason endpoint.Reason, err error) {
	c.sayGoodbye(err)
	c.conn.CloseWithCause(reason, err)
}

// failLocking is fail for a caller that does not hold the lock.
func (c *Conn) failLocking(reason endpoint.Reason, err error) {
	c.mu.Lock()
	defer c.unlock()
	c.fail(reason, err)
}

// abandon is fail for a connection on which nothing more can be said.
func (c *Conn) abandon(reason endpoint.Reason, err error) {
	c.phase, c.backlog = closed, nil
	c.loseStreams(err)
	c.conn.CloseWithCause(reason, err)
}

func (c *Conn) sayGoodbye(err error) {
	if c.phase == closed {
		return
	}
	code, reason := NoError, err.Error()
	if fault, ok := errors.AsType[*Error](err); ok {
		code, reason = fault.Code, fault.Reason
		c.countError(code)
	}
	c.phase = closed
	c.loseStreams(err)
	c.backlog = appendGoAway(c.backlog, c.accepted, code, reason)
	c.full = false // A callback may make a small write even when the output is full.
	c.write(c.backlog)
}

// watchConn comes before a stream is left to linger or is watched. OnClose cannot be what tells them, since it follows the
// handlers. Many connections need neither, and are spared the memory.
func (c *Conn) watchConn() {
	if !c.watched {
		c.watched = true
		context.AfterFunc(c.conn.Context(), c.connectionLost)
	}
}

func (c *Conn) connectionLost() {
	c.mu.Lock()
	defer c.unlock()
	c.loseAll()
}

func (c *Conn) loseAll() {
	c.phase = closed // Frames that had arrived are still delivered. They must open no stream, since nothing would end it.
	c.loseStreams(context.Cause(c.conn.Context()))
}

// loseStreams ends every stream without a word to the client.
func (c *Conn) loseStreams(err error) {
	if err == io.EOF { //nolint:errorlint // the one value that a reader takes for the end of a whole body
		err = io.ErrUnexpectedEOF
	}
	for _, s := range slices.Clone(c.streams) {
		s.end(err)
	}
}
