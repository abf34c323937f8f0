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

var errServerClosed = fmt.Errorf("the server closed the connection: %w", io.ErrUnexpectedEOF)

func lost(cause error) error {
	return fmt.Errorf("client: the connection ended before the reply: %w", cause)
}

// A session is the handler of one connection, and the calls in flight on it. They never move to
// another session, so a reply cannot reach a call that was sent on another connection.
type session struct {
	// Fixed.
	link    *link
	cfg     *settings
	conn    *endpoint.Conn
	handler endpoint.Handler
	alive   context.Context // the connection's
	over    context.Context // ends when no more replies can come
	setOver context.CancelCauseFunc

	open             atomic.Bool   // it has logged in, and takes everybody's calls. Written under the lock.
	retrying         atomic.Bool   // see retryLater
	arrived          atomic.Uint32 // written by the codec, and read by the watchdog
	request, message ticket

	// Under the link's lock.
	calls    table
	scratch  kit.Buffer
	sent     uint  // calls
	unasked  int   // bytes since the connection last said that it has room
	guarded  bool  // the connection has Middleware
	replies  int   // since the login
	opening  int   // how many calls were in flight when the first of those came
	draining bool  // it closes when its work is done
	cause    error // why it ends
	watched
	incoming
}

// newSession is called by the connection's Open.
func (l *link) newSession(c *endpoint.Conn) (*session, error) {
	s := &session{link: l, cfg: l.cfg, conn: c, alive: c.Context()}
	s.handler = s
	until := context.Background()
	if l.cfg.peer != nil {
		s.handler = duplex{s}
		until = s.alive // OnClose waits for the handlers, which may be waiting for replies.
	}
	s.over, s.setOver = context.WithCancelCause(until)
	l.session.Store(s)
	if open := s.cfg.Protocol.Open; open != nil {
		if h, err := open(c); err != nil || h != nil {
			return s, cmp.Or(err, errors.New("client: Protocol.Open returned a Handler: use OnPush or OnNotice"))
		}
	}
	s.wrapCodec()
	return s, nil
}

// takeOver follows Open. One that switches protocols, as ByALPN's does, leaves no handler, and may
// bring a codec, middleware and limits.
func (s *session) takeOver() error {
	s.wrapCodec()
	s.link.mu.Lock()
	defer s.link.unlock()
	if s.link.refusal != nil && !s.draining {
		return s.link.refusal
	}
	s.guarded = kit.Enclose(s.conn, s.guard)
	if s.cfg.peer != nil {
		kit.SetGoLimit(s.conn, math.MaxInt32) // MaxCalls bounds the handlers.
		s.startHeartbeats()
	}
	return s.conn.SetHandler(s.handler)
}

// takeCalls opens the session to everybody, unless it has ended already. During a shutdown that is
// for the calls that were waiting.
func (s *session) takeCalls() error {
	s.wrapCodec()
	s.link.mu.Lock()
	defer s.link.unlock()
	if err := cmp.Or(s.cause, context.Cause(s.alive), context.Cause(s.over)); err != nil {
		return err
	}
	s.open.Store(true)
	s.replies = 0
	s.link.downFor = nil
	s.link.sendWaiting(s)
	if s.cfg.peer != nil && s.cfg.peer.OnUp != nil {
		go s.callOnUp() // Not the connection's Go, which a shutdown would wait for.
	}
	return nil
}

// settleDrain ends a drain once its work is done. A login is finished only for calls that wait for it.
// It needs the lock.
func (s *session) settleDrain() {
	if s.calls.awaited.calls > 0 || s.served().calls > 0 || s.awaitsGoodbye() {
		return
	}
	if s.link.waiting == 0 || s.open.Load() && (!s.hasPlace(outerCall) || s.heardStop) {
		s.end(endpoint.ReasonOrderly, errShutdown)
	}
}

