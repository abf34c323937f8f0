package reactor

import (
	"cmp"
	"fmt"
	"io"
	"net"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/selector"
)

// Stats is a snapshot of a Reactor. The counters behind it are always on.
type Stats struct {
	// Stats covers every connection since New: accepted, dialed or adopted.
	endpoint.Stats
	// Connectors leaves out those that were shut down on their own.
	Connectors []ConnectorStats
	// Packets is the UDP sockets, likewise. The totals above do not include them.
	Packets []PacketStats
	// StoppedConnectors and StoppedPackets are the final counts of those left out, added up by
	// address. Beyond 64 addresses, the oldest that are not being served again are dropped.
	StoppedConnectors []ConnectorStats
	StoppedPackets    []PacketStats
	// Dialed is the connections of Dial, and Adopted those of AdoptConn.
	Dialed, Adopted endpoint.Stats
	// DialedPackets is the sockets of DialPacket, open or closed, added up.
	DialedPackets datagram.Stats
	SelectSets    []SelectSetStats
	// Buffered is the memory held on behalf of peers, in bytes, and MaxBuffered its limit.
	Buffered, MaxBuffered int64
	// Pool is the shared pool's. It is zero with an Executor that is not a [*pool.Pool].
	Pool pool.Stats
}

// ConnectorStats counts one Connector's connections.
type ConnectorStats struct {
	Addr net.Addr
	endpoint.Stats
}

// SelectSetStats counts one SelectSet's connections, and its loop's work.
type SelectSetStats struct {
	endpoint.Stats
	Loop selector.Stats
}

// Stats returns the current counts. It waits for no loop and no worker.
func (r *Reactor) Stats() Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := Stats{DialedPackets: r.past.dialedPackets, Buffered: r.engine.Memory.Total(), MaxBuffered: r.engine.Memory.Limit()}
	sets := make([]endpoint.Stats, len(r.engine.Sets))
	s.Dialed, s.Adopted = r.dialed.addTo(sets), r.adopted.addTo(sets)
	for _, service := range r.services {
		switch c := service.(type) {
		case *Connector:
			s.Connectors = append(s.Connectors, ConnectorStats{c.addr, c.conns.addTo(sets)})
		case *PacketConnector:
			s.Packets = append(s.Packets, PacketStats{c.addr, c.Stats()})
		}
	}
	for socket := range r.sockets {
		s.DialedPackets.Add(socket.Stats())
	}
	for _, final := range r.past.addresses {
		if final.isPacket {
			s.StoppedPackets = append(s.StoppedPackets, PacketStats{final.addr, final.datagrams})
			continue
		}
		stopped := ConnectorStats{Addr: final.addr}
		stopped.Add(final.conns) // The maps must not be shared.
		s.StoppedConnectors = append(s.StoppedConnectors, stopped)
	}
	for i, set := range r.engine.Sets {
		sets[i].Add(r.past.sets[i])
		s.Add(sets[i])
		s.SelectSets = append(s.SelectSets, SelectSetStats{sets[i], selector.Stats(set.Stats())})
	}
	if shared, ok := r.workers.shared.(*pool.Pool); ok {
		s.Pool = shared.Stats()
	}
	return s
}

// Conns describes every live connection, those longest in a callback first, then
// those with the most pending output. It takes each one's lock in turn.
func (r *Reactor) Conns() []endpoint.ConnInfo {
	var conns []endpoint.ConnInfo
	for _, set := range r.connSets() {
		set.Each(func(c member) { conns = append(conns, c.Info()) })
	}
	slices.SortFunc(conns, func(a, b endpoint.ConnInfo) int {
		return cmp.Or(cmp.Compare(b.Handling, a.Handling), cmp.Compare(b.Pending, a.Pending), cmp.Compare(b.Age, a.Age))
	})
	return conns
}

// Dump writes Conns as a table, to answer "why is it stuck?".
func (r *Reactor) Dump(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PEER\tLOCAL\tAGE\tRECEIVED\tSENT\tPENDING\tBUFFERED\tHANDLING\tLABEL\tSTATE")
	for _, c := range r.Conns() {
		// Quoted, because a Unix peer chooses its own name, and a user may choose the label. A long one would widen every line.
		fmt.Fprintf(table, "%q\t%q\t%v\t%d\t%d\t%d\t%d\t%v\t%.64q\t%s\n",
			c.Remote, c.Local, c.Age, c.Received, c.Sent, c.Pending, c.Buffered, c.Handling.Round(time.Millisecond), c.Label, c.State)
	}
	return table.Flush()
}

func (r *Reactor) connSets() []*connSet {
	r.mu.Lock()
	defer r.mu.Unlock()
	sets := []*connSet{r.dialed, r.adopted}
	for _, s := range r.services {
		if c, ok := s.(*Connector); ok {
			sets = append(sets, c.conns)
		}
	}
	return sets
}
