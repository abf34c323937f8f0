package endpoint

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/internal/transport"
)

// Detach takes the connection out of the reactor and returns it as a [net.Conn], for a library
// that needs one. It works while a callback runs. It waits for pending output to leave, and
// buffered input is the first that the result reads. TLS stays in place. The Conn then closes
// with the cause [ErrDetached], and the caller must close the result.
//
// The result's type never depends on what has arrived. From an Open that has called neither Read nor Peek it is
// a *tls.Conn if there is TLS, and otherwise the socket's own type where that can be had. Any
// other is a wrapper that has CloseWrite, and either SyscallConn or, with TLS, ConnectionState.
func (c *Conn) Detach() (net.Conn, error) {
	conn, buffered, untouched, err := c.detach()
	if err != nil || untouched {
		return conn, err
	}
	return transport.Prefixed(conn, buffered, c.LocalAddr(), c.RemoteAddr()), nil
}

func (core) DetachBuffered(c *Conn) (net.Conn, []byte, error) {
	conn, buffered, _, err := c.detach()
	return conn, buffered, err
}

func (core) Disown(c *Conn) error {
	c.mu.Lock()
	defer c.unlock()
	switch t := c.turn; {
	case t == nil || !t.inCallback || c.state.Life.Phase() == state.Finished:
		return errNoCallback
	case !errors.Is(c.cause(), ErrDetached):
		return errors.New("endpoint: Disown of a connection that has not been detached")
	case !c.state.Life.Has(state.Disowned):
		t.disowned = true
		t.standAside()
		c.state.Life.Add(state.Disowned)
		c.endAwaited(&t.awaited, t.worker)
		c.engine().Disowned.Add(1)
		c.loop().retireIfDisowned(c)
	}
	return nil
}

// detach also reports whether nothing can have been read from the result.
func (c *Conn) detach() (conn net.Conn, buffered []byte, untouched bool, err error) {
	c.mu.Lock()
	take, err := c.handOver()
	if err == nil {
		untouched = c.isUntouched()
		buffered = bytes.Clone(c.takeInput(c.in.buf.Len()))
		c.setCause(ReasonOrderly, ErrDetached)
		c.endIO(ReasonOrderly)
	}
	c.unlock()
	if err != nil {
		return nil, nil, false, err
	}
	conn, ahead, err := take()
	if err != nil {
		return nil, nil, false, fmt.Errorf("endpoint: Detach: %w", err)
	}
	return conn, append(buffered, ahead...), untouched, nil
}

func (c *Conn) isUntouched() bool {
	return c.state.Life.Phase() == state.Opening && !c.state.Life.Has(state.Opened) && !c.turn.readAhead && c.in.buf.Len() == 0 &&
		!c.transport.ReadsAhead() && (c.Preamble() == nil || c.transport.HasTLS())
}

func (c *Conn) handOver() (take func() (net.Conn, []byte, error), err error) {
	if !c.inCallback() {
		return nil, errNoCallback
	}
	for more := true; more; more = !c.state.Ending() && c.transport.AwaitWritten() {
		c.flush()
		if !detachIsDecided(c, nil) && !c.wait(context.Background(), forCaller, c.newWaiter(detachIsDecided)) {
			return nil, errNoCallback
		}
		if c.state.Output.Has(state.Reserved) {
			return nil, errors.New("endpoint: a connection cannot be detached while a reply is reserved")
		}
	}
	if c.state.Ending() {
		return nil, c.closedError()
	}
	if take, err = c.transport.Detach(); err != nil {
		return nil, fmt.Errorf("endpoint: Detach: %w", err)
	}
	return take, nil
}

// detachIsDecided holds once the output has left, or waiting for that is of no use.
func detachIsDecided(c *Conn, _ *waiter) bool {
	s := &c.state
	return s.Ending() || s.Output.Has(state.Reserved) || !s.Output.Has(state.Pending) && !s.Transport.Has(state.Handshaking)
}
