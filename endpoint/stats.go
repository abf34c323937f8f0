package endpoint

import (
	"cmp"
	"net"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/engine"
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
	sum := s.Protocols[name]
	sum.Open += part.Open
	sum.Accepted += part.Accepted
	sum.Received += part.Received
	sum.Sent += part.Sent
	sum.Closed = addClosed(sum.Closed, part.Closed)
	s.Protocols[name] = sum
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

// counters is the counts of one set's connections on one SelectSet.
type counters struct {
	all             tally // Its bytes are only those of the connections with no name.
	refused, panics atomic.Uint64
	pending         atomic.Int64
}

// tally counts the connections of one name, or all.
type tally struct {
	received, sent, accepted atomic.Uint64
	open                     atomic.Int64
	closed                   [reasonCount]atomic.Uint64
	// What they had moved before they had a name, which the totals have already.
	receivedEarlier, sentEarlier atomic.Uint64
	_                            engine.CacheLine
}

func (k *tally) leave(reason Reason) {
	k.closed[reason].Add(1)
	k.open.Add(-1)
}

func (k *tally) load() ProtocolStats {
	closed := make(map[Reason]uint64, reasonCount)
	s := ProtocolStats{Open: int(k.open.Load()), Accepted: k.accepted.Load(), Closed: closed, Received: k.received.Load(), Sent: k.sent.Load()}
	for reason := range reasonCount {
		closed[reason] = k.closed[reason].Load()
	}
	return s
}

// Stats returns the counts of the connections on each SelectSet.
func (s *host) Stats() (bySet []Stats) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, l := range s.loops {
		all := l.all.load()
		stats := Stats{
			Open: all.Open, Accepted: all.Accepted, Closed: all.Closed, Received: all.Received, Sent: all.Sent,
			Refused: l.refused.Load(), Pending: l.pending.Load(), Panics: l.panics.Load(),
		}
		for name, tallies := range s.names {
			part := tallies[i].load()
			stats.Received += part.Received
			stats.Sent += part.Sent
			part.Received += tallies[i].receivedEarlier.Load()
			part.Sent += tallies[i].sentEarlier.Load()
			stats.addProtocol(name, part)
		}
		bySet = append(bySet, stats)
	}
	return bySet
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
