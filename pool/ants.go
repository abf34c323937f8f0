package pool

import (
	"context"
	"runtime"

	"github.com/panjf2000/ants/v2"
)

// antsPool gives workers their goroutines. It keeps the goroutines of retired workers for a while,
// with the stacks that they have grown.
type antsPool struct {
	ants    *ants.Pool
	workers int // how many run on its goroutines; under Pool.mu
}

// startGoroutine runs w.main on a goroutine from ants. It needs mu.
func (p *Pool) startGoroutine(w *worker) {
	if p.antsPool == nil {
		// ants gets no limit, because this package enforces Max. With one, ants would refuse a new
		// worker while a retired one's goroutine is still on its way back. NewPool fails only for a
		// negative expiry.
		goroutines, _ := ants.NewPool(-1, ants.WithExpiryDuration(p.cfg.keepRetired()))
		p.antsPool = &antsPool{ants: goroutines}
		p.antsCheck.arm(p.cfg.keepRetired(), p.releaseAntsIfUnused)
	}
	s := p.antsPool
	hasIdleGoroutine := s.ants.Running() > s.workers
	w.antsPool = s
	s.workers++
	// ants has no limit, and is not released while a worker is starting, so it cannot refuse.
	submit := func() { _ = s.ants.Submit(w.main) }
	if hasIdleGoroutine {
		submit()
	} else {
		// On one CPU, Submit waits until the new goroutine runs. If our caller waited for that, a
		// batch of quick jobs would start one worker each before any of them had run.
		go submit()
	}
}

// releaseAntsIfUnused releases ants if it has no idle goroutine, and no worker is starting or is
// due to retire. Otherwise it checks again later. ants has a timer that fires twice a second. That
// wakes an idle process, and makes an hour on testing/synctest's clock slow.
func (p *Pool) releaseAntsIfUnused() {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch s := p.antsPool; {
	case s == nil:
	case s.ants.Running() == s.workers && len(p.byID) == p.goroutines && p.goroutines-p.leaders <= p.cfg.Min:
		p.antsPool = nil
		s.ants.Release() // Workers on its goroutines carry on, and each goroutine ends with its worker.
	default:
		p.antsCheck.arm(p.cfg.keepRetired(), p.releaseAntsIfUnused)
	}
}

// finishAnts returns a function that releases ants, and waits for its goroutines. It needs mu.
func (p *Pool) finishAnts() (release func()) {
	s := p.antsPool
	p.antsPool = nil
	p.antsCheck.stop()
	return func() {
		if s != nil {
			// This fails only if repeated, or if the context ends.
			_ = s.ants.ReleaseContext(yieldingContext{context.Background()})
		}
	}
}

// yieldingContext yields whenever it is polled. ants spins on its context until its
// ticker has ended, which on one CPU would otherwise take a whole time slice.
type yieldingContext struct{ context.Context }

func (yieldingContext) Done() <-chan struct{} {
	runtime.Gosched()
	return nil
}
