package pool

import (
	"context"
	"math"
	"sync/atomic"
)

// gate bounds the submitted jobs that have not ended. Counting those, rather than
// the queued ones, means that a burst is never refused because workers are slow to wake.
type gate struct {
	inside   atomic.Int64
	capacity atomic.Int64
	reserved atomic.Bool // the next place belongs to the holder of front
	rejected atomic.Uint64

	front chan struct{} // held by the first waiting submitter; the others line up for it
	room  chan struct{} // tells that submitter to look again
	shut  chan struct{} // closed by Shutdown or Close
}

func (g *gate) init(cfg Config) {
	g.front = make(chan struct{}, 1)
	g.room = make(chan struct{}, 1)
	g.shut = make(chan struct{})
	g.resize(cfg)
}

func (g *gate) resize(cfg Config) {
	g.capacity.Store(int64(min(uint64(cfg.Max)+uint64(cfg.QueueLimit), math.MaxInt64)))
	g.announce()
}

func (g *gate) tryEnter() bool { return !g.reserved.Load() && g.takePlace() }

func (g *gate) takePlace() bool {
	for {
		n := g.inside.Load()
		if n >= g.capacity.Load() {
			return false
		}
		if g.inside.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// force enters even if the gate is full.
func (g *gate) force() { g.inside.Add(1) }

func (g *gate) leave() {
	g.inside.Add(-1)
	g.announce()
}

func (g *gate) announce() {
	if g.reserved.Load() {
		select {
		case g.room <- struct{}{}:
		default:
		}
	}
}

// await enters when its turn comes. It calls atFront once it is first in line.
func (g *gate) await(ctx context.Context, atFront func()) error {
	select {
	case g.front <- struct{}{}:
	case <-g.shut:
		return ErrClosed
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() {
		g.reserved.Store(false)
		<-g.front
	}()
	g.reserved.Store(true) // before looking, so that a place freed just after is announced
	atFront()
	for !g.takePlace() {
		select {
		case <-g.room:
		case <-g.shut:
			return ErrClosed
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
