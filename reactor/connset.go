package reactor

import (
	"context"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/transport"
)

// connSet is the connections of one Connector, or those that are dialed or adopted. It is a drainer.
type connSet struct {
	*engine.ConnSet
	host
}

// host is what [endpoint.NewHost] returns, and is documented there.
type host interface {
	Configure(endpoint.Protocol, endpoint.Preamble) error
	Accept(set int, t transport.Transport, at engine.Addresses)
	Attach(ctx context.Context, set int, t transport.Transport, at engine.Addresses, p endpoint.Protocol, dialed bool, serverName string) (*endpoint.Conn, error)
	Each(func(member))
	Stats() (bySet []endpoint.Stats)
}

type member = engine.Member[endpoint.ConnInfo]

func (r *Reactor) newConnSet(executor engine.Executor) *connSet {
	conns := engine.NewConnSet()
	return &connSet{conns, endpoint.NewHost(&r.engine, conns, executor)}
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

// addTo adds the counts to those of each SelectSet, and returns their sum.
func (s *connSet) addTo(sets []endpoint.Stats) (sum endpoint.Stats) {
	for i, part := range s.Stats() {
		sets[i].Add(part)
		sum.Add(part)
	}
	return sum
}
