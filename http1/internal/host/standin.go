package host

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"
)

// This file makes a conn the stand-in for its connection. It has the addresses and the socket's options, closes, and sets
// the deadlines of the running HTTP/1 request.

var errStandIn = fmt.Errorf("http1: the stand-in for a connection neither reads nor writes: %w", errors.ErrUnsupported)

func (h *conn) Read([]byte) (int, error)  { return 0, errStandIn }
func (h *conn) Write([]byte) (int, error) { return 0, errStandIn }

func (h *conn) Close() error {
	h.closed.Store(true)
	if c := h.conn.Load(); c != nil {
		return c.Close()
	}
	h.cancelOpen()
	return nil
}

func (h *conn) LocalAddr() net.Addr {
	if h.Accepted != nil {
		return h.Accepted.LocalAddr()
	}
	return h.conn.Load().LocalAddr()
}

func (h *conn) RemoteAddr() net.Addr {
	if h.Accepted != nil {
		return h.Accepted.RemoteAddr()
	}
	return h.conn.Load().RemoteAddr()
}

func (h *conn) SyscallConn() (syscall.RawConn, error) {
	if c := h.conn.Load(); c != nil {
		return c.SyscallConn()
	}
	if socket, ok := h.Accepted.(syscall.Conn); ok {
		return socket.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}

func (h *conn) ConnectionState() (state tls.ConnectionState) {
	if c := h.conn.Load(); c != nil {
		state, _ = c.TLSState()
	}
	return state
}

func (h *conn) SetDeadline(t time.Time) error {
	return errors.Join(h.SetReadDeadline(t), h.SetWriteDeadline(t))
}
