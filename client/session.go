package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"sync/atomic"

	"github.com/wharf/wharf/endpoint"
)

const (
	// headStart is how many requests of a burst leave without waiting for the rest. Otherwise the
	// client and the server take turns, and each is idle while the other works.
	headStart = 64
	// keptScratch is the largest buffer for AddID that is kept.
	keptScratch = 64 << 10
	// maxRefusal is the most messages with which a server is taken to turn a connection away.
	maxRefusal = 16
)

var errServerClosed = fmt.Errorf("the server closed the connection: %w", io.ErrUnexpectedEOF)

// A session is the handler of one connection, and the calls in flight on it. They never move to
// another session, so a reply cannot reach a call that was sent on another connection.
type session struct {
	// Fixed once the connection is open.
	link   *link
	cfg    *Config
	conn   *endpoint.Conn
	alive  context.Context // the connection's
	closed chan struct{}   // by OnClose
	noWait context.Context // has ended

	guard   guard
	arrived atomic.Uint32 // written by the codec, and read by the watchdog

	// Under the link's lock.
	calls    inFlight
	sent     uint
	scratch  []byte
	guarded  bool
	loggedIn bool
	replies  int   // since the login
	opening  int   // how many calls were in flight when the first of those came
	draining bool  // it closes after the last reply
	cause    error // why it ends; fixed once closed is

	// Under that lock too, for the watchdog.
	now     int   // counts the ticks that count against the server
	heard   int   // the tick of the last reply, or since which one is awaited
	pending int64 // the output at the last tick
}

func newSession(l *link) *session {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return &session{noWait: ended, link: l, cfg: l.cfg, closed: make(chan struct{}), calls: newInFlight(l.cfg)}
}

func (s *session) protocol() endpoint.Protocol {
	p := s.cfg.Protocol
	// hasRoom bounds the output. The Conn's own limit would make a write wait under the link's lock.
	p.OutputLimit = math.MaxInt
	p.Open = func(c *endpoint.Conn) (endpoint.Handler, error) {
		s.conn, s.alive = c, c.Context()
		s.link.conn.Store(c)
		if open := s.cfg.Protocol.Open; open != nil {
			if h, err := open(c); err != nil || h != nil {
				return nil, cmp.Or(err, errors.New("client: Config.Protocol.Open returned a Handler: use OnPush"))
			}
		}
		s.wrapCodec()
		return s, nil
	}
	return p
}

// takeOver follows Open. One that switches protocols, as ByALPN's does, leaves no handler, and may
// bring a codec and middleware.
func (s *session) takeOver() error {
	s.wrapCodec()
	s.link.mu.Lock()
	s.link.latest = s
	s.guarded = s.conn.Core().Enclose(s.intercept)
	s.link.unlock()
	return s.conn.SetHandler(s)
}

func (s *session) logIn() error {
	if s.cfg.Login == nil {
		return nil
	}
	return s.cfg.Login(func(request []byte) ([]byte, error) {
		if s.conn.Core().InCallback() {
			return nil, notSent(errOwnCallback)
		}
		s.wrapCodec()
		w := newWaiter()
		if err := s.sendLogin(request, w.done); err != nil {
			return nil, err
		}
		if !w.wait(s.closed) {
			return nil, lost(s.cause)
		}
		return w.take()
	})
}

func (s *session) sendLogin(request []byte, done func([]byte, error)) error {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	if !s.hasRoom() {
		return errFull
	}
	return s.send(request, done, true)
}

// takeCalls opens the session to everybody, unless it has ended already. During a shutdown that is
// for the calls that were waiting.
func (s *session) takeCalls() error {
	s.wrapCodec()
	l := s.link
	l.mu.Lock()
	defer l.unlock()
	if l.refusal != nil && !s.draining {
		return l.refusal
	}
	if err := cmp.Or(s.cause, context.Cause(s.alive)); err != nil {
		return err
	}
	s.loggedIn = true
	s.replies = 0
	l.downFor = nil
	l.current.Store(s)
	return nil
}

// holdsCalls, hasRoom, send and takeNoCalls need the lock.

func (s *session) holdsCalls() bool { return s.cfg.Coalesce && s.calls.places > 0 }

func (s *session) hasRoom() bool { return s.cfg.fits(s.calls.places, s.calls.bytes) }

func (s *session) send(request []byte, done func([]byte, error), own bool) error {
	if s.cfg.AddID != nil {
		if request = s.cfg.AddID(s.scratch[:0], s.calls.nextID(), request); cap(request) <= keptScratch {
			s.scratch = request
		}
	}
	left, err := s.write(request)
	switch {
	case err == nil:
		s.record(call{done: done, size: len(request), own: own})
		return nil
	case left: // It keeps its place, for the reply that nobody is to get.
		s.record(call{done: func([]byte, error) {}, size: len(request), own: true})
		return err
	case errors.Is(err, net.ErrClosed) && (!s.guarded || s.alive.Err() != nil): // A Middleware's error may be about another connection.
		s.takeNoCalls()
		return lost(err) // It may have failed after the first bytes.
	}
	return notSent(err)
}

