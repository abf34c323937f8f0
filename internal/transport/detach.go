package transport

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"syscall"
)

// ReadsAhead reports whether the transport takes input before anyone asks for it.
func (t *Transport) ReadsAhead() bool { return t.stream() != nil && t.tls() == nil }

// Detach prepares to hand the connection over as a net.Conn. Close must still follow, and
// leaves that open. Detach returns a call that needs no lock, and may wait a moment. The call
// returns the connection and input that was taken from it already, unless it has failed meanwhile.
func (t *Transport) Detach() (func() (net.Conn, []byte, error), error) {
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
		l.under.detached = &prefixedConn{Conn: conn, prefix: append(records, ahead...)}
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

type prefixedConn struct {
	net.Conn
	prefix        []byte
	local, remote net.Addr
}

func (c *prefixedConn) Read(p []byte) (int, error) {
	if len(c.prefix) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.prefix)
	if c.prefix = c.prefix[n:]; len(c.prefix) == 0 {
		c.prefix = nil
	}
	return n, nil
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
	if conn, ok := c.Conn.(syscall.Conn); ok {
		return conn.SyscallConn()
	}
	return nil, errNoSocket
}

// prefixedTLSConn has the method by which net/http and others recognize TLS.
type prefixedTLSConn struct {
	*prefixedConn
	secured securedConn
}

func (c prefixedTLSConn) ConnectionState() tls.ConnectionState { return c.secured.ConnectionState() }
