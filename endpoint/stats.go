package endpoint

import (
	"cmp"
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
	// Protocols has the parts of the connections whose Protocol has a Name. It is nil if there have been none.
	Protocols map[string]ProtocolStats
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
	s.Closed = addClosed(s.Closed, other.Closed)
	for name, part := range other.Protocols {
		s.addProtocol(name, part)
	}
}

func (s *Stats) addProtocol(name string, part ProtocolStats) {
	if s.Protocols == nil {
		s.Protocols = map[string]ProtocolStats{}
	}
	s.Protocols[name] = s.Protocols[name].plus(part)
}

func addClosed(sum, more map[Reason]uint64) map[Reason]uint64 {
	if sum == nil {
		sum = make(map[Reason]uint64, reasonCount)
	}
	for reason := range reasonCount {
		sum[reason] += more[reason]
	}
	return sum
}

type closeCounters [reasonCount]atomic.Uint64

func (k *closeCounters) load() map[Reason]uint64 {
	closed := make(map[Reason]uint64, reasonCount)
	for reason := range reasonCount {
		closed[reason] = k[reason].Load()
	}
	return closed
}

type counters struct {
	unnamed                   nameCounters
	accepted, refused, panics atomic.Uint64
	open, pending             atomic.Int64
	closed                    closeCounters
}

// SetStats returns the counts of the set's connections on one SelectSet.
func (s *host) SetStats(set int) Stats {
	l := s.loops[set]
	stats := Stats{
		Open: int(l.open.Load()), Accepted: l.accepted.Load(), Refused: l.refused.Load(), Closed: l.closed.load(),
		Received: l.unnamed.received.Load(), Sent: l.unnamed.sent.Load(), Pending: l.pending.Load(), Panics: l.panics.Load(),
	}
	s.names.addTo(&stats, set)
	return stats
}

// SetLabel says whose connection this is, for the Reactor's Conns and Dump. The label lasts through
// a Switch, and never reaches the metrics, so it may be a user's name. "" takes it away.
func (c *Conn) SetLabel(label string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	set := *c.settings()
	set.label = label
	c.setup.Store(&set)
}

// ConnInfo is one connection at one moment.
type ConnInfo struct {
	// Conn is the connection itself, so that an operator can close it.
	Conn          *Conn `json:"-"`
	Remote, Local net.Addr
	// Label is the one from SetLabel, or else the Protocol's Name.
	Label string
	// State says in a few words what the connection is doing or waiting for.
	State    string
	Age      time.Duration // to the second
	Received uint64        // bytes, as the socket gave them
	Sent     uint64        // bytes, as the socket took them
	Pending  int64         // bytes of output
	Buffered int64         // bytes of memory, as MaxBuffered counts them
	Handling time.Duration // how long its callbacks have run, which may include their wait for a worker; 0 if none runs
}

func (m asMember) Info() ConnInfo {
	c := m.conn
	now := c.now()
	_, shared := c.out.footprint()
	info := ConnInfo{
		Conn: c, Label: cmp.Or(c.settings().label, c.settings().Name), Received: c.moved(inbound), Sent: c.moved(outbound),
		Remote: c.RemoteAddr(), Local: c.LocalAddr(), State: c.state.Describe(c.loadSignals(), c.turn != nil),
		Pending: c.pending(), Buffered: c.usage().total() + shared, Age: now.Truncate(time.Second) - time.Duration(c.born)*time.Second,
	}
	if c.turn != nil {
		info.Handling = now - c.turn.began
	}
	return info
}
