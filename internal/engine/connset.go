package engine

import (
	"context"
	"net"
	"sync"
	"sync/atomic"

	"github.com/wharf/wharf/internal/socket"
)

// ConnSet is the connections of one Connector, or those that a Reactor has dialed or adopted.
// Package reactor owns it, and its members report to it.
type ConnSet struct {
	Admission
	// Running ends, by Announce, when the set's shutdown begins.
	Running  context.Context
	Announce context.CancelFunc
	// Holding counts the members that have work which a shutdown waits for.
	Holding atomic.Int64
	// Lost counts those that have ever lost output to a timeout or to MaxBuffered.
	Lost atomic.Int64

	live atomic.Int64 // the members, and 1 until the set is sealed
	done chan struct{}

	gate   sync.RWMutex // taken before any member's lock
	sealed bool
}

// NewConnSet returns a set with no limits.
func NewConnSet() *ConnSet {
	s := &ConnSet{done: make(chan struct{})}
	s.Running, s.Announce = context.WithCancel(context.Background())
	s.live.Store(1)
	return s
}

// UnlessSealed calls join, or returns net.ErrClosed. So a shutdown either refuses a new member or finds it.
func (s *ConnSet) UnlessSealed(join func() error) error {
	s.gate.RLock()
	defer s.gate.RUnlock()
	if s.sealed {
		return net.ErrClosed
	}
	return join()
}

// Seal refuses new members. It may be repeated.
func (s *ConnSet) Seal() {
	s.gate.Lock()
	defer s.gate.Unlock()
	if !s.sealed {
		s.sealed = true
		s.Leave()
	}
}

// Join counts a new member. It must not follow Seal.
func (s *ConnSet) Join() { s.live.Add(1) }

// Leave follows a member's end.
func (s *ConnSet) Leave() {
	if s.live.Add(-1) == 0 {
		close(s.done)
	}
}

// Done is closed when the set has been sealed, and its last member has left.
func (s *ConnSet) Done() <-chan struct{} { return s.done }

// Member is a connection as its server sees it, while that holds its lock. Package endpoint
// documents the methods. Info stands for endpoint.ConnInfo.
type Member[Info any] interface {
	Watch()
	Drain()
	Release()
	Abort(cause error) (cut bool)
	Close(cause error, timeIsUp bool) (delivering, lost bool)
	Info() Info
}

// Addresses is the two ends of a new connection. One from our own accept has Peer, which
// is compact, in place of Remote, and the listener's address as Local.
type Addresses struct {
	Peer socket.Addr
	// Bound is the local address, if the listener has more than one.
	Bound         socket.Addr
	Local, Remote net.Addr
}
