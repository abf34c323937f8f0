package transport

import (
	"errors"
	"io"
	"net"
	"os"
	"reflect"
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/socket"
)

const (
	// maxWrappers bounds the search for a socket, against wrappers that form a ring.
	maxWrappers = 16
	// maxCloseNotify is the size of the largest record that holds a close_notify.
	maxCloseNotify = 85
)

// longAgo is a deadline that has passed.
var longAgo = time.Unix(1, 0)

type (
	halfCloser interface{ CloseWrite() error }
	// layer is a net.Conn that says what it is on top of, as tls.Conn does.
	layer interface{ NetConn() net.Conn }
	// resetter is a stream of a multiplexer that can end it abruptly.
	resetter interface{ Reset() error }
)

// wrappedConn is a stream's net.Conn, and what lies beneath it. Bytes pass only through its own
// methods. The socket is asked how much it holds, and is told to reset.
type wrappedConn struct {
	net.Conn
	base   net.Conn        // under the last layer; nil if Conn is none
	socket syscall.RawConn // nil if none is to be found
	tcp    *net.TCPConn
}

func unwrap(conn net.Conn) wrappedConn {
	w, layered := wrappedConn{Conn: conn}, true
	for range maxWrappers {
		if upper, ok := conn.(layer); ok {
			conn = upper.NetConn()
			if layered {
				w.base = conn
			}
			continue
		}
		if owner, ok := conn.(syscall.Conn); ok && w.socket == nil {
			if raw, err := owner.SyscallConn(); err == nil {
				w.socket = raw
			}
		}
		if w.tcp, _ = conn.(*net.TCPConn); w.tcp != nil {
			break
		}
		if conn, layered = embedded(conn), false; conn == nil {
			break
		}
	}
	return w
}

// embedded returns the net.Conn that conn embeds, if any. Most wrappers are made like that,
// netutil.LimitListener's among them, and hide all but the methods of net.Conn.
func embedded(conn net.Conn) net.Conn {
	v := reflect.Indirect(reflect.ValueOf(conn))
	if v.Kind() != reflect.Struct {
		return nil
	}
	for i := range v.NumField() {
		if field := v.Type().Field(i); field.Anonymous && field.IsExported() && !v.Field(i).IsZero() {
			if inner, ok := reflect.TypeAssert[net.Conn](v.Field(i)); ok {
				return inner
			}
		}
	}
	return nil
}

// close closes the connection. With reset it leaves out every sign of an orderly end that it can.
func (w *wrappedConn) close(reset bool) {
	if reset {
		if w.tcp != nil && w.tcp.SetLinger(0) == nil {
			defer w.tcp.SetLinger(-1) //nolint:errcheck // It succeeds only if the socket is shared, and still open.
		}
		w.resetStream()
		if w.base != nil {
			_ = w.base.Close() // First, or a layer such as TLS would say goodbye.
		}
	}
	_ = w.Close()
}

// resetStream resets the connection if it is a multiplexer's stream that can be.
func (w *wrappedConn) resetStream() {
	base := w.base
	if base == nil {
		base = w.Conn
	}
	if r, ok := base.(resetter); ok {
		_ = r.Reset()
	}
}

// ask returns 0 if there is no socket, or it has been closed.
func (w *wrappedConn) ask(question func(fd uintptr) int) int {
	if w.socket == nil {
		return 0
	}
	var answer int
	_ = w.socket.Control(func(fd uintptr) { answer = question(fd) })
	return answer
}

// unread returns how much input waits in the socket.
func (w *wrappedConn) unread() int { return w.ask(socket.Unread) }

// untaken returns how much output a TCP peer has not acknowledged, where the system says.
func (w *wrappedConn) untaken() int {
	if w.tcp == nil {
		return 0
	}
	return w.ask(socket.Unacknowledged)
}

// endSize returns at most how much of untaken is the end of the stream, once that has been sent.
func (w *wrappedConn) endSize() int {
	if _, secured := w.Conn.(securedConn); secured {
		return maxCloseNotify
	}
	if _, ok := w.Conn.(halfCloser); ok {
		return socket.FINSize
	}
	return 0
}

// pendingError takes an error that has ended the connection, and that no call has reported.
func (w *wrappedConn) pendingError() error {
	err := os.NewSyscallError("connection", syscall.Errno(w.ask(socket.PendingError)))
	if named := socket.Named(err); errors.Is(named, syscall.ECONNRESET) || errors.Is(named, syscall.EPIPE) || errors.Is(named, syscall.ETIMEDOUT) {
		return err
	}
	return nil // Others, such as an unreachable host, may pass.
}

// AsConn returns rwc as a net.Conn. One that is none keeps those of its methods that it has.
func AsConn(rwc io.ReadWriteCloser) net.Conn {
	if conn, ok := rwc.(net.Conn); ok {
		return conn
	}
	return plainConn{rwc}
}

type plainConn struct{ io.ReadWriteCloser }

func (c plainConn) LocalAddr() net.Addr {
	if conn, ok := c.ReadWriteCloser.(interface{ LocalAddr() net.Addr }); ok {
		return conn.LocalAddr()
	}
	return nil
}

func (c plainConn) RemoteAddr() net.Addr {
	if conn, ok := c.ReadWriteCloser.(interface{ RemoteAddr() net.Addr }); ok {
		return conn.RemoteAddr()
	}
	return nil
}

func (c plainConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c plainConn) SetReadDeadline(t time.Time) error {
	if conn, ok := c.ReadWriteCloser.(interface{ SetReadDeadline(time.Time) error }); ok {
		return conn.SetReadDeadline(t)
	}
	return errors.ErrUnsupported
}

func (c plainConn) SetWriteDeadline(t time.Time) error {
	if conn, ok := c.ReadWriteCloser.(interface{ SetWriteDeadline(time.Time) error }); ok {
		return conn.SetWriteDeadline(t)
	}
	return errors.ErrUnsupported
}

func (c plainConn) CloseWrite() error {
	if conn, ok := c.ReadWriteCloser.(halfCloser); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

func (c plainConn) Reset() error {
	if conn, ok := c.ReadWriteCloser.(resetter); ok {
		return conn.Reset()
	}
	return errors.ErrUnsupported
}
