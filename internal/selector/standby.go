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
	// then nothing wakes the standby before the next tick. So slow work keeps the loop from leaving
	// for a while: slowWorkPenalty times as long as it took beyond quickWork. The first slowWorkCredit
	// of that is forgiven, so that an occasional stall of the machine does not count.
	quickWork       = 50 * time.Microsecond
	slowWorkPenalty = 200
	slowWorkCredit  = time.Second
)

// MayLeave reports whether the loop's goroutine should do a little work itself after this cycle,
// between Leave and Return. Waking another goroutine also wakes another thread, which doubles the
// cost of a request on a lightly loaded server. It is for Config.EndCycle.
func (s *SelectSet) MayLeave() bool {
	// Work that came while the loop was away shows that there is enough for two threads.
	return s.parallel && !s.ended && !s.wasAway && s.Now() >= time.Duration(s.standby.penalty.Load())
}

// Leave has the standby signal follower, which must then take over the loop, if an event, a change
// or a timer comes before Return. If the caller blocks, that happens at once. If it computes in an
// otherwise idle process, Go may take 10 to 20 ms, as for any goroutine that the network has woken.
func (s *SelectSet) Leave(follower chan<- struct{}) (left time.Duration) {
	s.wasAway = true
	nextTimer := s.advanceDeadline()
	b := s.standby
	b.mu.Lock()
	defer b.mu.Unlock()
	b.tickIfIdle()
	if nextTimer != 0 && nextTimer < b.deadline {
		b.setDeadline(nextTimer)
	}
	b.left = max(s.Now(), b.left+1)
	b.follower = follower
	b.watcher.Arm(true)
	return b.left
}

// Return takes what Leave returned, and reports whether the caller is still the loop.
func (s *SelectSet) Return(left time.Duration) bool {
	b := s.standby
	b.mu.Lock()
	defer b.mu.Unlock()
	if now := s.Now(); now-left > quickWork {
		from := max(time.Duration(b.penalty.Load()), now-slowWorkCredit)
		b.penalty.Store(int64(from + slowWorkPenalty*min(now-left-quickWork, 2*tick)))
	}
	return b.left == left && b.disarm() != nil
}

// standby is the goroutine that watches a set while its loop is away.
type standby struct {
	// Fixed.
	set     *SelectSet
	watcher watcher
	done    chan struct{}

	// Written under mu, and read without it.
	ticking atomic.Bool
	penalty atomic.Int64 // until when MayLeave refuses, by the set's clock

	mu       sync.Mutex
	follower chan<- struct{} // nil unless the loop is away
	left     time.Duration   // when it last left, which tells one absence from another
	deadline time.Duration   // the watcher's; 0 for none
	events   uint64          // the set's count at the last tick
}

func (b *standby) run() {
	defer close(b.done)
	for b.watcher.Wait() {
		if follower := b.look(); follower != nil {
			follower <- struct{}{}
		}
	}
}

// look sets the next tick, and returns the follower if the loop is away.
func (b *standby) look() (follower chan<- struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	follower = b.disarm()
	now, events := b.set.Now(), b.set.eventCount.Load()
	switch {
	case b.deadline == 0 || now < b.deadline:
	case follower != nil || events != b.events:
		b.events = events
		b.setDeadline(now + tick)
	default:
		b.ticking.Store(false)
		b.setDeadline(0)
	}
	return follower
}

// disarm ends the loop's absence, and returns its follower. That is nil if it had ended already.
func (b *standby) disarm() (follower chan<- struct{}) {
	follower, b.follower = b.follower, nil
	if follower != nil {
		b.watcher.Arm(false)
	}
	return follower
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

func (b *standby) stop() {
	_ = b.watcher.Close()
	<-b.done
}
