package reactor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/socket"
)

// Dial connects to a "tcp", "tcp4", "tcp6" or "unix" address, and serves p on the
// connection. It returns after any TLS handshake and Open, with their errors; ctx
// bounds only that. A handler may dial, even if its pool has no other worker.
//
// p may have neither Handler nor Open. Input then waits for SetHandler or
// [endpoint.Pipe], and the caller must close the connection.
func (r *Reactor) Dial(ctx context.Context, network, addr string, p endpoint.Protocol) (*endpoint.Conn, error) {
	return r.DialWith(ctx, new(net.Dialer), network, addr, p)
}

// DialWith is Dial through d, which sets the local address, socket options and the like.
func (r *Reactor) DialWith(ctx context.Context, d *net.Dialer, network, addr string, p endpoint.Protocol) (*endpoint.Conn, error) {
	if err := checkStream(network); err != nil {
		return nil, err
	}
	if host, _, err := net.SplitHostPort(addr); err == nil && p.TLS != nil && p.TLS.ServerName == "" {
		p.TLS = p.TLS.Clone()
		p.TLS.ServerName = host
	}
	conn, err := d.DialContext(ctx, network, addr)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		// The socket's deadline and the context's race, and callers test for the context's.
		return nil, fmt.Errorf("%w: %w", err, context.DeadlineExceeded)
	} else if err != nil {
		return nil, err
	}
	fd, err := socket.Dup(conn.(syscall.Conn))
	_ = conn.Close()
	var c *endpoint.Conn
	if err == nil {
		c, err = r.dialed.Attach(ctx, r.place(socket.Addr{}), fd, conn.LocalAddr(), conn.RemoteAddr(), p)
	}
	if err != nil {
		return nil, fmt.Errorf("reactor: dial %s %s: %w", network, addr, err)
	}
	return c, nil
}
