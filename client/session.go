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
	"github.com/wharf/wharf/endpoint/kit"
)

const (
	// headStart is how many requests of a burst leave without waiting for the rest. Otherwise the
	// client and the server take turns, and each is idle while the other works. Peers both have work.
	headStart = 64
	// A smallMessage is put together in the session's own buffer, and written under the link's lock.
	smallMessage = 4 << 10
	// maxRefusal is the most messages with which a server is taken to turn a connection away.
	maxRefusal = 16
)

var errServerClosed = fmt.Errorf("the server closed the connection: %w", io.ErrUnexpectedEOF)

// A session is the handler of one connection, and the calls in flight on it. They never move to
// another session, so a reply cannot reach a call that was sent on another connection.
type session struct {
	// Fixed.
	link    *link
	cfg     *settings
	conn    *endpoint.Conn
	duplex  *duplex         // nil unless the other end may call too
	alive   context.Context // the connection's
	over    context.Context // ends when no more replies can come
	setOver context.CancelCauseFunc

	guard   guard
	arrived atomic.Uint32 // written by the codec, and read by the watchdog

	// Under the link's lock.
	calls    table
	sent     uint
	scratch  []byte
	guarded  bool // the connection has Middleware
	loggedIn bool
	replies  int   // since the login
	opening  int   // how many calls were in flight when the first of those came
	draining bool  // it closes when its work is done
	cause    error // why it ends

	// Under that lock too, for the watchdog.
	now     int   // counts the ticks that count against the server
	heard   int   // the tick of the last reply, or since which one is awaited
	pending int64 // the output at the last tick
}

func (set *settings) protocol(open func(*endpoint.Conn) (endpoint.Handler, error)) endpoint.Protocol {
	p := set.Protocol
	// The limits on calls bound the output. The Conn's own limit would make a write wait under the link's lock.
	p.OutputLimit = math.MaxInt
	if set.peer != nil {
		p.GoLimit = noLimit
	}
	p.Open = open
	return p
}

func newSession(l *link, c *endpoint.Conn) *session {
	s := &session{link: l, cfg: l.cfg, conn: c, alive: c.Context()}
	until := context.Background()
	if l.cfg.peer != nil {
		s.duplex = newDuplex(s)
		until = s.alive // OnClose waits for the handlers, which may be waiting for replies.
	}
	s.over, s.setOver = context.WithCancelCause(until)
	l.conn.Store(c)
	return s
}

func (s *session) handler() endpoint.Handler {
	if s.duplex != nil {
		return s.duplex
	}
	return s
}

func (s *session) open() (endpoint.Handler, error) {
	if open := s.cfg.Protocol.Open; open != nil {
		if h, err := open(s.conn); err != nil || h != nil {
			return nil, cmp.Or(err, errors.New("client: Protocol.Open returned a Handler: use OnPush or OnNotice"))
		}
	}
	s.wrapCodec()
	return s.handler(), nil
}

// takeOver follows Open. One that switches protocols, as ByALPN's does, leaves no handler, and may
// bring a codec and middleware.
func (s *session) takeOver() error {
	s.wrapCodec()
	s.link.mu.Lock()
	defer s.link.unlock()
	s.link.latest = s
	s.guarded = kit.Enclose(s.conn, s.intercept)
	s.duplex.begin()
	return s.conn.SetHandler(s.handler())
}

func (s *session) logIn() error {
	if s.cfg.Login == nil {
		return nil
	}
	return s.cfg.Login(func(request []byte) ([]byte, error) {
		if kit.InCallback(s.conn) {
			return nil, notSent(errOwnCallback)
		}
		s.wrapCodec()
		c := s.cfg.newCall(outer, request, nil)
		if err := s.sendLogin(c); err != nil {
			return nil, err
		}
		if !c.wait(s.over) {
			_, cause := s.failCalls()
			return nil, lost(cause)
		}
		return s.cfg.recycle(c)
	})
}

func (s *session) sendLogin(c *call) error {
	s.link.mu.Lock()
	defer s.link.unlock()
	if !s.hasRoom(outer) {
		return errFull
	}
	return s.send(c)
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
	if err := cmp.Or(s.cause, context.Cause(s.alive), context.Cause(s.over)); err != nil {
		return err
	}
	s.loggedIn = true
	s.replies = 0
	l.downFor = nil
	l.current.Store(s)
	s.duplex.callOnUp()
	return nil
}

// From holdsCalls to settle, these need the lock.

func (s *session) holdsCalls() bool { return s.cfg.Coalesce && s.calls.calls > 0 }

func (s *session) hasRoom(class class) bool {
	return class == notice || s.cfg.fits(s.calls.load, class)
}

func (s *session) send(c *call) error {
	request := c.request
	c.id = s.calls.nextID(s.cfg.MaxCalls)
	switch {
	case s.cfg.AddID == nil:
	case len(request) <= smallMessage:
		s.scratch = s.cfg.AddID(s.scratch[:0], c.id, request)
		request = s.scratch
	default:
		buffer := s.cfg.buffer()
		request = s.cfg.AddID(*buffer, c.id, request)
		defer s.cfg.keep(buffer, request)
	}
	left, err := s.write(request)
	switch {
	case err == nil:
		s.record(c, len(request))
		return nil
	case left: // It keeps its place, for the reply that nobody is to get.
		s.record(&call{id: c.id, done: func([]byte, error) {}}, len(request))
		return err
	case errors.Is(err, net.ErrClosed) && (!s.guarded || s.alive.Err() != nil): // A Middleware's error may be about another connection.
		s.takeNoCalls()
		return lost(err) // It may have failed after the first bytes.
	}
	return notSent(err)
}

