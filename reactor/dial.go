package reactor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/transport"
)

// Dial connects to a "tcp", "tcp4", "tcp6" or "unix" address, and serves p on the
// connection. It returns after any TLS handshake and Open, with their errors; ctx
// bounds only that. A dialed connection's callbacks do not count against a pool's Max, so they
// run even while every handler is waiting for them.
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
	conn, err := d.DialContext(ctx, network, addr)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		// The socket's deadline and the context's race, and callers test for the context's.
		return nil, fmt.Errorf("%w: %w", err, context.DeadlineExceeded)
	} else if err != nil {
		return nil, socket.Named(err)
	}
	host, _, _ := net.SplitHostPort(addr) // A Unix socket has none.
	c, err := r.attach(ctx, r.dialed, conn, addressesOf(conn), p, host)
	if err != nil {
		return nil, fmt.Errorf("reactor: dial %s %s: %w", network, addr, err)
	}
	return c, nil
}

// ExpectDial is for a caller that has accepted work for a connection that it has yet to dial. Shutdown
// then waits for done before it closes the dialed connections and refuses new ones, or says in its error
// that it could not. It does nothing once Shutdown has come that far.
func (r *Reactor) ExpectDial() (done func()) {
	if r.dials.closed.Load() {
		return func() {}
	}
	r.dials.open.Add(1)
	return sync.OnceFunc(func() { r.dials.open.Add(-1) })
}

type expectedDials struct {
	open   atomic.Int64
	closed atomic.Bool // so that a caller who keeps dialing a dead server cannot keep a shutdown waiting
}

func (d *expectedDials) await(ctx context.Context) error {
	d.closed.Store(true)
	if holdWhile(ctx, func() bool { return d.open.Load() > 0 }) {
		return nil
	}
	return fmt.Errorf("reactor: shutdown gave up on %d dial(s) that work was waiting for: %w", d.open.Load(), endpoint.ErrUndelivered)
}

// AdoptConn serves p on a connection that is already open, such as an SSH channel or a yamux
// stream, as if it had been accepted, though MaxConns does not apply. It takes conn over, and closes
// it even if it fails. It returns after any TLS handshake and Open, with their errors; ctx bounds
// only that. If conn's RemoteAddr waits for the peer, ctx and p.HandshakeTimeout bound that too.
//
// On Linux a *net.TCPConn or *net.UnixConn is watched with epoll. Any other is read and
// written through its own methods, by goroutines. It need not be a net.Conn, but its Close must
// end a Read that is waiting. CloseWrite and Reset are used if it has them: docs/portability.md
// says what holds if it has not.
func (r *Reactor) AdoptConn(ctx context.Context, conn io.ReadWriteCloser, p endpoint.Protocol) (*endpoint.Conn, error) {
	c, err := r.adoptConn(ctx, transport.AsConn(conn), p)
	if err != nil {
		return nil, fmt.Errorf("reactor: AdoptConn: %w", err)
	}
	return c, nil
}

func (r *Reactor) adoptConn(ctx context.Context, conn net.Conn, p endpoint.Protocol) (*endpoint.Conn, error) {
	untilShutdown, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(r.intake, func() { cancel(errStopped) })()
	at, err := awaitAddresses(untilShutdown, conn, addressTimeout(p))
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	return r.attach(ctx, r.adopted, conn, at, p, "")
}

func (r *Reactor) attach(ctx context.Context, to *connSet, conn net.Conn, at engine.Addresses, p endpoint.Protocol, host string) (*endpoint.Conn, error) {
	t, err := transport.Take(conn, &r.engine.Streams)
	if err != nil {
		return nil, err
	}
	return to.Attach(ctx, r.place(socket.Addr{}), t, at, p, to == r.dialed, host)
}
