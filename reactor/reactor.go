// Package reactor is the server. A [Reactor] accepts connections on its
// [Connector]s, spreads them over an array of epoll loops, and runs their
// callbacks on a worker pool, where they may block.
//
// [Run] is a whole server in one call. [New] and [Reactor.Listen] are the same in
// steps, for more connectors or other settings. What happens on a connection is
// up to its [endpoint.Protocol].
//
// It needs Linux.
package reactor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/ratelog"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/selector"
)

// errStopped is what a Reactor answers once it has begun to stop.
var errStopped = fmt.Errorf("reactor: shut down: %w", net.ErrClosed)

// Reactor is a server. Any goroutine may call any method.
type Reactor struct {
	// Fixed.
	cfg      Config
	engine   engine.Engine
	manager  *selector.Manager
	pool     *pool.Pool // the shared one; nil with another kind of Executor
	dispatch engine.Dispatch
	dialed   streamHost
	seed     maphash.Seed
	stopped  chan struct{} // closed when nothing is left

	pools    atomic.Pointer[[]*pool.Pool] // every pool that runs callbacks
	placed   atomic.Uint32
	stopping sync.Once

	mu       sync.Mutex
	services []service
	past     []endpoint.Stats // of connectors that have been shut down, by set
	closed   bool
}

// Run serves p on a TCP address with the default settings, until ctx ends. It then
// drains the connections as [Reactor.Serve] does, and returns nil if all finished.
func Run(ctx context.Context, addr string, p endpoint.Protocol) error {
	r, err := New(Config{})
	if err != nil {
		return err
	}
	if _, err := r.Listen("tcp", addr, p); err != nil {
		return errors.Join(err, r.Close())
	}
	return r.Serve(ctx)
}

// New starts the loops and the pool. End them with Serve, Shutdown or Close. If it
// fails, it leaves nothing behind.
func New(cfg Config) (*Reactor, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	descriptors, err := socket.Limit()
	if err != nil {
		return nil, fmt.Errorf("reactor: %w", err)
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	r := &Reactor{cfg: cfg, seed: maphash.MakeSeed(), stopped: make(chan struct{})}
	r.engine.Log = ratelog.New(cfg.Logger)
	r.engine.Blocking = func(wait func()) { pool.Blocking(wait, *r.pools.Load()...) }
	r.pools.Store(new([]*pool.Pool))
	if err := r.startWorkers(); err != nil {
		return nil, err
	}
	if err := r.startLoops(); err != nil {
		r.stopWorkers()
		return nil, fmt.Errorf("reactor: %w", err)
	}
	// The rest is for the loops, the listeners, and the files that handlers open.
	r.engine.Descriptors.Limit = max(descriptors-min(descriptors/4, 64)-2*len(r.engine.Sets), 1)
	r.engine.Admitted.Limit = cfg.MaxConns
	r.past = make([]endpoint.Stats, len(r.engine.Sets))
	r.dialed = endpoint.NewHost(&r.engine, r.dispatch)
	return r, nil
}

// place chooses a SelectSet for a connection from peer, which is zero unless it was
// accepted over IP.
func (r *Reactor) place(peer socket.Addr) int {
	sets := r.engine.Sets
	switch {
	case r.cfg.Balance == LeastConnections:
		return slices.MinFunc(sets, func(a, b *engine.Set) int { return cmp.Compare(a.Conns.Load(), b.Conns.Load()) }).Index()
	case r.cfg.Balance == SourceHash && peer != socket.Addr{}:
		return int(maphash.Comparable(r.seed, peer.IP) % uint64(len(sets)))
	}
	return int((r.placed.Add(1) - 1) % uint32(len(sets)))
}
