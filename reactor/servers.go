package reactor

import (
	"context"
	"net"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/transport"
)

// These are what a Reactor needs of packages endpoint and datagram. The types behind them are
// unexported there, so that they stay out of the public API, and are documented there.

// A drainer goes through a shutdown in the order of its methods. Each may be repeated.
type drainer interface {
	// Drain has what has arrived handled, and closes nothing yet.
	Drain()
	// Busy reports whether callbacks are running or are still to come.
	Busy() bool
	// Release lets everything close.
	Release()
	// Done is closed when nothing is left.
	Done() <-chan struct{}
	// Abort, at any time, closes the descriptors and returns how many connections that cut off.
	Abort(cause error) int
}

type connSet interface {
	drainer
	Configure(endpoint.Protocol, endpoint.Preamble, engine.Admission) error
	Bind(local net.Addr)
	Accept(set int, t transport.Transport, at engine.Addresses)
	Attach(ctx context.Context, set int, t transport.Transport, at engine.Addresses, p endpoint.Protocol, dialed bool, host string) (*endpoint.Conn, error)
	Announce()
	Watch()
	Lost() int
	Close(cause error, timeIsUp bool) (delivering, lost int)

	Stats() endpoint.Stats
	SetStats(set int) endpoint.Stats
	Conns() []endpoint.ConnInfo
}

func (r *Reactor) newConnSet(executor engine.Executor) connSet {
	return engine.NewConnSet(&r.engine, executor).(connSet)
}
