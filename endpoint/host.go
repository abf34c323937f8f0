package endpoint

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/wharf/wharf/internal/budget"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/internal/transport"
)

// maxBound is how many local addresses of a wildcard listener are remembered.
const maxBound = 64

// host makes the connections of one engine.ConnSet, and has what they share.
type host struct {
	*engine.ConnSet

	// Fixed before the first connection.
	protocol *protocol
	preamble Preamble
	loops    []*loopState

	spareTurns, spareTimedTurns, spareOutboxes, spareTasks, spareWaiters, spareLines sync.Pool

	mu    sync.Mutex         // taken after any Conn's and any loopState's
	names map[string][]tally // for each SelectSet. None is ever forgotten, so no count falls.
}

// loopState is the part of a host that is on one SelectSet, so that loops share no counter.
type loopState struct {
	// Fixed.
	conns  *host
	engine *engine.Engine
	set    *engine.Set
	memory *budget.Share

	_     engine.CacheLine
	turns engine.Batch

	mu      sync.Mutex                // taken after any Conn's
	byBound map[socket.Addr]*settings // what the connections to each local address share
	byKind  map[kind]*settings        // what those share that have switched

	_ engine.CacheLine
	counters
	_ engine.CacheLine
}

// settings is what a connection was set up with. Accepted connections share theirs, unless
// one has something of its own. Settings are never changed, only replaced.
type settings struct {
	*protocol
	loop          *loopState
	counters      *tally // of the Name, on that loop
	label         string
	local, remote net.Addr // remote is nil if Conn.peer has it
	preamble      []byte
	serverName    string // the host that was dialed
	dialed        bool
	attached      bool // by a call that waits for Open, and reports its failure
}

// NewHost is how package reactor makes connections. Its arguments are internal, so no program can call it.
func NewHost(e *engine.Engine, conns *engine.ConnSet, executor engine.Executor) *host { //nolint:revive // The type stays out of the API.
	s := &host{ConnSet: conns, names: map[string][]tally{}}
	s.spareTurns.New = func() any { return new(turn) }
	s.spareTimedTurns.New = func() any { return new(timedTurn) }
	s.spareTasks.New = func() any { return new(tasks) }
	s.spareLines.New = func() any { return new(waiters) }
	s.spareWaiters.New = func() any { return &waiter{wake: make(chan struct{}, 1)} }
	s.spareOutboxes.New = func() any {
		box := new(outbox)
		box.queue.Pool = &e.Buffers
		box.replies.Init(&e.Buffers)
		return box
	}
	for i, set := range e.Sets {
		s.loops = append(s.loops, &loopState{
			conns: s, engine: e, set: set, memory: e.Memory.Share(i), turns: engine.Batch{Set: set, Executor: executor, Refused: turnRefused},
			byBound: map[socket.Addr]*settings{}, byKind: map[kind]*settings{},
		})
	}
	return s
}

// Configure checks and sets what accepted connections get. It precedes Accept.
func (s *host) Configure(p Protocol, preamble Preamble) (err error) {
	s.preamble = preamble
	s.protocol, err = resolve(p, false)
	return err
}

// Accept takes over an accepted connection, on the given SelectSet. It must not follow Seal.
func (s *host) Accept(set int, t transport.Transport, at engine.Addresses) {
	l := s.loops[set]
	c := newConn(l.settingsFor(at), t, at.Peer)
	expectPreamble := s.preamble != nil && s.preamble.Expect(c.RemoteAddr())

	c.mu.Lock()
	keep, refusal := c.admit(expectPreamble)
	if keep {
		l.attached(c, expectPreamble)
		c.start(expectPreamble)
		c.unlock()
	} else {
		// Here and now, or a burst would use up the descriptors that are held in reserve.
		c.transport.Close(false)
		c.discharge()
		l.all.closed[ReasonRefused].Add(1)
		c.mu.Unlock()
	}
	if refusal != nil {
		c.logRefusal(refusal)
	}
}

func (l *loopState) settingsFor(at engine.Addresses) *settings {
	if at.Remote != nil {
		return &settings{protocol: l.conns.protocol, loop: l, counters: l.countersFor(l.conns.protocol.Name), local: at.Local, remote: at.Remote}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	set := l.byBound[at.Bound]
	if set == nil {
		set = &settings{protocol: l.conns.protocol, loop: l, counters: l.countersFor(l.conns.protocol.Name), local: at.Local}
		if at.Bound != (socket.Addr{}) {
			set.local = net.TCPAddrFromAddrPort(at.Bound.AddrPort())
		} else if at.Peer == (socket.Addr{}) {
			set.remote = &net.UnixAddr{Net: "unix", Name: "@"} // as package net shows an unnamed peer
		}
		if len(l.byBound) < maxBound {
			l.byBound[at.Bound] = set
		}
	}
	return set
}

func newConn(set *settings, t transport.Transport, peer socket.Addr) *Conn {
	c := &Conn{peer: peer, born: uint32(set.loop.set.Now() / time.Second), transport: t}
	c.setup.Store(set)
	c.useProtocol(set)
	return c
}

// Attach takes over a connection that was dialed or handed in, and waits for any handshake and for Open.
func (s *host) Attach(ctx context.Context, set int, t transport.Transport, at engine.Addresses, p Protocol, dialed bool, serverName string) (*Conn, error) {
	var c *Conn
	err := s.UnlessSealed(func() error {
		resolved, err := resolve(p, dialed)
		if err != nil {
			return err
		}
		l := s.loops[set]
		c = newConn(&settings{
			protocol: resolved, loop: l, counters: l.countersFor(p.Name),
			local: at.Local, remote: at.Remote, serverName: serverName, dialed: dialed, attached: true,
		}, t, socket.Addr{})
		l.engine.Descriptors.Take()
		c.mu.Lock()
		defer c.unlock()
		l.attached(c, false)
		c.start(false)
		return nil
	})
	if err != nil {
		t.Close(false)
		return nil, err
	}
	if err := c.awaitOpen(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Conn) awaitOpen(ctx context.Context) error {
	c.mu.Lock()
	defer c.unlock()
	if !openIsDecided(c, nil) {
		c.wait(ctx, forCaller, c.newWaiter(openIsDecided))
	}
	_, secure := c.transport.TLSState()
	switch {
	case !openIsDecided(c, nil):
		c.abort(ReasonAborted, ctx.Err())
		return ctx.Err()
	case !c.state.Life.Has(state.Opened), c.transport.HasTLS() && !secure && c.cause() != nil:
		return c.failure()
	}
	return nil
}

func openIsDecided(c *Conn, _ *waiter) bool {
	s := &c.state
	if s.Closing() {
		return s.Life.Has(state.Opened) || c.turn == nil || c.reason() != ReasonOrderly
	}
	return s.Life.Phase() == state.Open && !s.Transport.Has(state.Handshaking)
}

// Each calls f for every connection that has not finished, under its lock.
func (s *host) Each(f func(engine.Member[ConnInfo])) {
	for _, l := range s.loops {
		for handler := range l.set.Handlers() {
			if found, ok := handler.(*onLoop); ok && (*Conn)(found).loop() == l {
				(*Conn)(found).visit(f)
			}
		}
	}
}

// asMember is a Conn as its server sees it.
type asMember struct{ conn *Conn }

func (c *Conn) visit(f func(engine.Member[ConnInfo])) {
	c.mu.Lock()
	defer c.unlock()
	if !c.admission.Has(inClosed) {
		f(asMember{c})
	}
}
