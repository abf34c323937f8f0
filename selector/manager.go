// Package selector runs epoll loops. It knows descriptors, and nothing of
// sockets or bytes, so it serves pipes, eventfds and inotify just as well.
//
// A [Manager] owns an array of [SelectSet]s. Each is one loop with its own epoll
// instance, changes queue and timers. Any goroutine may register a descriptor, set a
// timer, or submit a [Change]. The loop runs the Changes, [Handler]s and [Timer]s one at a time.
// None of those may block, because the whole set waits for them.
//
// Readiness is edge-triggered. A Handler hears when a descriptor becomes ready,
// not while it stays so: it must read or write until EAGAIN, or remember that it
// did not. Events may be spurious, and several may arrive as one. A descriptor
// that is ready when it is registered is reported, and none is reported after
// its loop has unregistered it, even if its number has been reused.
//
// An idle loop sleeps until an event, a change or its next timer. Only while one descriptor's
// events follow each other within 50 µs, and GOMAXPROCS is above 1, does it poll for the next.
//
// Where there is no epoll, a SelectSet has its changes queue and its timers, and
// refuses to watch a descriptor.
package selector

import (
	"fmt"
	"runtime"
	"time"

	loop "github.com/wharf/wharf/internal/selector"
)

// Config describes a Manager. The zero value is ready.
type Config struct {
	// Sets is the number of SelectSets. 0 means GOMAXPROCS.
	Sets int
	// BusyPoll is how long a loop keeps polling after its last event before it
	// sleeps. That burns CPU to save the time that waking takes.
	BusyPoll time.Duration
	// Portable makes the loops do without epoll, as they do on systems that have none.
	Portable bool
}

// Manager owns the SelectSets.
type Manager struct {
	sets []*SelectSet
}

// New starts the loops. If it fails, it leaves nothing behind.
func New(cfg Config) (*Manager, error) {
	switch {
	case cfg.Sets < 0:
		return nil, fmt.Errorf("selector: Config.Sets is %d, and must not be negative", cfg.Sets)
	case cfg.BusyPoll < 0:
		return nil, fmt.Errorf("selector: Config.BusyPoll is %v, and must not be negative", cfg.BusyPoll)
	case cfg.Sets == 0:
		cfg.Sets = runtime.GOMAXPROCS(0)
	}
	m, epoch := new(Manager), time.Now()
	for i := range cfg.Sets {
		s, err := loop.Open(loop.Config{Index: i, Epoch: epoch, BusyPoll: cfg.BusyPoll, Portable: cfg.Portable})
		if err != nil {
			m.Close()
			return nil, fmt.Errorf("selector: %w", err)
		}
		go s.Select()
		m.sets = append(m.sets, &SelectSet{s})
	}
	return m, nil
}

// Sets returns the array of SelectSets, which the caller must not change.
func (m *Manager) Sets() []*SelectSet { return m.sets }

// Close applies the changes already submitted, ends the loops and waits for
// them, so no loop may call it. Timers do not fire any more. Registered
// descriptors stay open: they belong to whoever registered them.
func (m *Manager) Close() {
	for _, s := range m.sets {
		s.loop.Close()
	}
}
