package reactor

import (
	"net"
	"slices"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/endpoint"
)

// maxPast bounds how many addresses' final counts are kept, for a program that opens a new port
// for each transfer. An address that is being served is never dropped, or its counts would fall.
const maxPast = 64

// past is the counts of what has been shut down or closed.
type past struct {
	sets          []endpoint.Stats // of the Connectors, by SelectSet
	connectors    []ConnectorStats // the same by address, the oldest first
	packets       []PacketStats
	dialedPackets datagram.Stats
}

// forget drops a service that has finished, and keeps its counts.
func (r *Reactor) forget(s service) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.Index(r.services, s)
	if i < 0 {
		return
	}
	r.services = slices.Delete(r.services, i, i+1)
	switch c := s.(type) {
	case *Connector:
		for set := range r.past.sets {
			r.past.sets[set].Add(c.conns.SetStats(set))
		}
		r.past.connectors = keepCounts(r.past.connectors, ConnectorStats{c.addr, c.Stats()}, r.services)
	case *PacketConnector:
		r.past.packets = keepCounts(r.past.packets, PacketStats{c.addr, c.Stats()}, r.services)
	}
}

func sameAddr(a, b net.Addr) bool { return a.Network() == b.Network() && a.String() == b.String() }

// addressCounts is ConnectorStats or PacketStats.
type addressCounts[S any] interface {
	address() net.Addr
	plus(S) S
}

func (s ConnectorStats) address() net.Addr { return s.Addr }
func (s PacketStats) address() net.Addr    { return s.Addr }

func (s ConnectorStats) plus(other ConnectorStats) ConnectorStats {
	s.Add(other.Stats)
	return s
}

func (s PacketStats) plus(other PacketStats) PacketStats {
	s.Add(other.Stats)
	return s
}

// keepCounts puts final at the end of past, together with any earlier counts of its address.
func keepCounts[S addressCounts[S]](past []S, final S, services []service) []S {
	if i := slices.IndexFunc(past, func(s S) bool { return sameAddr(s.address(), final.address()) }); i >= 0 {
		final = final.plus(past[i])
		past = slices.Delete(past, i, i+1)
	}
	excess := len(past) + 1 - maxPast
	past = slices.DeleteFunc(past, func(s S) bool {
		if excess <= 0 || slices.ContainsFunc(services, func(served service) bool { return sameAddr(served.Addr(), s.address()) }) {
			return false
		}
		excess--
		return true
	})
	return append(past, final)
}