func (s *session) write(request []byte) (left bool, err error) {
	if s.guarded {
		return s.sendGuarded(request)
	}
	err = s.conn.TrySend(request)
	return err == nil, err
}

func (s *session) sendGuarded(request []byte) (left bool, err error) {
	s.link.guardedSends.Add(1)
	returned := false
	defer func() {
		s.link.guardedSends.Add(1)
		if !returned { // The request may have left, and no call would take its reply.
			s.endLocked(endpoint.ReasonPanic, errSendPanicked)
		}
	}()
	left, err = s.guard.send(s.conn, request)
	returned = true
	return left, err
}

func (s *session) record(c call) {
	if s.calls.awaited == 0 {
		s.heard = s.now
		s.link.watch()
	}
	c.sent = s.now
	s.calls.add(c)
	s.sent++
	if s.sent%headStart == 0 && !s.cfg.Coalesce {
		_ = s.conn.Flush(s.noWait) // It only starts the sending, and OnClose tells of a failure.
	}
}

func (s *session) takeNoCalls() { s.link.current.CompareAndSwap(s, nil) }

func lost(cause error) error {
	return fmt.Errorf("client: the connection ended before the reply: %w", cause)
}

func (s *session) OnMessage(_ *endpoint.Conn, msg []byte) error {
	if !s.guard.admit() {
		s.end(endpoint.ReasonHandler, errReplyRepeated)
		return nil
	}
	if s.cfg.OnPush != nil && s.isPush(msg) {
		return nil
	}
	id, reply, ok := uint32(0), msg, true
	if s.cfg.CutID != nil {
		id, reply, ok = s.cfg.CutID(msg)
	}
	if !ok || !s.answer(id, reply) {
		s.end(endpoint.ReasonBadInput, fmt.Errorf("the server sent a message that answers no call: %.64q", msg))
	}
	return nil
}

func (s *session) isPush(msg []byte) bool {
	s.link.callbacks.Add(1)
	defer s.link.callbacks.Add(-1)
	return s.cfg.OnPush(msg)
}

// answer finishes the call that a reply is for, and reports whether there is one.
func (s *session) answer(id uint32, reply []byte) bool {
	l := s.link
	l.mu.Lock()
	if s.replies == 0 {
		s.opening = s.calls.places
	}
	c, found := s.calls.take(id)
	if found {
		s.replies++
	}
	s.heard = s.now
	next := found && l.waiting.Len() > 0 && !s.holdsCalls()
	draining := s.draining
	l.unlock()

	if next { // First, so that the server works on them meanwhile.
		defer l.finishAsCallback(l.sendWaiting())
	}
	if c.own {
		c.done(reply, nil)
	} else if c.done != nil {
		l.deliver(c.done, reply)
	}
	if draining {
		s.closeIfDrained()
	}
	return found
}

func (l *link) deliver(done func([]byte, error), reply []byte) {
	l.callbacks.Add(1)
	defer l.callbacks.Add(-1)
	done(reply, nil)
}

// end closes the connection. If replies are awaited it does not linger, so that their calls fail at once.
func (s *session) end(reason endpoint.Reason, cause error) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.endLocked(reason, cause)
}

func (s *session) endLocked(reason endpoint.Reason, cause error) {
	s.takeNoCalls()
	if s.cause != nil {
		return
	}
	s.cause = cause
	if reason == endpoint.ReasonOrderly {
		_ = s.conn.Close()
	} else {
		s.conn.CloseWithCause(reason, cause)
	}
	if s.calls.places > 0 {
		s.conn.Abort(cause)
	}
}

func (s *session) OnEOF(*endpoint.Conn) error {
	s.end(endpoint.ReasonOrderly, errServerClosed)
	return nil
}

func (s *session) OnError(_ *endpoint.Conn, err error) { s.end(endpoint.ReasonBadInput, err) }

// OnShutdown comes after the accepted connections have finished, since they may need the Client.
// No more calls are taken, but those that wait for a place or for the login are still sent.
func (s *session) OnShutdown(*endpoint.Conn) error {
	l := s.link
	l.mu.Lock()
	l.refusal = cmp.Or(l.refusal, errShutdown)
	s.draining = true
	l.mu.Unlock()
	l.finishAsCallback(l.sendWaiting())
	s.closeIfDrained()
	return nil
}

// closeIfDrained ends a shutdown's wait. A login is finished only for calls that wait for it.
func (s *session) closeIfDrained() {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	waiting := s.link.waiting.Len() > 0 && (!s.loggedIn || s.hasRoom())
	if s.draining && s.calls.awaited == 0 && !waiting {
		s.endLocked(endpoint.ReasonOrderly, errShutdown)
	}
}

func (s *session) OnClose(_ *endpoint.Conn, cause error) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.takeNoCalls()
	s.cause = cmp.Or(s.cause, cause, net.ErrClosed)
	close(s.closed)
}

// failCalls follows OnClose. It reports whether the server had served calls. One that is full may
// send an error before it closes, which passes for the replies to the first calls.
func (s *session) failCalls() (served bool) {
	s.link.mu.Lock()
	failed := s.calls.failAll(lost(s.cause))
	served = s.replies > min(s.opening, maxRefusal)
	s.link.unlock()
	finish(failed)
	return served
}
