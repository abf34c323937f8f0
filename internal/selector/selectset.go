// Package selector is the event loop behind the public package of that name, whose comments state
// the contract. It adds what only a Reactor needs: any goroutine can take a turn at being the loop,
// it can leave for a moment under a standby, and the registrations can be listed.
package selector

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/epoll"
	"github.com/wharf/wharf/internal/schedule"
)

// One cycle handles at most this many events, and as many timers, so that they starve nothing.
const cycleSize = 256

// A Change is work for a loop.
type Change interface{ Apply() }

// ChangeFunc makes a function a Change.
type ChangeFunc func()

// Apply calls f.
func (f ChangeFunc) Apply() { f() }

// Config describes a SelectSet.
type Config struct {
	Index    int
	Epoch    time.Time // when its clock began
	BusyPoll time.Duration
	Portable bool
	// EndCycle, if set, acts once on all that a cycle has found. If it reports true, Select returns.
	EndCycle func() (stop bool)
}

// SelectSet is one event loop. Any goroutine may call a method that does not say otherwise.
type SelectSet struct {
	// Fixed.
	cfg      Config
	poller   poller
	poll     func(uintptr) bool // s.cycles, bound once
	standby  *standby           // nil without epoll
	parallel bool               // there are other threads to wake, so leaving and a rally can pay off
	done     chan struct{}

	// Loop only.
	events    []epoll.Event
	taken     []Change // swapped out of changes
	busyUntil time.Duration
	rally     rally
	wasAway   bool // since the last cycle
	ended     bool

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

// Open returns a set whose loop has yet to be run, with Select.
func Open(cfg Config) (*SelectSet, error) {
	poller, watcher, err := openPoller(cfg.Portable)
	if err != nil {
		return nil, err
	}
	s := &SelectSet{cfg: cfg, poller: poller, done: make(chan struct{}), events: make([]epoll.Event, cycleSize)}
	s.poll = s.cycles
	if watcher != nil {
		s.standby = &standby{set: s, watcher: watcher, done: make(chan struct{})}
		s.parallel = runtime.GOMAXPROCS(0) > 1
		go s.standby.run()
	}
	return s, nil
}

// Select runs the loop until Config.EndCycle stops it, or it has ended and is not to be called
// again. Any goroutine may be the loop, but only one at a time.
func (s *SelectSet) Select() (more bool) {
	for s.poller.Wait(s.poll) {
		s.setDeadline(0) // A timer is due. The next cycle fires it.
	}
	if !s.ended {
		return true
	}
	if s.standby != nil {
		s.standby.stop()
	}
	_ = s.poller.Close()
	close(s.done)
	return false
}

// Close refuses further changes, and waits until the loop has applied the others and has ended.
func (s *SelectSet) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.wake()
	<-s.done
}

// Index returns Config.Index.
func (s *SelectSet) Index() int { return s.cfg.Index }

// Now reads the clock that timers use.
func (s *SelectSet) Now() time.Duration { return time.Since(s.cfg.Epoch) }

// Stats returns the set's current figures.
func (s *SelectSet) Stats() Stats {
	return Stats{Cycles: s.cycleCount.Load(), Events: s.eventCount.Load()}
}

// Submit queues a change, unless the set is closed. A sleeping loop is woken through Go's network
// poller, so on a busy core it runs after the goroutines that are runnable now.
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

func (s *SelectSet) wake() {
	if !s.awake.Load() && !s.awake.Swap(true) {
		s.poller.Wake()
	}
}

// cycles runs each time that the poller wakes, and returns false to sleep again.
//
// After a cycle that left nothing behind it sleeps without a second look. The
// workers that it woke then get its P, and when they finish, Go polls the network
// for every goroutine, this one among them.
func (s *SelectSet) cycles(uintptr) bool {
	for {
		found, more := s.cycle()
		stop := s.cfg.EndCycle != nil && s.cfg.EndCycle()
		s.wasAway = false
		if stop || s.ended {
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
	if found && s.cfg.BusyPoll > 0 {
		s.busyUntil = s.Now() + min(s.cfg.BusyPoll, 1<<61)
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
	if events > 0 && s.parallel {
		s.rally.note(s.events[:events], s.Now())
	}
	timers := s.fireTimers()
	changes := s.applyChanges()
	s.cycleCount.Add(1)
	if handled > 0 {
		s.eventCount.Add(uint64(handled))
		s.standby.startTicking()
	}
	return handled+timers+changes > 0, max(events, timers) == cycleSize
}

// applyChanges applies those that are queued now. Any that come later wake the loop again.
func (s *SelectSet) applyChanges() int {
	s.mu.Lock()
	s.taken, s.changes = s.changes, s.taken[:0]
	s.awake.Store(false)
	s.ended = s.closed
	s.mu.Unlock()
	for _, c := range s.taken {
		c.Apply()
	}
	clear(s.taken)
	return len(s.taken)
}
