package selector

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/epoll"
	"github.com/wharf/wharf/internal/schedule"
)

// One cycle handles at most this many events, changes and timers each, so that
// none of them starves the others.
const cycleSize = 256

// A Change is work for a loop.
type Change interface{ Apply() }

// ChangeFunc makes a function a Change.
type ChangeFunc func()

// Apply calls f.
func (f ChangeFunc) Apply() { f() }

// SelectSet is one event loop.
type SelectSet struct {
	// Fixed.
	index    int
	epoch    time.Time
	busyPoll time.Duration
	poller   poller
	poll     func(uintptr) bool // s.cycles, bound once
	loop     func()             // s.run, likewise
	driven   bool               // by Select
	spawn    func(set int, loop func())
	standby  *standby // nil without epoll
	runsHere bool     // RunHere and a rally can pay off
	done     chan struct{}

	// Loop only.
	events    []epoll.Event
	taken     []Change // swapped out of changes
	applied   int      // how many of taken
	deferred  []Change
	busyUntil time.Duration
	rally     rally
	ended     bool

	here       Change // given to RunHere or HandOver
	handsOver  bool   // to the latter
	mayRunHere bool   // in this cycle
	ranHere    bool   // since the last cycle

	cycleCount, eventCount atomic.Uint64

	_ [64]byte // Other goroutines write what follows.

	// awake says that the loop will look at the changes and the timers without being woken.
	awake atomic.Bool

	mu       sync.Mutex // never held during a system call, or a call of a Handler or a Change
	changes  []Change
	keys     keyTable
	timers   schedule.Heap[*scheduled]
	deadline time.Duration // the poller's, which only the loop sets; 0 for none
	closed   bool

	_ [64]byte // The next set may follow in memory.
}

// Stats counts a SelectSet's work since it started.
type Stats struct {
	Cycles uint64 // times that it polled
	Events uint64 // events that it passed to Handlers
}

func startSelectSet(index int, epoch time.Time, cfg Config) (*SelectSet, error) {
	poller, watcher, err := openPoller(cfg.Portable)
	if err != nil {
		return nil, err
	}
	s := &SelectSet{
		index: index, epoch: epoch, busyPoll: cfg.BusyPoll, poller: poller, driven: cfg.Drive != nil, spawn: cfg.Go,
		done: make(chan struct{}), events: make([]epoll.Event, cycleSize),
	}
	s.poll = s.cycles
	s.loop = s.run
	if watcher != nil {
		s.standby = &standby{set: s, watcher: watcher, done: make(chan struct{})}
		go s.standby.run()
		// With one P there is no other thread to wake, and a hand-off costs less than the standby does.
		s.runsHere = !s.driven && runtime.GOMAXPROCS(0) > 1
	}
	if cfg.Drive == nil {
		s.startLoop()
	} else if err := cfg.Drive(s); err != nil {
		return nil, errors.Join(err, s.closePoller())
	}
	return s, nil
}

func (s *SelectSet) startLoop() {
	if s.spawn != nil {
		s.spawn(s.index, s.loop)
	} else {
		go s.run()
	}
}

func (s *SelectSet) closePoller() error {
	if s.standby != nil {
		s.standby.stop()
	}
	return s.poller.Close()
}

// Index returns the set's place in its Manager.
func (s *SelectSet) Index() int { return s.index }

// Now reads the clock that timers use: the time since the Manager started.
func (s *SelectSet) Now() time.Duration { return time.Since(s.epoch) }

// Stats may be called from any goroutine.
func (s *SelectSet) Stats() Stats {
	return Stats{Cycles: s.cycleCount.Load(), Events: s.eventCount.Load()}
}

// Submit queues a change from any goroutine, and never blocks. Changes are
// applied once each, in order, and those that arrive together share one wake-up.
// A sleeping loop is woken through Go's network poller, so on a busy core it runs
// after the goroutines that are runnable now.
// Submit returns false, and drops the change, once the Manager is closed.
func (s *SelectSet) Submit(c Change) bool {
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return false
	}
	s.changes = append(s.changes, c)
	s.mu.Unlock()
	s.wake()
	return true
}

