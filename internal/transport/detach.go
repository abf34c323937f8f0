package transport

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// ReadsAhead reports whether the transport takes input before anyone asks for it.
func (t *Transport) ReadsAhead() bool { return t.stream() != nil && t.tls() == nil }

// Detach prepares to hand the connection over as a net.Conn. Close must still follow, and
// leaves that open. Detach returns a call that needs no lock, and may wait a moment. The call
// returns the connection and input that was taken from it already, unless it has failed meanwhile.
func (t *Transport) Detach() (func() (net.Conn, []byte, error), error) {
	if t.HasCarrier() {
		return nil, fmt.Errorf("the connection is inside a carrier, such as WebSocket: %w", errors.ErrUnsupported)
	}
	var take func() (net.Conn, []byte, error)
	if s := t.stream(); s != nil {
		if err := s.stopReading(); err != nil {
			return nil, err
		}
		take = s.surrender
	} else {
		conn, err := t.fd.Conn()
		if err != nil {
			return nil, err
		}
		take = func() (net.Conn, []byte, error) { return conn, nil, nil }
	}
	l := t.tls()
	if l == nil {
		return take, nil
	}
	records := bytes.Clone(l.raw.Bytes())
	return func() (net.Conn, []byte, error) {
		conn, ahead, err := take()
		if err != nil {
			return nil, nil, err
		}
		l.under.Conn = &prefixedConn{Conn: conn, prefix: append(records, ahead...), local: l.feed.local, remote: l.feed.remote}
		return l.conn, nil, nil
	}, nil
}

// Prefixed returns conn behind some input that was read from it already, with the given addresses.
func Prefixed(conn net.Conn, prefix []byte, local, remote net.Addr) net.Conn {
	c := &prefixedConn{Conn: conn, prefix: prefix, local: local, remote: remote}
	if secured, ok := conn.(securedConn); ok {
		return prefixedTLSConn{c, secured}
	}
	return c
}

// prefixedConn treats its prefix as a socket treats the input that it holds: each byte goes to
// one reader, and none after Close or past the read deadline.
type prefixedConn struct {
	net.Conn
	local, remote net.Addr

	mu           sync.Mutex // never held while Conn may wait
	prefix       []byte
	readDeadline time.Time
	closed       bool
}

func (c *prefixedConn) Read(p []byte) (int, error) {
	n, err := c.readPrefix(p)
	switch {
	case err != nil:
		return 0, &net.OpError{Op: "read", Net: c.local.Network(), Source: c.local, Addr: c.remote, Err: err}
	case n > 0 || len(p) == 0:
		return n, nil
	}
	return c.Conn.Read(p)
}

func (c *prefixedConn) readPrefix(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return 0, net.ErrClosed
	case len(c.prefix) == 0:
		return 0, nil
	case !c.readDeadline.IsZero() && !time.Now().Before(c.readDeadline):
		return 0, os.ErrDeadlineExceeded
	}
	n := copy(p, c.prefix)
	c.prefix = c.prefix[n:]
	if len(c.prefix) == 0 {
		c.prefix = nil
	}
	return n, nil
}

func (c *prefixedConn) holdsInput() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.prefix) > 0
}

func (c *prefixedConn) Close() error {
	c.mu.Lock()
	c.closed = true
	c.prefix = nil
	c.mu.Unlock()
	return c.Conn.Close()
}

func (c *prefixedConn) SetDeadline(t time.Time) error {
	return c.setReadDeadline(t, c.Conn.SetDeadline)
}

func (c *prefixedConn) SetReadDeadline(t time.Time) error {
	return c.setReadDeadline(t, c.Conn.SetReadDeadline)
}

// setReadDeadline calls set under the lock, so that the prefix and the connection agree on the last deadline.
func (c *prefixedConn) setReadDeadline(t time.Time, set func(time.Time) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readDeadline = t
	return set(t)
}

func (c *prefixedConn) LocalAddr() net.Addr  { return c.local }
func (c *prefixedConn) RemoteAddr() net.Addr { return c.remote }

// NetConn returns the connection beneath, as the method of tls.Conn does.
func (c *prefixedConn) NetConn() net.Conn { return c.Conn }

func (c *prefixedConn) CloseWrite() error {
	if conn, ok := c.Conn.(halfCloser); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (c *prefixedConn) SyscallConn() (syscall.RawConn, error) {
	conn, ok := c.Conn.(syscall.Conn)
	if !ok {
		return nil, errNoSocket
	}
	raw, err := conn.SyscallConn()
	if err != nil || !c.holdsInput() {
		return raw, err
	}
	return prefixedRawConn{raw, c}, nil
}

var errInputAhead = errors.New("the socket cannot be read directly until the buffered input has been read")

// prefixedRawConn keeps readers of the socket from passing the prefix. It also hides the methods
// by which package os finds a socket to splice from, when io.Copy writes to a file.
type prefixedRawConn struct {
	syscall.RawConn
	conn *prefixedConn
}

func (r prefixedRawConn) Read(f func(fd uintptr) bool) error {
	if r.conn.holdsInput() {
		return errInputAhead
	}
	return r.RawConn.Read(f)
}

// prefixedTLSConn has the method by which net/http and others recognize TLS.
type prefixedTLSConn struct {
	*prefixedConn
	secured securedConn
}

func (c prefixedTLSConn) ConnectionState() tls.ConnectionState { return c.secured.ConnectionState() }
