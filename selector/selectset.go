package selector

import (
	"time"

	loop "github.com/wharf/wharf/internal/selector"
)

type (
	// A Handler hears of one descriptor's readiness, on the loop. Its method is Ready(Events).
	Handler = loop.Handler
	// HandlerFunc makes a func(Events) a Handler.
	HandlerFunc = loop.HandlerFunc
	// A Change is work for a loop. Its method is Apply().
	Change = loop.Change
	// ChangeFunc makes a func() a Change.
	ChangeFunc = loop.ChangeFunc
	// A Timer applies its field Change on the loop, never before its time. It belongs to one
	// SelectSet, and must not be copied while it is scheduled.
	Timer = loop.Timer
	// Key names a registration until it is unregistered. It is never 0.
	Key = loop.Key
	// Events is a set of conditions on a descriptor.
	Events = loop.Events
)

// The conditions. Data may still be readable beside any of the last three.
const (
	Readable   Events = loop.Readable
	Writable   Events = loop.Writable
	Urgent     Events = loop.Urgent     // a read may stop short, at out-of-band data
	PeerClosed Events = loop.PeerClosed // the other end has finished writing
	Hangup     Events = loop.Hangup     // both directions have ended
	Failed     Events = loop.Failed     // an error is pending
)

// SelectSet is one event loop. Any goroutine may call any method.
type SelectSet struct{ loop *loop.SelectSet }

// Register watches fd for every condition. h may be called before it returns.
func (s *SelectSet) Register(fd int, h Handler) (Key, error) { return s.loop.Register(fd, h) }

// Unregister ends a registration, even if it returns an error. The descriptor may be closed
// afterwards. Only the loop can be sure that no last event is being reported at that moment.
func (s *SelectSet) Unregister(key Key) error { return s.loop.Unregister(key) }

// Submit queues a change, and never blocks. Changes are applied once each, in order, and those
// that arrive together share one wake-up. It returns false, and drops c, once the Manager is closed.
func (s *SelectSet) Submit(c Change) bool { return s.loop.Submit(c) }

// Schedule sets t to fire once when [SelectSet.Now] reaches when, in place of any earlier setting.
func (s *SelectSet) Schedule(t *Timer, when time.Duration) { s.loop.Schedule(t, when) }

// Cancel keeps t from firing. Only the loop can be sure that t is not firing at that moment.
func (s *SelectSet) Cancel(t *Timer) { s.loop.Cancel(t) }

// Now reads the clock that timers use: the time since the Manager started.
func (s *SelectSet) Now() time.Duration { return s.loop.Now() }

// Index returns the set's place in its Manager.
func (s *SelectSet) Index() int { return s.loop.Index() }

// Stats counts a SelectSet's work since it started.
type Stats struct {
	Cycles uint64 // times that it polled
	Events uint64 // events that it passed to Handlers
}

// Stats returns the set's current figures.
func (s *SelectSet) Stats() Stats { return Stats(s.loop.Stats()) }
