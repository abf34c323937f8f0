package endpoint

import (
	"maps"
	"net"
	"slices"
	"sync"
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

// SetStats returns the counts of the host's connections on one SelectSet.
func (h *host) SetStats(set int) Stats {
	l := h.lanes[set]
	s := Stats{
		Open: int(l.open.Load()), Accepted: l.accepted.Load(), Refused: l.refused.Load(), Closed: make(map[Reason]uint64, reasonCount),
		Received: l.received.Load(), Sent: l.sent.Load(), Pending: l.pending.Load(), Panics: l.panics.Load(),
	}
	for reason := range reasonCount {
		s.Closed[reason] = l.closed[reason].Load()
	}
	return s
}

// Stats returns the counts of all the host's connections.
func (h *host) Stats() (s Stats) {
	for set := range h.lanes {
		s.Add(h.SetStats(set))
	}
	return s
}

// ConnInfo is one connection at one moment.
type ConnInfo struct {
	Remote, Local net.Addr
	// State says in a few words what the connection is doing or waiting for.
	State    string
	Age      time.Duration // to the second
	Pending  int64         // bytes of output
	Handling time.Duration // how long its callbacks have run, which may include their wait for a worker; 0 if none runs
}

// Conns describes every connection that has not finished.
func (h *host) Conns() []ConnInfo {
	var (
		mu    sync.Mutex
		found = map[*Conn]ConnInfo{}
	)
	describe := func(c *Conn) {
		mu.Lock()
		defer mu.Unlock()
		found[c] = c.info()
	}
	h.each(describe)
	for _, l := range h.lanes {
		l.mu.Lock()
		stuck := slices.Collect(maps.Keys(l.stuck))
		l.mu.Unlock()
		for _, c := range stuck {
			c.mu.Lock()
			describe(c)
			c.mu.Unlock()
		}
	}
	return slices.Collect(maps.Values(found))
}

func (c *Conn) info() ConnInfo {
	now := c.now()
	info := ConnInfo{
		Remote: c.remoteAddr(), Local: c.localAddr(), State: c.state(), Pending: c.pending(),
		Age: now.Truncate(time.Second) - time.Duration(c.born)*time.Second,
	}
	if c.turn != nil {
		info.Handling = now - c.turn.began
	}
	return info
}

func (c *Conn) state() string {
	switch f, signals := c.flags, c.signals.Load(); {
	case f.has(dead):
		return "closed, waiting for callbacks"
	case f.has(needPreamble):
		return "reading the preamble"
	case f.has(needHandshake):
		return "TLS handshake"
	case f.has(closing) && f.has(finSent):
		return "closing, waiting for the peer"
	case f.has(closing):
		return "closing, flushing"
	case signals&wantRead != 0:
		return "in Read, waiting for the peer"
	case c.turn != nil:
		return "in a callback"
	case signals&scheduled != 0:
		return "waiting for a worker"
	case signals&wantWrite != 0:
		return "waiting for the peer to read"
	case c.paused():
		return "paused"
	case c.working():
		return "waiting for work started with Go"
	case f.has(sawEOF):
		return "peer finished"
	case c.insideFrame():
		return "inside a frame"
	}
	return "idle"
}
