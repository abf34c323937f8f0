package client

import (
	"bytes"
	"cmp"
	"log/slog"
	"math"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/wharf/wharf/endpoint"
)

// A link is one of a Client's connections, through all the times that it is dialed. Its line holds what
// waits for a connection, a place or room in the output. The calls in flight belong to its session.
type link struct {
	// Fixed.
	cfg   *settings
	peer  *Peer         // its Client, as the handlers see it
	ended chan struct{} // closed when every call has its outcome, and there will be no more

	session atomic.Pointer[session] // the latest, which may have ended
	load    atomic.Int64            // the calls waiting and in flight, if there are other links

	// These tell whether a caller would wait for itself.
	dialer       atomic.Uint64 // the goroutine that dials
	callbacks    atomic.Int32  // how many calls of the user's code are running that may hold up the link
	guardedSends atomic.Uint32 // counts their beginnings and ends, so it is odd during one

	// mu guards the sessions too. Every message is written under it, so that they leave in the order in
	// which they are recorded.
	mu       sync.Mutex
	line     [classes]queue // but for the answers: see lineOf
	waiting  int            // how many calls are in the line
	failed   []*call        // their done functions are to be called once mu is released
	now      int            // counts the watchdog's ticks
	watching bool
	dialed   func() // set while calls wait for a dial, so that a shutdown does too
	downFor  error  // why there is no connection, after the first attempt
	refusal  error  // why no more calls are taken, once that is so
}

// isUp reports whether a connection takes calls. One that has just been lost takes none, although its
// OnClose is still to come.
func (l *link) isUp() bool {
	s := l.session.Load()
	return s != nil && s.open.Load() && s.alive.Err() == nil
}

// unlock follows every change, and is the one place that acts on what follows from it.
func (l *link) unlock() {
	s := l.session.Load()
	if s != nil && l.cfg.peer != nil {
		s.settleIncoming()
	}
	if s != nil && s.draining {
		s.settleDrain()
	}
	if s != nil && l.cfg.Conns > 1 {
		l.load.Store(int64(l.waiting + s.calls.load().calls))
	}
	switch awaitDial := l.waiting > 0 && l.cfg.dial != nil && (s == nil || s.alive.Err() != nil); {
	case awaitDial && l.dialed == nil:
		l.dialed = l.cfg.reactor.ExpectDial()
	case !awaitDial && l.dialed != nil:
		l.dialed()
		l.dialed = nil
	}
	failed := l.failed
	l.failed = nil
	l.mu.Unlock()
	for _, c := range failed {
		l.tellFailure(c)
	}
}

func (l *link) tellFailure(c *call) {
	// There may be no connection to blame, and the other calls still need their outcome.
	defer func() {
		if value := recover(); value != nil {
			slog.Error("wharf: panic in the done function of a failed call", "panic", value, "stack", string(debug.Stack()))
		}
	}()
	l.asCallback(func() { c.done(nil, c.err) })
}

// finish gives a call an outcome that is not a reply. It needs the lock.
func (l *link) finish(c *call, err error) {
	if c.done == nil {
		c.wake(nil, err)
		return
	}
	c.err = err
	l.failed = append(l.failed, c)
}

// submit sends a call, or puts it in the line. It reports whether its outcome is still to come.
func (l *link) submit(c *call) (pending bool, err error) {
	if l.callerHoldsLock() {
		return false, notSent(errOwnSend)
	}
	l.mu.Lock()
	defer l.unlock()
	s := l.session.Load()
	if c.class == answer {
		s = c.handler.session
		defer s.settleIncoming() // It may not be the latest.
		c.leave()                // Its place is free no later than it is sent, which lets the other end send the next.
	}
	line := l.lineOf(c.class, s)
	switch taken := s.takes(c); {
	case l.refusal != nil && c.class > login && (!taken || c.handler == nil): // A shutdown lets the handlers finish.
		return false, notSent(l.refusal)
	case !taken && c.handler != nil && l.isUp(): // The peer's shutdown may be waiting for this handler.
		return false, errPeerStops
	case taken && line.calls == 0 && (c.class == login || !s.holdsCalls()) && s.hasRoom(c):
		err = s.send(c)
		if c.class == answer && err == nil {
			s.spare.push(c)
		}
		return err == nil && c.kind == KindCall, err
	case c.done == nil: // Its caller holds the body meanwhile, so that needs neither a copy nor a limit.
	case line.calls >= l.cfg.MaxCalls || line.bytes >= l.cfg.Protocol.OutputLimit:
		return false, errFull
	default:
		c.body = bytes.Clone(c.body)
	}
	c.since = l.now
	line.push(c)
	l.waiting++
	l.watch()
	return true, nil
}