// willRetry reports whether a call that send has refused is to wait for OnWritable, as while memory
// is short. A Middleware would see it twice.
func (s *session) willRetry(err error) bool { return !s.guarded && errors.Is(err, endpoint.ErrFull) }

func (s *session) write(msg []byte) (left bool, err error) {
	if s.guarded {
		return s.sendGuarded(msg)
	}
	err = s.conn.TrySend(msg)
	return err == nil, err
}

func (s *session) sendGuarded(msg []byte) (left bool, err error) {
	s.link.guardedSends.Add(1)
	returned := false
	defer func() {
		s.link.guardedSends.Add(1)
		if !returned { // The request may have left, and no call would take its reply.
			s.endLocked(endpoint.ReasonPanic, errSendPanicked)
		}
	}()
	if s.duplex == nil {
		left, err = s.guard.send(s.conn, msg)
	} else {
		err = s.conn.TrySend(msg)
	}
	returned = true
	return left, err
}

func (s *session) record(c *call, size int) {
	if s.calls.awaited == 0 {
		s.heard = s.now
		s.link.watch()
	}
	c.sentOn = s
	c.since = s.now
	s.calls.put(c, size)
	if s.cfg.AddID == nil {
		s.calls.inOrder.Push(c.id)
	}
	s.sent++
	if s.sent%headStart == 0 && !s.cfg.Coalesce && s.duplex == nil {
		_ = s.conn.Flush(s.cfg.ended) // It only starts the sending, and OnClose tells of a failure.
	}
}

func (s *session) takeNoCalls() { s.link.current.CompareAndSwap(s, nil) }

// settle ends a drain once its work is done. A login is finished only for calls that wait for it.
func (s *session) settle() {
	if s.duplex != nil && !s.duplex.settle() || !s.draining || s.calls.awaited > 0 {
		return
	}
	if s.link.waiting.calls == 0 || s.loggedIn && (!s.hasRoom(outer) || !s.duplex.takes(outer)) {
		s.endLocked(endpoint.ReasonOrderly, errShutdown)
	}
}

func lost(cause error) error {
	return fmt.Errorf("client: the connection ended before the reply: %w", cause)
}

func (s *session) OnMessage(_ *endpoint.Conn, msg []byte) error {
	if !s.guard.admit() {
		s.end(endpoint.ReasonHandler, errReplyRepeated)
		return nil
	}
	pushed := false
	if s.cfg.OnPush != nil {
		s.link.asCallback(func() { pushed = s.cfg.OnPush(msg) })
	}
	if pushed {
		return nil
	}
	id, reply, ok := uint32(0), msg, true
	if s.cfg.CutID != nil {
		id, reply, ok = s.cfg.CutID(msg)
	}
	if !ok || !s.answer(id, reply, nil) {
		s.end(endpoint.ReasonBadInput, fmt.Errorf("the server sent a message that answers no call: %.64q", msg))
	}
	return nil
}

// answer finishes the call that a reply is for, and reports whether there is one.
func (s *session) answer(id uint32, reply []byte, err error) bool {
	l := s.link
	l.mu.Lock()
	if s.replies == 0 {
		s.opening = s.calls.calls
	}
	c, found := s.calls.take(id)
	if found {
		s.replies++
	}
	s.heard = s.now
	next := found && l.waiting.calls > 0 && !s.holdsCalls()
	l.unlock()

	if next { // First, so that the server works on them meanwhile.
		l.sendWaiting()
	}
	if c == nil {
		return found
	}
	c.err = err
	if c.done == nil {
		c.finish(reply)
	} else {
		l.asCallback(func() { c.finish(reply) })
		_, _ = s.cfg.recycle(c)
	}
	return true
}

func (s *session) close() { s.end(endpoint.ReasonOrderly, errClosed) }

func (s *session) end(reason endpoint.Reason, cause error) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.endLocked(reason, cause)
}

// endLocked closes the connection. If a Client's replies are awaited it does not linger, so that their
// calls fail at once. A Peer's do that anyway, and its output may hold replies and notices.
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
	if s.duplex == nil && s.calls.calls > 0 || reason == endpoint.ReasonIdle {
		s.conn.Abort(cause)
	}
}

func (s *session) OnWritable(*endpoint.Conn) error {
	s.link.sendWaiting()
	return nil
}

func (s *session) OnEOF(*endpoint.Conn) error {
	s.end(endpoint.ReasonOrderly, errServerClosed)
	return nil
}

func (s *session) OnError(_ *endpoint.Conn, err error) { s.end(endpoint.ReasonBadInput, err) }

// OnShutdown comes after the work that may need the Client. No more calls are taken, but those that
// wait for a place or for the login are still sent.
func (s *session) OnShutdown(*endpoint.Conn) error {
	l := s.link
	l.mu.Lock()
	l.refusal = cmp.Or(l.refusal, errShutdown)
	s.draining = true
	l.mu.Unlock()
	l.sendWaiting()
	return nil
}

func (s *session) OnClose(_ *endpoint.Conn, cause error) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.takeNoCalls()
	s.cause = cmp.Or(s.cause, cause, net.ErrClosed)
	s.setOver(s.cause)
}

// failCalls follows the end of s.over. It reports whether the server had served calls. One that is
// full may send an error before it closes, which passes for the replies to the first calls.
func (s *session) failCalls() (served bool, cause error) {
	s.link.mu.Lock()
	s.takeNoCalls()
	cause = cmp.Or(s.cause, context.Cause(s.over))
	over := s.calls.failAll(lost(cause))
	served = s.replies > min(s.opening, maxRefusal)
	s.link.unlock()
	finish(over)
	return served, cause
}
