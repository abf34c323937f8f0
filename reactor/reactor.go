// Package reactor is the server. A [Reactor] accepts connections on each
// [Connector], spreads them over an array of event loops, called SelectSets, and
// runs their callbacks on a worker pool, where they may block.
//
// [Run] is a whole server in one call. [New] and [Reactor.Listen] are the same in
// steps, for more connectors or other settings. What happens on a connection is
// up to its [endpoint.Protocol].
//
// On Linux, sockets are watched with epoll. On other systems, and for any other net.Conn, a
// goroutine blocks in each connection's Read. All else is the same.
package reactor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"math"
	"net"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/KimMachineGun/automemlimit/memlimit"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/budget"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/epoll"
	"github.com/wharf/wharf/internal/fault"
	"github.com/wharf/wharf/internal/ratelog"
	"github.com/wharf/wharf/internal/socket"
)

// errStopped is what a Reactor answers once it has begun to stop.
var errStopped = fmt.Errorf("reactor: shut down: %w", net.ErrClosed)

// defaultMaxBuffered applies when neither GOMEMLIMIT nor a container limits the process.
const defaultMaxBuffered = 1 << 30

// Reactor is a server. Any goroutine may call any method.
type Reactor struct {
	// Fixed.
	cfg     Config
	engine  engine.Engine
	workers workers
	dialed  *connSet
	adopted *connSet // through AdoptConn
	seed    maphash.Seed

	intake      context.Context // ends when the Reactor takes no more connections
	stopped     context.Context // ends when nothing is left
	markStopped context.CancelFunc

	placed   atomic.Uint32
	stopping sync.Once
	dials    expectedDials
	drained  sharedDrain

	mu       fault.SharedMutex
	services []service
	sockets  map[packetServer]struct{} // of DialPacket. They are members of dialed.
	past     past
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
	r := &Reactor{cfg: cfg, seed: maphash.MakeSeed(), sockets: map[packetServer]struct{}{}}
	r.stopped, r.markStopped = context.WithCancel(context.Background())
	r.drained.done = make(chan struct{})
	r.engine.Log = ratelog.New(cfg.Logger)
	r.engine.Streams.Always, r.engine.Streams.Buffers = cfg.Portable || !epoll.Supported, &r.engine.Buffers
	r.engine.Memory = budget.New(cfg.maxBuffered(memlimit.FromCgroup), cfg.sets())
	r.engine.Buffers.Tight = r.engine.Memory.Tight
	r.engine.Blocking = r.workers.blocking
	if err := r.workers.start(cfg); err != nil {
		return nil, err
	}
	r.engine.Unlimited = poolExecutor{r.workers.unlimited}
	if err := r.startLoops(); err != nil {
		r.closeLoops()
		r.workers.stop()
		return nil, fmt.Errorf("reactor: %w", err)
	}
	// The rest is for the loops, the listeners, and the files that handlers open.
	r.engine.Descriptors.Limit = max(descriptors-min(descriptors/4, 64)-3*len(r.engine.Sets), 1)
	r.engine.Admitted.Limit = cfg.MaxConns
	r.past.sets = make([]endpoint.Stats, len(r.engine.Sets))
	r.dialed = r.newConnSet(r.workers.executorForDialed())
	r.adopted = r.newConnSet(r.workers.executor(nil))
	r.intake = r.adopted.Running
	return r, nil
}

// procsPerSet is how many Ps share a loop, a queue and its idle workers. Fewer loops make larger
// batches and wake fewer threads, but the Ps of one shard contend for its locks.
const procsPerSet = 4

func (cfg Config) sets() int {
	return cmp.Or(cfg.SelectSets, (runtime.GOMAXPROCS(0)+procsPerSet-1)/procsPerSet)
}

// maxBuffered leaves half of the process's memory to the program, and to the garbage collector.
func (cfg Config) maxBuffered(containerLimit func() (uint64, error)) int64 {
	if cfg.MaxBuffered > 0 {
		return cfg.MaxBuffered
	}
	limit := debug.SetMemoryLimit(-1) // A negative limit only asks.
	if container, err := containerLimit(); err == nil && container < uint64(limit) {
		limit = int64(container)
	}
	if limit == math.MaxInt64 {
		return defaultMaxBuffered
	}
	return max(limit/2, 1)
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
