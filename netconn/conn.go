package netconn

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// maxPiece is the most that an empty output takes without waiting, even while memory is short.
// So Write waits only in Flush, which a deadline can interrupt.
const maxPiece = 64 << 10

// conn is an endpoint.Conn as a net.Conn.
type conn struct {
	// Fixed.
	inner   *endpoint.Conn
	alive   context.Context // inner's
	release func()          // lets the callback return

	closed           atomic.Bool
	reading, writing sync.Mutex // each is held for a whole call

	mu           sync.Mutex
	writeWindow  context.Context // ends at the write deadline, when that is moved, and with alive
	cancelWindow context.CancelFunc
}

// tlsConn has the method by which libraries recognize TLS.
type tlsConn struct{ *conn }

func (c tlsConn) ConnectionState() tls.ConnectionState {
	session, _ := c.inner.TLSState()
	return session
}

// wrap needs a callback of inner's to be running until released is closed.
func wrap(inner *endpoint.Conn) (wrapped net.Conn, released <-chan struct{}) {
	done := make(chan struct{})
	c := &conn{inner: inner, alive: inner.Context(), release: sync.OnceFunc(func() { close(done) })}
	c.writeWindow, c.cancelWindow = context.WithCancel(c.alive)
	context.AfterFunc(c.alive, func() {
		// After the peer's reset Read still works, and gives the input that came before it.
		if _, err := inner.Read(nil); err != nil {
			c.release()
		}
	})
	if _, secure := inner.TLSState(); secure {
		return tlsConn{c}, done
	}
	return c, done
}

func (c *conn) Read(p []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	n, err := c.inner.Read(p)
	if err == io.EOF { //nolint:errorlint // as io.Reader says
		return n, err
	}
	return n, c.failure("read", err)
}

// Write returns once the kernel has all of p. The bytes that it counts are sent even if it times out.
func (c *conn) Write(p []byte) (int, error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	sent := 0
	err := c.flush()
	for err == nil && sent < len(p) {
		var n int
		n, err = c.inner.Write(p[sent:min(sent+maxPiece, len(p))])
		sent += n
		if err == nil {
			err = c.flush()
		}
	}
	return sent, c.failure("write", err)
}

// flush waits for the pending output, until the write deadline.
func (c *conn) flush() error {
	for {
		c.mu.Lock()
		window := c.writeWindow
		c.mu.Unlock()
		err := window.Err()
		if err == nil {
			err = c.inner.Flush(window)
		}
		switch {
		case errors.Is(err, context.DeadlineExceeded):
			return os.ErrDeadlineExceeded
		case !errors.Is(err, context.Canceled) || c.alive.Err() != nil:
			return err
		}
		// The deadline has been moved.
	}
}

func (c *conn) Close() error {
	if c.closed.Swap(true) {
		return c.failure("close", net.ErrClosed)
	}
	defer c.release()
	c.inner.SetWriteTimeout(0) // the default, since no deadline of the library's is left to end a stall
	return c.inner.Close()
}

func (c *conn) CloseWrite() error { return c.failure("close", c.inner.CloseWrite()) }

func (c *conn) SetDeadline(t time.Time) error {
	c.inner.SetReadDeadline(t)
	return c.SetWriteDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.inner.SetReadDeadline(t)
	return c.checkOpen()
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancelWindow()
	if t.IsZero() {
		c.writeWindow, c.cancelWindow = context.WithCancel(c.alive)
	} else {
		c.writeWindow, c.cancelWindow = context.WithDeadline(c.alive, t)
	}
	return c.checkOpen()
}

func (c *conn) checkOpen() error {
	if c.closed.Load() {
		return c.failure("set", net.ErrClosed)
	}
	return nil
}

// failure returns err as package net would, or nil for nil. Once the connection has ended, that is why it did.
func (c *conn) failure(op string, err error) error {
	switch {
	case err == nil:
		return nil
	case c.closed.Load():
		err = net.ErrClosed
	case c.alive.Err() != nil:
		err = context.Cause(c.alive)
	}
	return &net.OpError{Op: op, Net: c.LocalAddr().Network(), Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: err}
}

func (c *conn) LocalAddr() net.Addr                   { return c.inner.LocalAddr() }
func (c *conn) RemoteAddr() net.Addr                  { return c.inner.RemoteAddr() }
func (c *conn) SyscallConn() (syscall.RawConn, error) { return c.inner.SyscallConn() }
func (c *conn) SetLabel(label string)                 { c.inner.SetLabel(label) }