// Defer applies c at the end of this cycle, to act once on all that the cycle
// found. Loop only.
func (s *SelectSet) Defer(c Change) { s.deferred = append(s.deferred, c) }

// Select waits for work and runs one cycle of the loop. It returns false when the
// loop has ended. It is for [Config.Drive] alone: any goroutine may be the loop,
// but only one at a time.
func (s *SelectSet) Select() bool {
	for s.poller.Wait(s.poll) {
		s.setDeadline(0) // A timer is due. The next cycle fires it.
	}
	if s.ended {
		_ = s.closePoller()
		close(s.done)
	}
	return !s.ended
}

func (s *SelectSet) run() {
	for s.Select() {
		if !s.runHere() {
			return // Another loop has been started.
		}
	}
}

func (s *SelectSet) wake() {
	if !s.awake.Load() && !s.awake.Swap(true) {
		s.poller.Wake()
	}
}

func (s *SelectSet) refuseChanges() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.wake()
}

// cycles runs each time that the poller wakes, and returns false to sleep again.
//
// After a cycle that left nothing behind it sleeps without a second look. The
// workers that it woke then get its P, and when they finish, Go polls the network
// for every goroutine, this one among them.
func (s *SelectSet) cycles(uintptr) bool {
	for {
		found, more := s.cycle()
		if s.ended || s.here != nil || found && s.driven {
			return true
		}
		if !more && !s.spinning(found) {
			s.advanceDeadline()
			return false
		}
		runtime.Gosched()
	}
}

func (s *SelectSet) spinning(found bool) bool {
	if found && s.busyPoll > 0 {
		s.busyUntil = s.Now() + min(s.busyPoll, 1<<61)
	}
	until := max(s.busyUntil, s.rally.until())
	return until != 0 && s.Now() < until
}

// cycle reports whether it found any work, and whether it left some.
func (s *SelectSet) cycle() (found, more bool) {
	s.awake.Store(true)
	events := s.poller.Poll(s.events)
	handled := 0
	for i := range s.events[:events] {
		if h := s.handlerOf(s.events[i].Token()); h != nil {
			h.Ready(Events(s.events[i].Events))
			handled++
		}
	}
	if events > 0 && s.runsHere {
		s.rally.note(s.events[:events], s.Now())
	}
	timers := s.fireTimers()
	changes := s.applyChanges()
	more = max(events, timers, changes) == cycleSize
	// Work that came while the last was running here shows that there is enough for two threads.
	s.mayRunHere, s.ranHere = s.runsHere && !more && !s.ended && !s.ranHere, false
	for i := 0; i < len(s.deferred); i++ {
		s.deferred[i].Apply()
		s.deferred[i] = nil
	}
	s.deferred = s.deferred[:0]
	s.cycleCount.Add(1)
	s.mayRunHere = false
	if handled > 0 {
		s.eventCount.Add(uint64(handled))
		if s.standby != nil {
			s.standby.startTicking()
		}
	}
	return handled+timers+changes > 0, more
}

// applyChanges returns cycleSize whenever it leaves the queue without a wake-up due.
func (s *SelectSet) applyChanges() int {
	swapped := false
	for n := range cycleSize {
		if s.applied == len(s.taken) {
			if swapped || !s.swapChanges() {
				return n
			}
			swapped = true
		}
		c := s.taken[s.applied]
		s.taken[s.applied] = nil
		s.applied++
		c.Apply()
	}
	return cycleSize
}

func (s *SelectSet) swapChanges() bool {
	s.mu.Lock()
	s.taken, s.changes = s.changes, s.taken[:0]
	s.awake.Store(false)
	closed := s.closed
	s.mu.Unlock()
	s.applied = 0
	if closed {
		s.ended = len(s.taken) == 0
		s.wake() // for the cycle that finds the queue empty
	}
	return len(s.taken) > 0
}
