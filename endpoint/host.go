package endpoint

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/selector"
)

// maxSites is how many local addresses of a wildcard listener are remembered.
const maxSites = 64

// host keeps the connections of one Connector, or those that a Reactor has dialed.
// Its exported methods are how package reactor drives this one.
type host struct {
	// Fixed.
	engine   *engine.Engine
	dispatch engine.Dispatch
	protocol Protocol
	local    net.Addr
	wildcard bool
	preamble Preamble
	busy     []byte
	perIP    int
	lanes    []*lane
	done     chan struct{}

	turns              sync.Pool
	handshakes         handshakes
	admitted, refusing engine.Quota
	draining, holding  atomic.Bool
	aborted            atomic.Pointer[error]
	live               atomic.Int64 // connections not yet finished, and 1 until Drain

	mu      sync.Mutex // taken after any Conn's
	sources map[netip.Addr]int
	sealed  bool // by Drain
}

// lane is the part of a host on one SelectSet, so that sets share no counter.
type lane struct {
	host  *host
	set   *engine.Set
	batch []engine.Job // loop only
	// handedOver is when the last batch left. It stands for the start of each turn,
	// which is spared reading the clock.
	handedOver atomic.Int64

	mu    sync.Mutex // taken after any Conn's
	sites map[socket.Addr]*site
	stuck map[*Conn]struct{} // closed, and waiting for callbacks

	counters
}

// site is what the connections with one protocol and local address on a lane share.
type site struct {
	*lane
	*Protocol
	local        net.Addr
	unix, dialed bool
}

// NewHost is for package reactor. Programs have no use for it, and cannot call it.
func NewHost(e *engine.Engine, dispatch engine.Dispatch) *host { //nolint:revive // its methods are not public API
	h := &host{engine: e, dispatch: dispatch, done: make(chan struct{}), sources: map[netip.Addr]int{}}
	h.turns.New = func() any { return new(turn) }
	h.live.Store(1)
	for _, set := range e.Sets {
		h.lanes = append(h.lanes, &lane{host: h, set: set, sites: map[socket.Addr]*site{}, stuck: map[*Conn]struct{}{}})
	}
	return h
}

// Configure checks and sets what accepted connections get. It and Bind precede Accept.
func (h *host) Configure(p Protocol, preamble Preamble, limits engine.Limits) (err error) {
	h.preamble, h.busy, h.perIP = preamble, limits.BusyReply, limits.MaxConnsPerSource
	h.admitted.Limit, h.refusing.Limit = limits.MaxConns, maxRefusals
	h.protocol, err = p.withDefaults(false)
	return err
}

// Bind sets the listener's address.
func (h *host) Bind(local net.Addr) {
	tcp, ok := local.(*net.TCPAddr)
	h.local, h.wildcard = local, ok && tcp.IP.IsUnspecified()
}

// Accept takes over an accepted socket, on the given set. It must not follow Drain.
// It returns the first turn, if that is claimed and there is one to run.
func (h *host) Accept(set int, fd socket.FD, peer socket.Addr, how engine.Handover) engine.Job {
	l := h.lanes[set]
	c := l.siteOf(fd).newConn(fd, peer)
	if c.site.unix {
		if name := fd.PeerName(); name != "" {
			c.extra().remote = &net.UnixAddr{Net: "unix", Name: name}
		}
	}
	if h.preamble != nil && h.preamble.Expect(c.remoteAddr()) {
		c.flags |= needPreamble
	}
	if !h.admit(c) {
		// Here and now, or a burst would use up the descriptors that are held in reserve.
		fd.Close()
		h.discharge(c)
		l.closed[ReasonRefused].Add(1)
		return nil
	}
	h.live.Add(1)
	l.attached(c)
	switch {
	case how == engine.Claim && !c.flags.has(refused):
		c.signals.Store(scheduled | readable)
		l.handedOver.Store(int64(c.active))
		c.post()
		return (*onWorker)(c)
	case how == engine.Lend:
		l.set.Lend((*onLoop)(c)) // The loops outlive the acceptors.
	default:
		c.post()
	}
	return nil
}

// Attach takes over a dialed socket, and waits for any handshake and for Open.
func (h *host) Attach(ctx context.Context, set int, fd socket.FD, local, remote net.Addr, p Protocol) (*Conn, error) {
	p, err := p.withDefaults(true)
	if err != nil {
		fd.Close()
		return nil, err
	}
	_, unix := local.(*net.UnixAddr)
	c := (&site{lane: h.lanes[set], Protocol: &p, local: local, unix: unix, dialed: true}).newConn(fd, socket.Addr{})
	c.extra().remote = remote

	// Under the lock, so that a Drain either refuses the connection or finds it.
	h.mu.Lock()
	if h.sealed {
		h.mu.Unlock()
		fd.Close()
		return nil, net.ErrClosed
	}
	h.engine.Descriptors.Take()
	h.live.Add(1)
	c.site.attached(c)
	c.post()
	h.mu.Unlock()

	c.mu.Lock()
	defer c.mu.Unlock()
	for !c.flags.has(opened) {
		// An Open that closes the connection has not failed.
		if c.flags.has(closing) && (c.turn == nil || c.reason != ReasonOrderly) {
			return nil, c.failure()
		}
		if err := c.await(ctx); err != nil && !c.flags.has(opened) {
			c.abort(ReasonAborted, err)
			return nil, err
		}
	}
	return c, nil
}

