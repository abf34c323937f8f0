package endpoint

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/budget"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/fault"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/internal/transport"
)

// maxBound is how many local addresses of a wildcard listener are remembered.
const maxBound = 64

func init() {
	engine.NewConnSet = func(e *engine.Engine, executor engine.Executor) any { return newConnSet(e, executor) }
}

// connSet is the connections of one Connector, or those that a Reactor has dialed or adopted.
// Its exported methods are how package reactor drives this one.
type connSet struct {
	// Fixed before the first connection.
	protocol *protocol
	local    net.Addr
	preamble Preamble
	limits   engine.Admission
	loops    []*loopState

	spareTurns, spareTimedTurns, spareOutboxes, spareTasks, spareWaiters, spareLines sync.Pool

	admitted, refusing engine.Quota
	names              names

	draining     atomic.Bool
	drainStarted chan struct{}
	busy         atomic.Int64 // connections that hold the idle ones open in a shutdown
	live         atomic.Int64 // connections that have not finished, and 1 until the set is sealed
	lost         atomic.Int64 // see Lost
	done         chan struct{}

	mu      fault.SharedMutex // taken after any Conn's
	sources map[netip.Addr]int

	gate   sync.RWMutex // taken before any Conn's lock
	sealed bool         // no more connections may join
}

// loopState is the part of a connSet that is on one SelectSet, so that loops share no counter.
type loopState struct {
	// Fixed.
	conns  *connSet
	engine *engine.Engine
	set    *engine.Set
	memory *budget.Share

	_     engine.CacheLine
	turns engine.Batch

	mu      sync.Mutex                // taken after any Conn's
	byBound map[socket.Addr]*settings // what the connections to each local address share

	_ engine.CacheLine
	counters
	_ engine.CacheLine
}

// settings is what a connection was set up with. Accepted connections share theirs, unless
// one has something of its own. Settings are never changed, only replaced.
type settings struct {
	*protocol
	loop          *loopState
	counters      *nameCounters // of the Name, on that loop
	label         string
	local, remote net.Addr // remote is nil if Conn.peer has it
	preamble      []byte
	serverName    string // the host that was dialed
	dialed        bool
	attached      bool // by a call that waits for Open, and reports its failure
}

func newConnSet(e *engine.Engine, executor engine.Executor) *connSet {
	s := &connSet{done: make(chan struct{}), drainStarted: make(chan struct{}), sources: map[netip.Addr]int{}}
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
	s.live.Store(1)
	for i, set := range e.Sets {
		s.loops = append(s.loops, &loopState{
			conns: s, engine: e, set: set, memory: e.Memory.Share(i), turns: engine.Batch{Set: set, Executor: executor, Refused: turnRefused},
			byBound: map[socket.Addr]*settings{},
		})
	}
	return s
}

// Configure checks and sets what accepted connections get. It and Bind precede Accept.
func (s *connSet) Configure(p Protocol, preamble Preamble, limits engine.Admission) (err error) {
	s.preamble, s.limits = preamble, limits
	s.admitted.Limit, s.refusing.Limit = limits.MaxConns, maxRefusals
	s.protocol, err = resolve(p, false)
	return err
}

// Bind sets the listener's address.
func (s *connSet) Bind(local net.Addr) { s.local = local }

// Accept takes over an accepted connection, on the given SelectSet. It must not follow Drain.
func (s *connSet) Accept(set int, t transport.Transport, at engine.Addresses) {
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
		l.closed[ReasonRefused].Add(1)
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
		set = &settings{protocol: l.conns.protocol, loop: l, counters: l.countersFor(l.conns.protocol.Name), local: l.conns.local}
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
func (s *connSet) Attach(ctx context.Context, set int, t transport.Transport, at engine.Addresses, p Protocol, dialed bool, host string) (*Conn, error) {
	resolved, err := resolve(p, dialed)
	l := s.loops[set]

	// Under the gate, so that a Drain either refuses the connection or finds it.
	s.gate.RLock()
	if err == nil && s.sealed {
		err = net.ErrClosed
	}
	if err != nil {
		s.gate.RUnlock()
		t.Close(false)
		return nil, err
	}
	c := newConn(&settings{
		protocol: resolved, loop: l, counters: l.countersFor(p.Name),
		local: at.Local, remote: at.Remote, serverName: host, dialed: dialed, attached: true,
	}, t, socket.Addr{})
	l.engine.Descriptors.Take()
	c.mu.Lock()
	l.attached(c, false)
	c.start(false)
	c.unlock()
	s.gate.RUnlock()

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

func (s *connSet) leave() {
	if s.live.Add(-1) == 0 {
		close(s.done)
	}
}

// Announce makes [Conn.ShuttingDown] true, ahead of Drain.
func (s *connSet) Announce() {
	if !s.draining.Swap(true) {
		close(s.drainStarted)
	}
}

// seal refuses new connections, and then calls f for each one that there is.
func (s *connSet) seal(f func(*Conn)) {
	s.Announce()
	s.gate.Lock()
	first := !s.sealed
	s.sealed = true
	s.gate.Unlock()
	s.each(f)
	if first {
		s.leave()
	}
}

// Watch makes Busy true until the work that has begun is done.
func (s *connSet) Watch() { s.each((*Conn).watch) }

// Drain has every connection deliver what has begun to arrive. They stay open until Release.
func (s *connSet) Drain() { s.seal((*Conn).beginDrain) }

// Busy reports whether any connection has work that a shutdown waits for.
func (s *connSet) Busy() bool { return s.busy.Load() > 0 }

// Release lets the connections close, or calls their OnShutdown.
func (s *connSet) Release() { s.each((*Conn).letGo) }

// Done is closed when the set has been drained or aborted, and its last connection has finished.
func (s *connSet) Done() <-chan struct{} { return s.done }

// Lost returns how many connections have ever lost output to a timeout or to MaxBuffered.
func (s *connSet) Lost() int { return int(s.lost.Load()) }

// Abort resets every connection, and returns how many that cut off. It waits for their
// descriptors to be closed, but for no callback.
func (s *connSet) Abort(cause error) (cut int) {
	s.seal(func(c *Conn) {
		if c.abortOutOfTime(cause) {
			cut++
		}
		c.closeTransport()
	})
	return cut
}

// Close resets the open connections. Those that were closing go on delivering, unless time is up.
// It returns how many do, and how many have lost output in this call.
func (s *connSet) Close(cause error, timeIsUp bool) (delivering, lost int) {
	var stillDelivering, losers atomic.Int64
	s.seal(func(c *Conn) {
		switch delivers, loses := c.abortForClose(cause, timeIsUp); {
		case delivers:
			stillDelivering.Add(1)
		case loses:
			losers.Add(1)
		}
	})
	return int(stillDelivering.Load()), int(losers.Load())
}

func collect[T any](s *connSet, describe func(*Conn) (T, bool)) (found []T) {
	s.each(func(c *Conn) {
		if value, ok := describe(c); ok {
			found = append(found, value)
		}
	})
	return found
}

// each calls f for every connection that has not finished, under its lock.
func (s *connSet) each(f func(*Conn)) {
	for _, l := range s.loops {
		for handler := range l.set.Handlers() {
			if found, ok := handler.(*onLoop); ok && (*Conn)(found).loop() == l {
				(*Conn)(found).visit(f)
			}
		}
	}
}

func (c *Conn) visit(f func(*Conn)) {
	c.mu.Lock()
	defer c.unlock()
	if !c.admission.Has(inClosed) {
		f(c)
	}
}
