package pool

import (
	"context"
	"math"
	"sync/atomic"
)

// semaphore enforces QueueLimit. Each submitted job holds a permit from Submit until it ends.
// Running jobs count as well as queued ones, so that a burst is never refused merely because
// workers are slow to wake.
//
// Submitters count the permits acquired, and workers count those released. A submitter reads the
// workers' count only when no permit seems to be left. One shared counter would move between cores
// twice for every job.
type semaphore struct {
	acquired     atomic.Int64
	releasedSeen atomic.Int64 // some past value of released
	rejected     atomic.Uint64
	_            cacheLine

	released atomic.Int64
	_        cacheLine

	capacity atomic.Int64
	reserved atomic.Bool // a submitter is waiting, and the next permit is kept for it

	firstWaiter chan struct{} // a lock that the first waiting submitter holds, and the others wait for
	retry       chan struct{} // tells that submitter to try again
	stopped     chan struct{} // closed by Shutdown or Close
}

func (sem *semaphore) init(cfg Config) {
	sem.firstWaiter = make(chan struct{}, 1)
	sem.retry = make(chan struct{}, 1)
	sem.stopped = make(chan struct{})
	sem.resize(cfg)
}

func (sem *semaphore) resize(cfg Config) {
	sem.capacity.Store(int64(min(uint64(cfg.Max)+uint64(cfg.QueueLimit), math.MaxInt64)))
	sem.notifyWaiter()
}

// tryAcquire takes a permit if one is free and no other submitter is waiting.
func (sem *semaphore) tryAcquire() bool { return !sem.reserved.Load() && sem.takePermit() }

func (sem *semaphore) takePermit() bool {
	for {
		n, capacity := sem.acquired.Load(), sem.capacity.Load()
		if n-sem.releasedSeen.Load() >= capacity {
			released := sem.released.Load()
			if n-released >= capacity {
				return false
			}
			sem.releasedSeen.Store(released)
		}
		if sem.acquired.CompareAndSwap(n, n+1) {
			return true
		}
	}
}

// acquireOverLimit takes a permit even if none is free.
func (sem *semaphore) acquireOverLimit() { sem.acquired.Add(1) }

func (sem *semaphore) release() {
	sem.released.Add(1)
	sem.notifyWaiter()
}

func (sem *semaphore) notifyWaiter() {
	if sem.reserved.Load() {
		select {
		case sem.retry <- struct{}{}:
		default:
		}
	}
}

// awaitPermit waits for a permit. Submitters get theirs in the order in which they came.
func (p *Pool) awaitPermit(ctx context.Context) error {
	sem := &p.permits
	select {
	case sem.firstWaiter <- struct{}{}:
	case <-sem.stopped:
		return ErrClosed
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() {
		sem.reserved.Store(false)
		<-sem.firstWaiter
	}()
	p.mu.Lock()
	sem.reserved.Store(true) // Before the first try, so that a release just after it notifies us.
	p.monitor.submitterSince = p.now()
	p.startMonitor()
	p.mu.Unlock()
	for !sem.takePermit() {
		select {
		case <-sem.retry:
		case <-sem.stopped:
			return ErrClosed
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
