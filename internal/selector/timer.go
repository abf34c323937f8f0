package selector

import (
	"time"

	"github.com/wharf/wharf/internal/schedule"
)

// Timer applies a Change on the loop.
type Timer struct {
	Change Change

	entry schedule.Entry // under the set's lock
}

// scheduled is a Timer as the heap sees it.
type scheduled Timer

func (t *scheduled) Entry() *schedule.Entry { return &t.entry }

// Schedule sets t to fire once, in place of any earlier setting.
func (s *SelectSet) Schedule(t *Timer, when time.Duration) {
	s.mu.Lock()
	s.timers.Set((*scheduled)(t), when)
	oversleeps := s.deadline == 0 || when < s.deadline
	s.mu.Unlock()
	if oversleeps {
		s.wake()
	}
}

// Cancel keeps t from firing, unless it is firing at that moment.
func (s *SelectSet) Cancel(t *Timer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.timers.Remove((*scheduled)(t))
}

func (s *SelectSet) fireTimers() (fired int) {
	if s.nextTimer() == 0 {
		return 0
	}
	for now := s.Now(); fired < cycleSize; fired++ {
		s.mu.Lock()
		t, due := s.timers.TakeDue(now)
		s.mu.Unlock()
		if !due {
			break
		}
		t.Change.Apply()
	}
	return fired
}

func (s *SelectSet) nextTimer() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.timers.Next()
}

// advanceDeadline makes the loop wake for the first timer, and returns when it will, or 0. A
// deadline that is too early stays, so that timers which come and go seldom have to wake the loop.
func (s *SelectSet) advanceDeadline() time.Duration {
	if next := s.nextTimer(); next != 0 && (s.deadline == 0 || next < s.deadline) {
		s.setDeadline(next)
	}
	return s.deadline
}

func (s *SelectSet) setDeadline(when time.Duration) {
	s.mu.Lock()
	s.deadline = when
	s.mu.Unlock()
	s.poller.SetDeadline(s.timeOf(when))
}

// timeOf turns a reading of the set's clock into a deadline, and 0 into none.
func (s *SelectSet) timeOf(when time.Duration) time.Time {
	if when == 0 {
		return time.Time{}
	}
	return s.cfg.Epoch.Add(when)
}