func (s *session) OnMessage(_ *endpoint.Conn, msg []byte) error {
	if s.message.isOverused() {
		s.fail(endpoint.ReasonHandler, errReplyRepeated)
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
	if !ok || !s.deliver(id, reply, nil) {
		s.fail(endpoint.ReasonBadInput, fmt.Errorf("the server sent a message that answers no call: %.64q", msg))
	}
	return nil
}

// deliver finishes the call that a reply is for, and reports whether there is one.
func (s *session) deliver(id uint32, reply []byte, err error) bool {
	l := s.link
	l.mu.Lock()
	if s.replies == 0 {
		s.opening = s.calls.awaited.calls
	}
	c := s.calls.take(id)
	if c != nil {
		s.replies++
		s.heard = s.now
	}
	if l.waiting > 0 && !s.holdsCalls() {
		l.sendWaiting(s)
	}
	l.unlock()

	switch {
	case c == nil:
		return false
	case c.done == nil:
		c.wake(reply, err)
	default:
		l.asCallback(func() { c.done(reply, err) })
		if c.ready != nil { // A stand-in has none.
			_, _ = s.cfg.recycle(c)
		}
	}
	return true
}

// end closes the connection. If a Client's replies are awaited it does not linger, so that their calls
// fail at once. A Peer's do that anyway, and its output may hold replies and notices. It needs the lock.
func (s *session) end(reason endpoint.Reason, cause error) {
	if s.cause != nil {
		return
	}
	s.open.Store(false)
	s.cause = cause
	if reason == endpoint.ReasonOrderly {
		_ = s.conn.Close()
	} else {
		s.conn.CloseWithCause(reason, cause)
	}
	if s.cfg.peer == nil && s.calls.load().calls > 0 || reason == endpoint.ReasonIdle {
		s.conn.Abort(cause)
	}
}

// fail is end for a caller without the lock.
func (s *session) fail(reason endpoint.Reason, cause error) {
	s.link.mu.Lock()
	defer s.link.unlock()
	s.end(reason, cause)
}

// failCalls follows the end of s.over or of the connection, and returns the cause.
func (s *session) failCalls() error {
	s.link.mu.Lock()
	defer s.link.unlock()
	s.open.Store(false)
	cause := cmp.Or(s.cause, context.Cause(s.over))
	s.giveUp(math.MaxInt, lost(cause))
	return cause
}

// giveUp fails the calls that were sent before a tick. It needs the lock.
func (s *session) giveUp(before int, err error) {
	for c := s.calls.awaited.first; c != nil && c.since < before; c = s.calls.awaited.first {
		if s.over.Err() == nil {
			s.tell(KindCancel, c.id)
		}
		s.calls.giveUp(c)
		s.link.finish(c, err)
	}
}

func (s *session) OnWritable(*endpoint.Conn) error {
	s.link.mu.Lock()
	defer s.link.unlock()
	s.link.sendWaiting(s)
	s.settleIncoming() // It may not be the latest.
	return nil
}

func (s *session) OnEOF(*endpoint.Conn) error {
	s.fail(endpoint.ReasonOrderly, errServerClosed)
	return nil
}

func (s *session) OnError(_ *endpoint.Conn, err error) { s.fail(endpoint.ReasonBadInput, err) }

// OnShutdown comes after the work that may need the Client. No more calls are taken, but those that
// wait for a place or for the login are still sent.
func (s *session) OnShutdown(*endpoint.Conn) error {
	s.link.mu.Lock()
	defer s.link.unlock()
	s.link.refusal = cmp.Or(s.link.refusal, errShutdown)
	s.draining = true
	s.link.sendWaiting(s)
	return nil
}

func (s *session) OnClose(_ *endpoint.Conn, cause error) {
	s.link.mu.Lock()
	defer s.link.unlock()
	s.open.Store(false)
	s.cause = cmp.Or(s.cause, cause, net.ErrClosed)
	s.setOver(s.cause)
}
