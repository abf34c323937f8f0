package endpoint

import (
	"net"
	"sync/atomic"
	"time"
)

// Stats counts connections and their traffic.
type Stats struct {
	Open     int               // not yet past OnClose
	Accepted uint64            // or dialed
	Refused  uint64            // over a limit
	Closed   map[Reason]uint64 // has every Reason
	Received uint64            // bytes, as the socket gave them
	Sent     uint64            // bytes, as the socket took them
	Pending  int64             // bytes of output that wait for a full socket
	Panics   uint64
}

// Add adds other's counts to s.
func (s *Stats) Add(other Stats) {
	s.Open += other.Open
	s.Accepted += other.Accepted
	s.Refused += other.Refused
	s.Received += other.Received
	s.Sent += other.Sent
	s.Pending += other.Pending
	s.Panics += other.Panics
	if s.Closed == nil {
		s.Closed = make(map[Reason]uint64, reasonCount)
	}
	for reason := range reasonCount {
		s.Closed[reason] += other.Closed[reason]
	}
}

type counters struct {
	received, sent            atomic.Uint64
	accepted, refused, panics atomic.Uint64
	open, pending             atomic.Int64
	closed                    [reasonCount]atomic.Uint64
}

// SetStats returns the counts of the set's connections on one SelectSet.
func (s *connSet) SetStats(set int) Stats {
	l := s.loops[set]
	stats := Stats{
		Open: int(l.open.Load()), Accepted: l.accepted.Load(), Refused: l.refused.Load(), Closed: make(map[Reason]uint64, reasonCount),
		Received: l.received.Load(), Sent: l.sent.Load(), Pending: l.pending.Load(), Panics: l.panics.Load(),
	}
	for reason := range reasonCount {
		stats.Closed[reason] = l.closed[reason].Load()
	}
	return stats
}

// Stats returns the counts of all the set's connections.
func (s *connSet) Stats() (sum Stats) {
	for set := range s.loops {
		sum.Add(s.SetStats(set))
	}
	return sum
}

// ConnInfo is one connection at one moment.
type ConnInfo struct {
	Remote, Local net.Addr
	// State says in a few words what the connection is doing or waiting for.
	State    string
	Age      time.Duration // to the second
	Pending  int64         // bytes of output
	Buffered int64         // bytes of memory, as MaxBuffered counts them
	Handling time.Duration // how long its callbacks have run, which may include their wait for a worker; 0 if none runs
}

// Conns describes every connection that has not finished.
func (s *connSet) Conns() []ConnInfo {
	return collect(s, func(c *Conn) (ConnInfo, bool) { return c.info(), true })
}

func (c *Conn) info() ConnInfo {
	now := c.now()
	_, shared := c.out.footprint()
	info := ConnInfo{
		Remote: c.RemoteAddr(), Local: c.LocalAddr(), State: c.state.Describe(c.loadSignals(), c.turn != nil),
		Pending: c.pending(), Buffered: c.usage().total() + shared, Age: now.Truncate(time.Second) - time.Duration(c.born)*time.Second,
	}
	if c.turn != nil {
		info.Handling = now - c.turn.began
	}
	return info
}
