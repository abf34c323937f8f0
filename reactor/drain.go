package reactor

import (
	"context"
	"slices"
	"time"
)

// This file is the one rule of a shutdown: wait for the work that had begun, and for what that work
// starts; then notify and close. It is applied to the accepted connections, and then to the dialed ones.

// maxBusyPoll is the longest pause between two looks at whether anything is still busy.
const maxBusyPoll = 8 * time.Millisecond

// A drainer goes through a shutdown in the order of its methods. Each may be repeated.
type drainer interface {
	// Drain has what has arrived handled, and closes nothing yet.
	Drain()
	// Busy reports whether any of the work that a shutdown waits for is left.
	Busy() bool
	// Release lets everything close.
	Release()
	// Done is closed when nothing is left.
	Done() <-chan struct{}
	// Abort, at any time, closes the descriptors and returns how many connections that cut off.
	Abort(cause error) int
}

// drain takes some drainers through a shutdown together, and reports whether they finished in
// time. None closes anything until all, and the dialed connections, have stopped being
// busy.
func (r *Reactor) drain(ctx context.Context, all []drainer, dialedAreBusy func() bool) bool {
	r.engine.Streams.CatchUp(ctx)
	r.engine.Awaited.Mark(func() {
		r.watchDialed()
		for _, d := range all {
			d.Drain()
		}
	})
	busy := func() bool { return dialedAreBusy() || slices.ContainsFunc(all, drainer.Busy) }
	holdWhile(ctx, func() bool { return slices.ContainsFunc(all, isUnfinished) && r.engine.Awaited.Left(busy) })
	for _, d := range all {
		d.Release()
	}
	return !slices.ContainsFunc(all, func(d drainer) bool { return !await(ctx, d.Done()) })
}

// holdWhile reports whether busy became false in time. It leaves a quarter of the time for closing.
func holdWhile(ctx context.Context, busy func() bool) bool {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-time.Until(deadline)/4))
		defer cancel()
	}
	return pollWhile(ctx, busy)
}

// pollWhile reports whether busy became false before ctx ended.
func pollWhile(ctx context.Context, busy func() bool) bool {
	for pause := time.Millisecond; busy(); pause = min(2*pause, maxBusyPoll) {
		if !await(ctx, time.After(pause)) {
			return false
		}
	}
	return true
}

func isUnfinished(d drainer) bool {
	select {
	case <-d.Done():
		return false
	default:
		return true
	}
}

// watchDialed makes dialedAreBusy true until the work that has begun is done.
func (r *Reactor) watchDialed() {
	r.dialed.Each(member.Watch)
	for _, s := range r.dialedSockets() {
		s.Watch()
	}
}

func (r *Reactor) dialedAreBusy() bool {
	return r.dialed.Busy() || slices.ContainsFunc(r.dialedSockets(), packetServer.Busy)
}

// sealDialed refuses new dials, and returns what has been dialed.
func (r *Reactor) sealDialed() []drainer {
	r.dialed.Seal()
	all := []drainer{r.dialed}
	for _, s := range r.dialedSockets() {
		all = append(all, s)
	}
	return all
}

// await reports whether event came before ctx ended.
func await[T any](ctx context.Context, event <-chan T) bool {
	select {
	case <-event:
		return true
	case <-ctx.Done():
		return false
	}
}
