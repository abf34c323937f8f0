package endpoint

import (
	"sync"
	"sync/atomic"

	"github.com/wharf/wharf/internal/engine"
)

// This file counts connections by their Protocol's Name.

const (
	// maxNames bounds the names of one set of connections, since each becomes a label of the metrics.
	maxNames = 64
	// otherNames is what the rest are counted under.
	otherNames = "other"
)

// ProtocolStats is the part of a Stats that belongs to one [Protocol.Name]. A connection's first name
// gets all its bytes from the start, such as those that Peek has seen. A later one gets them from the Switch on.
type ProtocolStats struct {
	Open           int
	Accepted       uint64            // or switched to it
	Closed         map[Reason]uint64 // has every Reason; a Switch to another name is none
	Received, Sent uint64
}

func (s ProtocolStats) plus(other ProtocolStats) ProtocolStats {
	s.Open += other.Open
	s.Accepted += other.Accepted
	s.Received += other.Received
	s.Sent += other.Sent
	s.Closed = addClosed(s.Closed, other.Closed)
	return s
}

// byteCounters counts bytes. Each is counted in exactly one, to which its connection's settings point.
type byteCounters struct{ received, sent atomic.Uint64 }

// nameCounters is one name's counts on one SelectSet.
type nameCounters struct {
	byteCounters
	earlier  byteCounters // what its connections had moved before they had a name, which the totals have already
	open     atomic.Int64
	accepted atomic.Uint64
	closed   closeCounters
	_        engine.CacheLine
}

// names has the counters of each name, for each SelectSet. It never forgets one, so no count falls.
type names struct {
	mu       sync.RWMutex // taken after any Conn's
	counters map[string][]nameCounters
}

// countersFor returns the loop's counters for a name. Those for no name count only bytes.
func (l *loopState) countersFor(name string) *nameCounters {
	if name == "" {
		return &l.unnamed
	}
	n := &l.conns.names
	n.mu.RLock()
	bySet := n.counters[name]
	n.mu.RUnlock()
	if bySet == nil {
		bySet = n.add(name, len(l.conns.loops))
	}
	return &bySet[l.set.Index()]
}

func (n *names) add(name string, sets int) []nameCounters {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.counters[name] == nil && len(n.counters) >= maxNames {
		name = otherNames
	}
	if n.counters == nil {
		n.counters = map[string][]nameCounters{}
	}
	if n.counters[name] == nil {
		n.counters[name] = make([]nameCounters, sets)
	}
	return n.counters[name]
}

// addTo adds one SelectSet's counts to stats.
func (n *names) addTo(stats *Stats, set int) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	for name, bySet := range n.counters {
		k := &bySet[set]
		received, sent := k.received.Load(), k.sent.Load()
		stats.Received += received
		stats.Sent += sent
		stats.addProtocol(name, ProtocolStats{
			Open: int(k.open.Load()), Accepted: k.accepted.Load(), Closed: k.closed.load(),
			Received: received + k.earlier.received.Load(), Sent: sent + k.earlier.sent.Load(),
		})
	}
}

// enterName counts a connection under its name, if it has one.
func (s *settings) enterName() {
	if s.Name != "" {
		s.counters.open.Add(1)
		s.counters.accepted.Add(1)
	}
}

// leaveName undoes enterName, for a connection that has closed.
func (s *settings) leaveName(reason Reason) {
	if s.Name != "" {
		s.counters.closed[reason].Add(1)
		s.counters.open.Add(-1)
	}
}

// rename moves the connection to the counters of its next settings. If those have no name, they get the last one.
func (c *Conn) rename(next *settings) {
	last := c.settings()
	if next.Name == "" || next.Name == last.Name {
		next.Name = last.Name
		return
	}
	next.counters = next.loop.countersFor(next.Name)
	next.enterName()
	if last.Name != "" {
		last.counters.open.Add(-1)
		return
	}
	next.counters.earlier.received.Add(c.moved(inbound))
	next.counters.earlier.sent.Add(c.moved(outbound))
}
