package endpoint

import (
	"bytes"
	"context"
	"fmt"
	"net"
)

// Detach takes the socket out of the reactor and returns it as a [net.Conn], for
// a library that needs one. It works while a callback runs. It waits for pending
// output to leave, and buffered input is the first that the result reads. TLS stays
// in place. The Conn then closes with the cause [ErrDetached], and the caller must
// close the result.
func (c *Conn) Detach() (net.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.turn == nil || c.flags.has(prelude) {
		return nil, errNoCallback
	}
	if err := c.drain(context.Background()); err != nil {
		return nil, err
	}
	if c.flags.has(closing) {
		return nil, c.closedError()
	}
	conn, err := c.fd.Conn()
	if err != nil {
		return nil, fmt.Errorf("endpoint: Detach: %w", err)
	}
	if l := c.tls(); l != nil {
		conn = l.detach(conn)
	}
	conn = c.withRemainder(conn)
	c.end(ReasonOrderly, ErrDetached)
	return conn, nil
}

// withRemainder wraps conn only if the Conn knows something that conn does not.
func (c *Conn) withRemainder(conn net.Conn) net.Conn {
	x := c.extra()
	if c.in.Len() == 0 && x.remote == nil && x.local == nil {
		return conn
	}
	return &detachedConn{Conn: conn, buffered: bytes.Clone(c.in.Bytes()), remote: x.remote, local: x.local}
}

// detachedConn is a net.Conn behind some input that was already read from it.
type detachedConn struct {
	net.Conn
	buffered      []byte
	remote, local net.Addr
}

func (d *detachedConn) Read(p []byte) (int, error) {
	if len(d.buffered) == 0 {
		return d.Conn.Read(p)
	}
	n := copy(p, d.buffered)
	d.buffered = d.buffered[n:]
	return n, nil
}

// CloseWrite is what TCP, Unix and TLS connections all have.
func (d *detachedConn) CloseWrite() error {
	return d.Conn.(interface{ CloseWrite() error }).CloseWrite()
}

func (d *detachedConn) RemoteAddr() net.Addr {
	if d.remote != nil {
		return d.remote
	}
	return d.Conn.RemoteAddr()
}

func (d *detachedConn) LocalAddr() net.Addr {
	if d.local != nil {
		return d.local
	}
	return d.Conn.LocalAddr()
}
