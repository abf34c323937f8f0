package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"time"

	"github.com/wharf/wharf/endpoint"
)

const (
	// A timer ticks this often within Timeout, while calls are in flight. So no call reads the clock,
	// and a timeout is never early and at most a quarter late.
	ticksPerTimeout = 4
	// headStart is how many requests of a burst leave without waiting for the rest. Otherwise the
	// client and the server take turns, and each is idle while the other works.
	headStart = 64
	// keptScratch is the largest buffer for AddID that is kept.
	keptScratch = 64 << 10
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

	// Under the link's lock.
	calls    inFlight
	sent     uint
	scratch  []byte
	answered bool  // a call, since the login
	draining bool  // it closes after the last reply
	cause    error // why it ends; fixed once closed is

	watchdog *endpoint.Timer
	watching bool
	now      int // counts the watchdog's ticks
	heard    int // the tick of the last reply, or since which one is awaited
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
		if open := s.cfg.Protocol.Open; open != nil {
			if h, err := open(c); err != nil || h != nil {
				return nil, cmp.Or(err, errors.New("client: Config.Protocol.Open returned a Handler: use OnPush"))
			}
		}
		return s, nil
	}
	return p
}

func (s *session) logIn() error {
	if s.cfg.Login == nil {
		return nil
	}
	return s.cfg.Login(func(request []byte) ([]byte, error) {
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
	return s.send(request, done)
}

// takeCalls opens the session to everybody, unless it has ended already.
func (s *session) takeCalls() error {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	err := cmp.Or(s.link.refusal, s.cause, context.Cause(s.alive))
	if s.answered = false; err == nil {
		s.link.current.Store(s)
	}
	return err
}

// holdsCalls, hasRoom, send and takeNoCalls need the lock.

func (s *session) holdsCalls() bool { return s.cfg.Coalesce && s.calls.places > 0 }

func (s *session) hasRoom() bool { return s.cfg.fits(s.calls.places, s.calls.bytes) }

func (s *session) send(request []byte, done func([]byte, error)) error {
	if s.cfg.AddID != nil {
		if request = s.cfg.AddID(s.scratch[:0], s.calls.nextID(), request); cap(request) <= keptScratch {
			s.scratch = request
		}
	}
	if err := s.conn.TrySend(request); errors.Is(err, net.ErrClosed) {
		s.takeNoCalls()
		return lost(err) // It may have failed after the first bytes.
	} else if err != nil {
		return notSent(err)
	}
	if s.calls.awaited == 0 {
		s.heard = s.now
		s.watch()
	}
	s.calls.add(call{done, len(request), s.now})
	if s.sent++; s.sent%headStart == 0 && !s.cfg.Coalesce {
		_ = s.conn.Flush(s.noWait) // It only starts the sending, and OnClose tells of a failure.
	}
	return nil
}

func (s *session) takeNoCalls() { s.link.current.CompareAndSwap(s, nil) }

func lost(cause error) error {
	return fmt.Errorf("client: the connection ended before the reply: %w", cause)
}

func (s *session) OnMessage(_ *endpoint.Conn, msg []byte) error {
	if s.cfg.OnPush != nil && s.cfg.OnPush(msg) {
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

// answer finishes the call that a reply is for, and reports whether there is one.
func (s *session) answer(id uint32, reply []byte) bool {
	l := s.link
	l.mu.Lock()
	done, found := s.calls.take(id)
	s.heard, s.answered = s.now, s.answered || found
	next, draining := found && l.waiting.Len() > 0 && !s.holdsCalls(), s.draining
	l.mu.Unlock()

	if next { // First, so that the server works on them meanwhile.
		defer finish(l.sendWaiting())
	}
	if done != nil {
		done(reply, nil)
	}
	if draining {
		s.closeIfIdle()
	}
	return found
}

// watch starts the watchdog. It needs the lock.
func (s *session) watch() {
	if s.watching || s.cfg.Timeout < 0 {
		return
	}
	s.watching = true
	if period := max(s.cfg.Timeout/ticksPerTimeout, time.Microsecond); s.watchdog == nil {
		s.watchdog = s.conn.AfterFunc(period, s.tick)
	} else {
		s.watchdog.Reset(period)
	}
}

func (s *session) tick() error {
	s.link.mu.Lock()
	s.now++
	mute := s.calls.awaited > 0 && s.now-s.heard > ticksPerTimeout
	var overdue []failure
	if !mute {
		overdue = s.calls.giveUp(s.now - ticksPerTimeout)
	}
	// Calls that were given up keep their places, so they can leave a connection of no more use.
	useless := s.calls.awaited == 0 && (s.draining || !s.hasRoom())
	if s.watching = false; s.calls.awaited > 0 {
		s.watch()
	}
	s.link.mu.Unlock()

	if mute || useless {
		s.end(endpoint.ReasonTimeout, ErrTimeout)
	}
	finish(overdue)
	return nil
}

// end closes the connection. If replies are awaited it does not linger, so that their calls fail at once.
func (s *session) end(reason endpoint.Reason, cause error) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	if s.takeNoCalls(); s.cause != nil {
		return
	}
	if s.cause = cause; reason == endpoint.ReasonOrderly {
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
// No more calls are taken, but those that wait for a place are still sent.
func (s *session) OnShutdown(*endpoint.Conn) error {
	l := s.link
	l.mu.Lock()
	l.refusal, s.draining = cmp.Or(l.refusal, errShutdown), true
	l.mu.Unlock()
	finish(l.sendWaiting())
	s.closeIfIdle()
	return nil
}

func (s *session) closeIfIdle() {
	s.link.mu.Lock()
	idle := s.calls.awaited == 0
	s.link.mu.Unlock()
	if idle {
		s.end(endpoint.ReasonOrderly, errShutdown)
	}
}

func (s *session) OnClose(_ *endpoint.Conn, cause error) {
	s.link.mu.Lock()
	defer s.link.mu.Unlock()
	s.takeNoCalls()
	s.cause = cmp.Or(s.cause, cause, net.ErrClosed)
	close(s.closed)
}

// failCalls follows OnClose. It reports whether any call had been answered.
func (s *session) failCalls() (answered bool) {
	s.link.mu.Lock()
	failed, answered := s.calls.failAll(lost(s.cause)), s.answered
	s.link.mu.Unlock()
	finish(failed)
	return answered
}
