package client

import (
	"fmt"
	"math"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// The watchdog enforces Timeout. It does not run on the connection, since there may be none, and since
// a done function may be holding that up.

// ticksPerTimeout is how often it ticks within Timeout, while the link has calls. So no call reads the
// clock, and a timeout is never early and at most a quarter late.
const ticksPerTimeout = 4

var errHeldUp = fmt.Errorf("%w, or the reply is behind one of the Client's callbacks, which has not returned", ErrTimeout)

// watched is the watchdog's part of a session.
type watched struct {
	now     int   // counts the ticks that count against the server
	heard   int   // the tick of the last reply, or since which one is awaited
	pending int64 // the output at the last tick
}

// watch starts the watchdog. It needs the lock.
func (l *link) watch() {
	if !l.watching && l.cfg.Timeout > 0 {
		l.watching = true
		time.AfterFunc(l.cfg.Timeout/ticksPerTimeout, l.tick)
	}
}

func (l *link) tick() {
	l.mu.Lock()
	defer l.unlock()
	l.now++
	l.watching = false
	s := l.session.Load()
	if s != nil && !s.isMovingOneMessage() {
		s.tick()
	}
	why := ErrTimeout
	if l.downFor != nil {
		why = fmt.Errorf("%w; the last connection or attempt ended with: %v", why, l.downFor) //nolint:errorlint // it is not this call's cause
	}
	l.failLine(l.now-ticksPerTimeout, why)
	if l.waiting > 0 || s != nil && s.calls.awaited.calls > 0 {
		l.watch()
	}
}

// tick fails the calls in flight that have had their time, and ends a connection that is of no more use.
func (s *session) tick() {
	s.now++
	cause := ErrTimeout
	if s.link.callbacks.Load() > 0 {
		cause = errHeldUp
	}
	// Between peers it is heartbeats that show life, and a slow handler costs only its own call.
	awaited, isPeer := s.calls.awaited.calls, s.cfg.peer != nil
	if !isPeer && awaited > 0 && s.now-s.heard > ticksPerTimeout {
		s.end(endpoint.ReasonTimeout, cause)
		s.giveUp(math.MaxInt, lost(s.cause))
	}
	if s.cfg.frame != nil { // Without IDs, a later call is only waiting for its turn.
		s.giveUp(s.now-ticksPerTimeout, cause)
	}
	// Calls that were given up keep their places. Those that a Peer has cancelled just now may yet be answered.
	if s.calls.awaited.calls == 0 && !s.hasPlace(outerCall) && (!isPeer || awaited == 0) {
		s.end(endpoint.ReasonTimeout, ErrTimeout)
	}
}

// isMovingOneMessage reports whether the time since the last tick went on a large request or reply.
// Every call in flight is behind that, so the time is not counted against the server.
func (s *session) isMovingOneMessage() bool {
	arrived, before := s.arrived.Swap(0), s.pending
	s.pending = s.conn.Pending()
	return arrived == somePart || arrived == 0 && s.pending < before
}
