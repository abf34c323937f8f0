package reactor

import (
	"errors"
	"fmt"
	"log/slog"
	"syscall"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/pool"
)

// Config describes a Reactor. The zero value is right for production.
type Config struct {
	// SelectSets is the number of event loops. 0 means one for every 4 of GOMAXPROCS.
	SelectSets int
	// Balance chooses each connection's SelectSet.
	Balance Balance
	// Dispatch says how work gets from the loops to the workers.
	Dispatch Dispatch
	// Pool sizes the worker pool that all connectors share. Here a Max of 0 means no limit
	// but the number of connections, so handlers that wait never keep out others.
	Pool pool.Config
	// Executor, if set, runs the callbacks in place of that pool. The Reactor does not stop it.
	Executor Executor
	// MaxConns limits the accepted connections of all connectors together. One over it gets its
	// connector's BusyReply, and is closed. Connections are also refused just under RLIMIT_NOFILE.
	MaxConns int
	// MaxBuffered limits the memory held on behalf of all peers together: input, output,
	// handshakes, calls of Go, datagrams, and what protocols keep. Whoever needs more than there
	// is waits its turn. While others wait, a peer that holds memory and has stalled is aborted
	// with [endpoint.ErrMemoryLimit]. 0 means half of GOMEMLIMIT or of the container's limit,
	// whichever is smaller, and 1 GiB if there is neither.
	MaxBuffered int64
	// Portable serves every connection as on a system without epoll: through its net.Conn, with
	// a goroutine that blocks in Read. A Reactor inside testing/synctest needs it.
	Portable bool
	// BusyPoll is how long a loop keeps polling after its last event before it
	// sleeps. That burns CPU to shorten round trips.
	BusyPoll time.Duration
	// Logger gets panics, and the causes that no OnClose takes. nil means [slog.Default].
	Logger *slog.Logger
}

// Balance is a way to spread connections over the SelectSets.
type Balance int

const (
	// RoundRobin takes each set in turn.
	RoundRobin Balance = iota
	// LeastConnections takes the set that has the fewest.
	LeastConnections
	// SourceHash gives one set all accepted connections from one IP address.
	SourceHash
)

// Dispatch is a way for callbacks to get from the loops to the workers. Each loop itself runs on a
// worker of the pool, which does not count against its Max.
type Dispatch int

const (
	// Queued puts callbacks in the pool's queue. As a shortcut, a loop that finds work for only one
	// connection does it itself, and another worker takes over the loop if more comes meanwhile.
	Queued Dispatch = iota
	// LeaderFollower has a loop's worker always serve the first connection that it finds, and
	// another worker take over the loop at once.
	LeaderFollower
)

// An Executor runs connections' callbacks. Submit is called by event loops and workers, several at
// once. It must neither block nor run the job itself. If it returns an error, that connection is
// aborted. A job that Submit has taken must run, so stop an Executor after its Reactor.
//
// A [*pool.Pool] is recognized. Jobs reach it in batches and bypass its queue limit, and while a
// callback waits for its peer, it runs another in its place. Any other Executor cannot, so slow
// peers can occupy all its workers.
type Executor interface {
	Submit(job func()) error
}

// ConnectorConfig describes one Connector. The zero value is what Listen and Adopt use.
type ConnectorConfig struct {
	// Acceptors is how many goroutines accept. With epoll, 0 means one for every 2 of GOMAXPROCS,
	// of which only as many run as the backlog needs. Otherwise it means 1.
	Acceptors int
	// Executor, if set, runs this connector's callbacks, so that its work cannot
	// starve the others'. The Reactor does not stop it.
	Executor Executor
	// MaxConns limits the connector's connections, as Config.MaxConns does. 0 means no limit of its own.
	MaxConns int
	// MaxConnsPerSource limits the connections from one IP address, which is the
	// Preamble's if there is one. 0 means no limit.
	MaxConnsPerSource int
	// BusyReply is written, as it is, to a connection over a limit before that is closed.
	BusyReply []byte
	// Preamble reads a proxy's header ahead of each connection. See package proxyproto.
	Preamble endpoint.Preamble
	// AllowDirect serves the peers that the Preamble does not expect, as direct clients. Without
	// it they are refused, so that a balancer missing from the list cannot pass for one.
	AllowDirect bool
	// Control sets socket options before the listener is bound, as in
	// [net.ListenConfig]. Accepted connections inherit most of them. On Linux, TCP_NODELAY
	// and keep-alive have been set by then.
	Control func(network, address string, c syscall.RawConn) error
}

func (cfg Config) validate() error {
	_, ownPool := cfg.Executor.(*pool.Pool)
	switch {
	case cfg.Balance < RoundRobin || cfg.Balance > SourceHash:
		return fmt.Errorf("reactor: Config.Balance is %d, which names no policy", cfg.Balance)
	case cfg.Dispatch < Queued || cfg.Dispatch > LeaderFollower:
		return fmt.Errorf("reactor: Config.Dispatch is %d, which names no mode", cfg.Dispatch)
	case cfg.Dispatch == LeaderFollower && cfg.Executor != nil && !ownPool:
		return errors.New("reactor: Config.Dispatch is LeaderFollower, so Config.Executor must be nil or a *pool.Pool")
	case cfg.Executor != nil && cfg.Pool != pool.Config{}:
		return errors.New("reactor: Config.Pool and Config.Executor are both set: set only one")
	}
	return errors.Join(
		notNegative("Config.SelectSets", cfg.SelectSets),
		notNegative("Config.MaxConns", cfg.MaxConns),
		notNegative("Config.MaxBuffered", cfg.MaxBuffered),
		notNegative("Config.BusyPoll", cfg.BusyPoll),
	)
}

func (cfg ConnectorConfig) validate() error {
	return errors.Join(
		notNegative("ConnectorConfig.Acceptors", cfg.Acceptors),
		notNegative("ConnectorConfig.MaxConns", cfg.MaxConns),
		notNegative("ConnectorConfig.MaxConnsPerSource", cfg.MaxConnsPerSource),
	)
}

func notNegative[T int | int64 | time.Duration](field string, value T) error {
	if value < 0 {
		return fmt.Errorf("reactor: %s is %v, and must not be negative", field, value)
	}
	return nil
}
