package reactor

import (
	"context"
	"net"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/transport"
)

// connSet is the connections of one Connector, or those that are dialed or adopted. It is a drainer.
type connSet struct {
	*engine.ConnSet
	host
	sets int
}

// host is what [endpoint.NewHost] returns, and is documented there.
type host interface {
	Configure(endpoint.Protocol, endpoint.Preamble) error
	Bind(local net.Addr)
	Accept(set int, t transport.Transport, at engine.Addresses)
	Attach(ctx context.Context, set int, t transport.Transport, at engine.Addresses, p endpoint.Protocol, dialed bool, serverName string) (*endpoint.Conn, error)
	Each(func(member))
	SetStats(set int) endpoint.Stats
}

type member = engine.Member[endpoint.ConnInfo]

func (r *Reactor) newConnSet(executor engine.Executor) *connSet {
	conns := engine.NewConnSet()
	return &connSet{conns, endpoint.NewHost(&r.engine, conns, executor), len(r.engine.Sets)}
}

func (s *connSet) Drain() {
	s.Seal()
	s.Each(member.Drain)
}

func (s *connSet) Busy() bool { return s.Holding.Load() > 0 }

func (s *connSet) Release() { s.Each(member.Release) }

func (s *connSet) Abort(cause error) (cut int) {
	s.Seal()
	s.Each(func(c member) {
		if c.Abort(cause) {
			cut++
		}
	})
	return cut
}

func (s *connSet) stats() (sum endpoint.Stats) {
	for set := range s.sets {
		sum.Add(s.SetStats(set))
	}
	return sum
}