// do submits a call, and waits for its outcome.
func (l *link) do(c *call) ([]byte, error) {
	if pending, err := l.submit(c); !pending {
		return nil, err
	}
	return l.await(c)
}

func (l *link) await(c *call) ([]byte, error) {
	select {
	case <-c.ready:
		return l.cfg.recycle(c)
	case <-c.ctx.Done():
		return l.withdraw(c, c.ctx.Err())
	}
}

// withdraw is for a caller that waits no longer. It returns why, unless the call has had its outcome.
func (l *link) withdraw(c *call, why error) ([]byte, error) {
	l.mu.Lock()
	defer l.unlock()
	switch {
	case len(c.ready) > 0:
		<-c.ready
		return l.cfg.recycle(c)
	case c.class == answer || c.in == &l.line[c.class]:
		l.leaveLine(c)
		return nil, notSent(why)
	case c.in != nil:
		l.session.Load().tell(KindCancel, c.id)
	}
	return nil, why
}

// lineOf returns where a class waits for s. Only answers never move on to a later connection. An earlier
// one stays open for them if its other end has only finished sending.
func (l *link) lineOf(class class, s *session) *queue {
	if class == answer {
		return &s.answers
	}
	return &l.line[class]
}

func (l *link) leaveLine(c *call) {
	c.leave()
	l.waiting--
}

// sendWaiting sends as much of the line as can go. It needs the lock.
func (l *link) sendWaiting(s *session) {
	for class := range classes {
		line := l.lineOf(class, s)
		for c := line.first; c != nil && s.takes(c) && s.hasRoom(c); c = line.first {
			l.leaveLine(c)
			if err := s.send(c); err != nil || c.kind != KindCall {
				l.finish(c, err)
			}
		}
	}
}

// failLine fails what entered the line before a tick. It needs the lock.
func (l *link) failLine(before int, why error) {
	for class := login; class < classes; class++ {
		line := &l.line[class]
		for c := line.first; c != nil && c.since < before; c = line.first {
			l.leaveLine(c)
			l.finish(c, notSent(why))
		}
	}
}

// noteDown follows a connection or an attempt. If that was the last, the link takes no more calls.
func (l *link) noteDown(cause error, last bool) (again bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.downFor = cause
	if last {
		l.refusal = cmp.Or(l.refusal, cause)
	}
	return l.refusal == nil
}

// failWaiting gives the waiting calls the link's refusal, or else the cause.
func (l *link) failWaiting(cause error) {
	l.mu.Lock()
	defer l.unlock()
	l.failLine(math.MaxInt, cmp.Or(l.refusal, cause))
}

// close ends the link and its connection. It takes no more calls, and is not dialed again.
func (l *link) close() (hasCalls bool) {
	l.mu.Lock()
	defer l.unlock()
	l.refusal = cmp.Or(l.refusal, errClosed)
	s := l.session.Load()
	if s != nil {
		for c := s.calls.awaited.first; c != nil; c = c.next {
			s.tell(KindCancel, c.id) // To a peer, the close looks like no more than the end of our sending.
		}
		s.end(endpoint.ReasonOrderly, errClosed)
	}
	return l.waiting > 0 || s != nil && s.calls.awaited.calls > 0
}
