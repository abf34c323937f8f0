package selector

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// tick is how often the standby wakes while its loop has events. Go's monitor thread sleeps
	// until the next timer, so this also bounds how long a goroutine that computes goes unnoticed.
	tick = 10 * time.Millisecond

	// While work that computes runs in the loop's place, no thread may be polling the network, and
	// then nothing wakes the standby before the next tick. So slow work turns RunHere off for a
	// while: slowWorkPenalty times as long as it took beyond quickWork. The first slowWorkCredit
	// of that is forgiven, so that an occasional stall of the machine does not count.
	quickWork       = 50 * time.Microsecond
	slowWorkPenalty = 200
	slowWorkCredit  = time.Second
)

// RunHere asks the loop's own goroutine to apply c after this cycle, although c may block. It
// reports false if the caller should give c to another goroutine instead. Call it from a
// change given to [SelectSet.Defer], when the cycle has shown how much work there is.
//
// Waking another goroutine also wakes another thread, which doubles the cost of a request on a
// lightly loaded server. So a loop that has just woken up for a little work may do it itself.
// Meanwhile a standby watches the set, and starts a new loop if any event, change or timer
// comes before c returns.
//
// If c blocks, that happens at once. If c computes in an otherwise idle process, Go may take 10 to
// 20 ms to notice, as for any goroutine that the network has woken. RunHere then refuses work for
// a few seconds.
func (s *SelectSet) RunHere(c Change) bool {
	if s.here != nil || !s.mayRunHere || s.Now() < s.noRunHereUntil() {
		return false
	}
	s.here = c
	return true
}

// HandOver is RunHere in leader/follower style: the new loop starts before c is applied, whether or
// not there is work for it. It needs no epoll, and takes one change in each cycle, unless
// [Config.Drive] is set or the loop has ended.
func (s *SelectSet) HandOver(c Change) bool {
	if s.here != nil || s.driven || s.ended {
		return false
	}
	s.here = c
	s.handsOver = true
	return true
}

func (s *SelectSet) noRunHereUntil() time.Duration { return time.Duration(s.standby.penalty.Load()) }

// runHere reports whether the caller is still the loop afterwards.
func (s *SelectSet) runHere() bool {
	c := s.here
	s.here = nil
	if s.handsOver {
		s.handsOver = false
		s.startLoop()
		c.Apply()
		return false
	}
	began := s.Now()
	s.ranHere = true
	absence := s.standby.cover(s.advanceDeadline())
	c.Apply()
	back := s.standby.uncover(absence)

	if now := s.Now(); now-began > quickWork {
		from := max(s.noRunHereUntil(), now-slowWorkCredit)
		s.standby.penalty.Store(int64(from + slowWorkPenalty*min(now-began-quickWork, 2*tick)))
	}
	return back
}

// standby is the goroutine that takes over a loop whose own goroutine is away in RunHere.
type standby struct {
	// Fixed.
	set     *SelectSet
	watcher watcher
	done    chan struct{}

	ticking atomic.Bool
	penalty atomic.Int64 // until when RunHere refuses, by the set's clock

	mu       sync.Mutex
	absences uint64
	away     bool
	deadline time.Duration // the watcher's; 0 for none
	events   uint64        // the set's count at the last tick
}

func (b *standby) run() {
	defer close(b.done)
	for b.watcher.Wait() {
		if b.look() {
			b.set.startLoop()
		}
	}
}

// look sets the next tick, and reports whether the loop needs a new goroutine.
func (b *standby) look() (takeOver bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if takeOver = b.away; takeOver {
		b.away = false
		b.watcher.Arm(false)
	}
	if now, events := b.set.Now(), b.set.eventCount.Load(); b.deadline == 0 || now < b.deadline {
		return takeOver
	} else if takeOver || events != b.events {
		b.events = events
		b.setDeadline(now + tick)
	} else {
		b.ticking.Store(false)
		b.setDeadline(0)
	}
	return takeOver
}

func (b *standby) setDeadline(when time.Duration) {
	b.deadline = when
	b.watcher.SetDeadline(b.set.timeOf(when))
}

// startTicking follows each cycle that had events.
func (b *standby) startTicking() {
	if !b.ticking.Load() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.tickIfIdle()
	}
}

func (b *standby) tickIfIdle() {
	if !b.ticking.Swap(true) {
		b.setDeadline(b.set.Now() + tick)
		b.watcher.WakeRuntimeMonitor()
	}
}

// cover has the standby take over at the next event, or when the next timer is due.
func (b *standby) cover(nextTimer time.Duration) (absence uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tickIfIdle()
	if nextTimer != 0 && nextTimer < b.deadline {
		b.setDeadline(nextTimer)
	}
	b.absences++
	b.away = true
	b.watcher.Arm(true)
	return b.absences
}

// uncover reports whether the standby has not taken over.
func (b *standby) uncover(absence uint64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	back := b.away && b.absences == absence
	if back {
		b.away = false
		b.watcher.Arm(false)
	}
	return back
}

func (b *standby) stop() {
	_ = b.watcher.Close()
	<-b.done
}
