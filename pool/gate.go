package pool

import (
	"context"
	"math"
	"sync/atomic"
)

// gate bounds the submitted jobs that have not ended. Counting those, rather than
// the queued ones, means that a burst is never refused because workers are slow to wake.
//
// Submitters count entries and workers count exits, and a submitter reads the
// workers' count only when the gate seems full: a shared counter would move
// between cores twice for every job.
type gate struct {
	entered  atomic.Int64
	leftSeen atomic.Int64 // some past value of left
	rejected atomic.Uint64
	_        cacheLine

	left atomic.Int64
	_    cacheLine

	capacity atomic.Int64
	reserved atomic.Bool // the next place belongs to the holder of front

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
		n, capacity := g.entered.Load(), g.capacity.Load()
		if n-g.leftSeen.Load() >= capacity {
			left := g.left.Load()
			if n-left >= capacity {
				return false
			}
			g.leftSeen.Store(left)
		}
		if g.entered.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// force enters even if the gate is full.
func (g *gate) force() { g.entered.Add(1) }

func (g *gate) leave() {
	g.left.Add(1)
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

// awaitRoom enters the gate, after the submitters that were waiting already.
func (p *Pool) awaitRoom(ctx context.Context) error {
	g := &p.gate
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
	p.mu.Lock()
	g.reserved.Store(true) // before looking, so that a place freed just after is announced
	p.monitor.submitter = p.now()
	p.watch()
	p.mu.Unlock()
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