func (l *lane) siteOf(fd socket.FD) *site {
	h := l.host
	var key socket.Addr
	if h.wildcard {
		key = fd.LocalAddr()
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.sites[key]
	if s == nil {
		s = &site{lane: l, Protocol: &h.protocol, local: h.local}
		if _, s.unix = h.local.(*net.UnixAddr); h.wildcard {
			s.local = net.TCPAddrFromAddrPort(key.AddrPort())
		}
		if len(l.sites) < maxSites {
			l.sites[key] = s
		}
	}
	return s
}

func (s *site) newConn(fd socket.FD, peer socket.Addr) *Conn {
	now := s.set.Now()
	c := &Conn{site: s, peer: peer, born: uint32(now / time.Second), fd: fd, handler: s.Handler, codec: s.Codec, active: now}
	if s.TLS != nil {
		c.secure(s.TLS)
	} else if s.Open == nil {
		c.flags = opened
	}
	return c
}

func (l *lane) attached(c *Conn) {
	l.set.Conns.Add(1)
	l.open.Add(1)
	if !c.flags.has(needPreamble) || l.host.perIP == 0 { // or it may yet be refused
		c.countAccepted()
	}
}

// released frees a connection's place under the limits, with its descriptor.
func (l *lane) released(c *Conn) {
	l.host.discharge(c)
	l.set.Conns.Add(-1)
	if c.signals.Load()&scheduled != 0 || !c.endsSilently() || c.working() || c.flags.has(atDisk) {
		c.flags |= listedStuck
		l.mu.Lock()
		l.stuck[c] = struct{}{}
		l.mu.Unlock()
	}
}

func (l *lane) retired(c *Conn) {
	if c.flags.has(listedStuck) {
		l.mu.Lock()
		delete(l.stuck, c)
		l.mu.Unlock()
	}
	c.countAccepted()
	l.closed[c.reason].Add(1)
	l.open.Add(-1)
}

func (h *host) leave() {
	if h.live.Add(-1) == 0 {
		close(h.done)
	}
}

// Announce makes [Conn.ShuttingDown] true, ahead of Drain.
func (h *host) Announce() { h.draining.Store(true) }

// Settle has every connection handle what has arrived, and keeps it open until Drain.
// It reports whether all have done so, and may be repeated.
func (h *host) Settle() bool {
	h.mu.Lock()
	h.holding.Store(!h.sealed)
	h.mu.Unlock()
	var busy atomic.Bool
	h.each(func(c *Conn) {
		h.sweep(c)
		if !c.flags.has(closing|prelude|warned) && (c.signals.Load()&scheduled != 0 || c.nextStep(false) != stepNone || c.working()) {
			busy.Store(true)
		}
	})
	return !busy.Load()
}

// Drain has every connection handle what has arrived, and close. The result is
// closed when the last one has finished.
func (h *host) Drain() <-chan struct{} {
	if h.seal() {
		h.each(h.sweep)
		h.leave()
	}
	return h.done
}

// Abort resets every connection, and returns how many had not finished. It waits
// for their descriptors to be closed, but for no callback.
func (h *host) Abort(cause error) int {
	open := h.Stats().Open // first, since from the next line on any sweep aborts
	h.aborted.CompareAndSwap(nil, &cause)
	first := h.seal()
	h.each(h.sweep)
	if first {
		h.leave()
	}
	return open
}

func (h *host) seal() (first bool) {
	h.Announce()
	h.mu.Lock()
	defer h.mu.Unlock()
	first, h.sealed = !h.sealed, true
	h.holding.Store(false)
	return first
}

// sweep applies Drain or Abort to one connection.
func (h *host) sweep(c *Conn) {
	if cause := h.aborted.Load(); cause != nil {
		c.abort(ReasonAborted, *cause)
	} else if !c.flags.has(draining | closing) {
		c.flags |= draining
		if c.timing(); !c.flags.has(sawEOF) {
			c.clock.arrived = c.fd.Available()
			// One more read finds a FIN, which makes a last line without a terminator whole.
			if c.clock.arrived > 0 || c.flags.has(peerDone) {
				c.signals.Or(readable)
			}
			if c.flags.has(peerDone) {
				c.clock.arrived++
			}
		}
		c.notify()
	}
}

// each calls f for every connection that has a descriptor, on its loop and under
// its lock, and waits for that.
func (h *host) each(f func(*Conn)) {
	var loops sync.WaitGroup
	for _, l := range h.lanes {
		loops.Add(1)
		visit := selector.ChangeFunc(func() {
			defer loops.Done()
			for handler := range l.set.Handlers() {
				if found, ok := handler.(*onLoop); ok && found.site.lane == l {
					c := (*Conn)(found)
					c.mu.Lock()
					f(c)
					c.reconcile()
				}
			}
		})
		if !l.set.Submit(visit) {
			loops.Done()
		}
	}
	loops.Wait()
}
