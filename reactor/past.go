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
	addresses     []finalCounts    // the oldest first
	dialedPackets datagram.Stats
}

// finalCounts is the sum of all the Connectors, or all the PacketConnectors, that an address has had.
type finalCounts struct {
	addr      net.Addr
	isPacket  bool
	conns     endpoint.Stats
	datagrams datagram.Stats
}

func (f finalCounts) isAt(addr net.Addr) bool {
	return f.addr.Network() == addr.Network() && f.addr.String() == addr.String()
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
	final := finalCounts{addr: s.Addr()}
	switch c := s.(type) {
	case *Connector:
		final.conns = c.conns.addTo(r.past.sets)
	case *PacketConnector:
		final.isPacket, final.datagrams = true, c.Stats()
	}
	r.past.keep(final, r.services)
}

func (p *past) keep(final finalCounts, served []service) {
	i := slices.IndexFunc(p.addresses, func(f finalCounts) bool { return f.isPacket == final.isPacket && f.isAt(final.addr) })
	if i >= 0 {
		final.conns.Add(p.addresses[i].conns)
		final.datagrams.Add(p.addresses[i].datagrams)
	} else if len(p.addresses) >= maxPast {
		i = slices.IndexFunc(p.addresses, func(f finalCounts) bool {
			return !slices.ContainsFunc(served, func(s service) bool { return f.isAt(s.Addr()) })
		})
	}
	if i >= 0 {
		p.addresses = slices.Delete(p.addresses, i, i+1)
	}
	p.addresses = append(p.addresses, final)
}
