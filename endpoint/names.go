package endpoint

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

// countersFor returns the loop's tally for a name. Each byte is counted in exactly one.
func (l *loopState) countersFor(name string) *tally {
	if name == "" {
		return &l.all
	}
	s := l.conns
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.names[name] == nil && len(s.names) >= maxNames {
		name = otherNames
	}
	if s.names[name] == nil {
		s.names[name] = make([]tally, len(s.loops))
	}
	return &s.names[name][l.set.Index()]
}

// enterName counts a connection under its name, if it has one.
func (s *settings) enterName() {
	if s.Name != "" {
		s.counters.open.Add(1)
		s.counters.accepted.Add(1)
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
	next.counters.receivedEarlier.Add(c.moved(inbound))
	next.counters.sentEarlier.Add(c.moved(outbound))
}
