package client

import (
	"fmt"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// ticksPerTimeout is how often a link's watchdog ticks within Timeout, while the link has calls. So no
// call reads the clock, and a timeout is never early and at most a quarter late.
const ticksPerTimeout = 4

var errHeldUp = fmt.Errorf("%w, or the reply is behind one of the Client's callbacks, which has not returned", ErrTimeout)

// A watchdog enforces Timeout. It does not run on the connection, since there may be none, and since
// a done function may be holding that up. It is under the link's lock.
type watchdog struct {
	timer   *time.Timer
	running bool
	now     int // counts the ticks
}

// watch starts the watchdog. It needs the lock.
func (l *link) watch() {
	w := &l.watchdog
	if w.running || l.cfg.Timeout < 0 {
		return
	}
	w.running = true
	period := max(l.cfg.Timeout/ticksPerTimeout, time.Microsecond)
	if w.timer == nil {
		w.timer = time.AfterFunc(period, l.tick)
	} else {
		w.timer.Reset(period)
	}
}

func (l *link) tick() {
	l.mu.Lock()
	l.watchdog.now++
	l.watchdog.running = false
	var over []*call
	if s := l.latest; s != nil {
		over = s.giveUpOverdue()
	}
	over = append(over, l.giveUpWaiting()...)
	if l.waiting.calls > 0 || l.latest != nil && l.latest.calls.awaited > 0 {
		l.watch()
	}
	l.unlock()
	finish(over)
}

// giveUpWaiting takes the calls out of the line that have stood in it for Timeout.
func (l *link) giveUpWaiting() []*call {
	err := notSent(ErrTimeout)
	if l.downFor != nil {
		err = fmt.Errorf("%w; the last connection or attempt ended with: %v", err, l.downFor) //nolint:errorlint // it is not this call's cause
	}
	return l.waiting.fail(l.watchdog.now-ticksPerTimeout, err)
}

// giveUpOverdue takes the calls in flight that have had their time, and ends a connection that is of no more use.
func (s *session) giveUpOverdue() []*call {
	if s.isMovingOneMessage() {
		return nil
	}
	s.now++
	cause := ErrTimeout
	if s.link.callbacks.Load() > 0 {
		cause = errHeldUp
	}
	// Between peers it is heartbeats that show life, and a slow handler costs only its own call.
	if s.duplex == nil && s.calls.awaited > 0 && s.now-s.heard > ticksPerTimeout {
		s.endLocked(endpoint.ReasonTimeout, cause)
		return s.calls.failAll(lost(s.cause))
	}
	if s.cfg.AddID == nil { // A later call is only waiting for its turn.
		return nil
	}
	over := s.calls.giveUp(s.now-ticksPerTimeout, cause)
	for _, c := range over {
		s.duplex.tell(KindCancel, c.id)
	}
	// Calls that were given up keep their places. Those that were cancelled just now may yet be answered.
	cancelled := s.duplex != nil && len(over) > 0
	if s.calls.awaited == 0 && !s.hasRoom(outer) && !cancelled {
		s.endLocked(endpoint.ReasonTimeout, ErrTimeout)
	}
	return over
}

// isMovingOneMessage reports whether the time since the last tick went on a large request or reply.
// Every call in flight is behind that, so the time is not counted against the server.
func (s *session) isMovingOneMessage() bool {
	arrived, before := s.arrived.Swap(0), s.pending
	s.pending = s.conn.Pending()
	return arrived == somePart || arrived == 0 && s.pending < before
}
