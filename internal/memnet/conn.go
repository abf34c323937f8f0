// Package memnet is a network in memory that behaves like TCP over loopback: it has buffers,
// half-closes and resets. Its calls block only on what testing/synctest can see.
package memnet

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// Window is how much a Conn holds for its reader before the peer's Write waits.
const Window = 64 << 10

// Conn is one end of a connection.
type Conn struct {
	// Fixed.
	peer *Conn
	addr net.Addr
	link *link

	// Under the link's lock.
	in                          bytes.Buffer
	writing                     bool // a Write is under way, and others wait so that each stays whole
	sentFIN, closed             bool
	err                         error // the reset that this end has received
	readDeadline, writeDeadline time.Time
}

// link is what both ends share.
type link struct {
	mu      sync.Mutex
	changed sync.Cond
}

func (l *link) unlock() {
	l.changed.Broadcast()
	l.mu.Unlock()
}

// wait needs mu. It returns after a change, or at the deadline if there is one.
func (l *link) wait(deadline time.Time) {
	if !deadline.IsZero() {
		timer := time.AfterFunc(time.Until(deadline), func() {
			l.mu.Lock()
			defer l.unlock()
		})
		defer timer.Stop()
	}
	l.changed.Wait()
}

func passed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

func pair(a, b net.Addr) (*Conn, *Conn) {
	l := new(link)
	l.changed.L = &l.mu
	first, second := &Conn{addr: a, link: l}, &Conn{addr: b, link: l}
	first.peer, second.peer = second, first
	return first, second
}

func (c *Conn) failed(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.addr, Addr: c.peer.addr, Err: err}
}

// Read gives the bytes that arrived before a reset, and then the reset.
func (c *Conn) Read(p []byte) (int, error) {
	c.link.mu.Lock()
	defer c.link.unlock()
	for {
		switch {
		case c.closed:
			return 0, c.failed("read", net.ErrClosed)
		case passed(c.readDeadline):
			return 0, c.failed("read", os.ErrDeadlineExceeded)
		case c.in.Len() > 0 || len(p) == 0:
			return c.in.Read(p)
		case c.peer.sentFIN:
			return 0, io.EOF
		case c.err != nil:
			return 0, c.failed("read", c.err)
		}
		c.link.wait(c.readDeadline)
	}
}

// Write waits while the peer holds a Window that it has not read.
func (c *Conn) Write(p []byte) (n int, err error) {
	c.link.mu.Lock()
	defer c.link.unlock()
	for c.writing {
		c.link.changed.Wait()
	}
	c.writing = true
	defer func() { c.writing = false }()
	for {
		switch {
		case c.closed:
			return n, c.failed("write", net.ErrClosed)
		case passed(c.writeDeadline):
			return n, c.failed("write", os.ErrDeadlineExceeded)
		case c.err != nil:
			return n, c.failed("write", c.err)
		case c.sentFIN:
			return n, c.failed("write", syscall.EPIPE)
		case c.peer.closed: // As over TCP, only the next Write learns of that.
			c.err = syscall.EPIPE
			return len(p), nil
		}
		added, _ := c.peer.in.Write(p[n:min(len(p), n+Window-c.peer.in.Len())])
		if n += added; n == len(p) {
			return n, nil
		}
		if added > 0 {
			c.link.changed.Broadcast()
		}
		c.link.wait(c.writeDeadline)
	}
}

// CloseWrite has the peer read the end of the stream, after what was written.
func (c *Conn) CloseWrite() error {
	c.link.mu.Lock()
	defer c.link.unlock()
	if c.closed {
		return c.failed("close", net.ErrClosed)
	}
	c.sentFIN = true
	return nil
}

// Close resets the connection if input is unread, as TCP does.
func (c *Conn) Close() error { return c.close(false) }

// Reset closes the connection abruptly.
func (c *Conn) Reset() error { return c.close(true) }

func (c *Conn) close(reset bool) error {
	c.link.mu.Lock()
	defer c.link.unlock()
	if c.closed {
		return c.failed("close", net.ErrClosed)
	}
	if reset || c.in.Len() > 0 {
		c.peer.err = syscall.ECONNRESET
	} else {
		c.sentFIN = true
	}
	c.closed, c.in = true, bytes.Buffer{}
	return nil
}

// LocalAddr returns a *net.TCPAddr.
func (c *Conn) LocalAddr() net.Addr { return c.addr }

// RemoteAddr returns a *net.TCPAddr.
func (c *Conn) RemoteAddr() net.Addr { return c.peer.addr }

// SetDeadline is that of net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	return c.setDeadlines(t, &c.readDeadline, &c.writeDeadline)
}

// SetReadDeadline is that of net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadlines(t, &c.readDeadline) }

// SetWriteDeadline is that of net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error { return c.setDeadlines(t, &c.writeDeadline) }

func (c *Conn) setDeadlines(t time.Time, deadlines ...*time.Time) error {
	c.link.mu.Lock()
	defer c.link.unlock()
	if c.closed {
		return c.failed("set", net.ErrClosed)
	}
	for _, d := range deadlines {
		*d = t
	}
	return nil
}
