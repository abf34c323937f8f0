package engine

import (
	"sync/atomic"

	"github.com/wharf/wharf/internal/goroutine"
)

// Awaited is the workers that are running work which a shutdown waits for.
//
// A shutdown visits the connections one after another. Meanwhile a piece of work can start another on a
// connection that has been visited, and end before the visit to its own. Mark and Left keep that from being missed.
type Awaited struct {
	goroutine.Set
	unknown atomic.Int64 // the calls of Mark that are running, and what AddUnknown has counted
	ended   atomic.Int64 // the pieces of marked work that have ever ended
}

// Mark calls visit, which marks the work that has begun.
func (a *Awaited) Mark(visit func()) {
	a.AddUnknown(1)
	defer a.AddUnknown(-1)
	visit()
}

// AddUnknown counts marked work whose workers are not in the Set, or with a negative delta its end.
func (a *Awaited) AddUnknown(delta int) {
	a.unknown.Add(int64(delta))
	if delta < 0 {
		a.ended.Add(1)
	}
}

// AnyUnknown reports whether any caller may be marked work that is not in the Set.
// Ask before looking there, or the work may enter it between the two.
func (a *Awaited) AnyUnknown() bool { return a.unknown.Load() > 0 }

// Left reports whether visit finds marked work, or may have missed some.
func (a *Awaited) Left(visit func() bool) bool {
	before := a.ended.Load()
	return visit() || a.ended.Load() != before
}

// HasCaller reports whether a shutdown waits for what the caller starts.
func (a *Awaited) HasCaller() bool { return a.AnyUnknown() || a.Set.HasCaller() }

// Remove follows a piece of marked work, while visits still find it.
func (a *Awaited) Remove(w goroutine.Worker) {
	a.Set.Remove(w)
	a.ended.Add(1)
}
