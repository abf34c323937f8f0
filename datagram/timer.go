package datagram

import (
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/schedule"
)

// Timer is a callback that [Session.AfterFunc] has set. Any goroutine may use it.
type Timer struct {
	session *Session
	f       func() error

	entry schedule.Entry // under the server's lock; in the Session's timers until f is called
}

type scheduled Timer

func (t *scheduled) Entry() *schedule.Entry { return &t.entry }

// AfterFunc runs f after d as one of the Session's callbacks, and never once the Session has begun
// to close. Datagrams that are waiting when it falls due go first, so one of them can still stop it.
func (s *Session) AfterFunc(d time.Duration, f func() error) *Timer {
	t := &Timer{session: s, f: f}
	t.Reset(d)
	return t
}

// Stop reports whether it kept f from being called. Called from a callback of the
// same Session, it cannot come too late for an f that has not run.
func (t *Timer) Stop() bool {
	s := t.session
	s.server().mu.Lock()
	defer s.server().mu.Unlock()
	if s.closing.Load() || !t.entry.Scheduled() {
		return false
	}
	s.timers.Remove((*scheduled)(t))
	return true
}

// Reset sets the timer to call f after d, in place of any call still pending.
func (t *Timer) Reset(d time.Duration) {
	server := t.session.server()
	server.mu.Lock()
	defer server.mu.Unlock()
	t.set(d)
}

// runTimer is the task that calls the first timer, if that is still due.
func (s *Session) runTimer() error {
	server := s.server()
	server.mu.Lock()
	s.rung = false
	t, due := s.timers.TakeDue(server.set.Now())
	s.setAlarm()
	server.mu.Unlock()
	if !due {
		return nil
	}
	return t.f()
}

// checkIdle is the idle timer's function. A datagram only notes the time, and leaves the timer alone.
func (s *Session) checkIdle() error {
	server := s.server()
	timeout := server.protocol.IdleTimeout
	server.mu.Lock()
	left := timeout - (server.set.Now() - s.lastHeard)
	idle := left <= 0 && s.queue.backlog == 0
	if left <= 0 {
		left = timeout
	}
	s.idle.set(left)
	h, decides := s.handler.(IdleHandler)
	if idle && !decides {
		s.close(endpoint.ErrIdleTimeout)
	}
	server.mu.Unlock()
	if idle && decides {
		return h.OnIdle(s)
	}
	return nil
}

// alarm is a Session as the change that its alarm applies, on the loop.
type alarm Session

func (a *alarm) Apply() {
	s := (*Session)(a)
	s.server().mu.Lock()
	defer s.server().mu.Unlock()
	s.setAlarm()
}

// The rest of this file needs the server's lock.

// maxDelay keeps a time from overflowing.
const maxDelay = 1 << 61

func (t *Timer) set(d time.Duration) {
	s := t.session
	if !s.closing.Load() {
		s.timers.Set((*scheduled)(t), s.server().set.Now()+min(max(d, 0), maxDelay))
		s.setAlarm()
	}
}

// setAlarm sees to it that runTimer is posted when the first timer is due.
func (s *Session) setAlarm() {
	server := s.server()
	switch next := s.timers.Next(); {
	case next == 0 || s.rung || !s.takesTasks():
	case next > server.set.Now():
		server.set.Schedule(&s.alarm, next)
	default:
		s.rung = true
		s.post(s.runTimer, false)
	}
}
