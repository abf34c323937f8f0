package pool

import (
	"context"
	"runtime"

	"github.com/panjf2000/ants/v2"
)

// source is an ants pool, which gives workers their goroutines. It keeps those of retired
// workers for a while, with their grown stacks. Its count is under Pool.mu.
type source struct {
	ants    *ants.Pool
	workers int // live on its goroutines
}

// goroutineFor runs w. It needs mu.
func (p *Pool) goroutineFor(w *worker) {
	if p.source == nil {
		// Admission is ours. With a limit of its own, ants would refuse the successor of a worker
		// that has left us but is not yet back with it. It fails only for a negative expiry.
		goroutines, _ := ants.NewPool(-1, ants.WithExpiryDuration(p.cfg.keepRetired()))
		p.source = &source{ants: goroutines}
		p.sourceCheck.arm(p.cfg.keepRetired(), p.releaseSourceAtRest)
	}
	s := p.source
	kept := s.ants.Running() > s.workers
	w.source = s
	s.workers++
	// ants has no limit, and is not released while a worker is starting, so it cannot refuse.
	submit := func() { _ = s.ants.Submit(w.live) }
	if kept {
		submit()
	} else {
		// On one CPU, ants waits for a new goroutine to run. If our caller did, a batch of
		// quick jobs would start one worker each, before any of them had run.
		go submit()
	}
}

// releaseSourceAtRest lets ants go once it keeps no goroutine, and no worker is due to retire.
// ants ticks twice a second, which wakes an idle process, and is most of what an hour on
// testing/synctest's clock would cost.
func (p *Pool) releaseSourceAtRest() {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch s := p.source; {
	case s == nil:
	case s.ants.Running() == s.workers && len(p.byID) == p.live && p.live-p.leaders <= p.cfg.Min:
		p.releaseSource()
	default:
		p.sourceCheck.arm(p.cfg.keepRetired(), p.releaseSourceAtRest)
	}
}

// releaseSource needs mu. The workers go on, and their goroutines end with them.
func (p *Pool) releaseSource() {
	if s := p.source; s != nil {
		p.source = nil
		p.sourceCheck.stop()
		// This fails only if repeated, or if the context ends.
		p.releasing.Go(func() { _ = s.ants.ReleaseContext(yieldingContext{context.Background()}) })
	}
}

// yieldingContext yields whenever it is polled. ants spins on its context until its
// ticker has ended, which on one CPU would otherwise take a whole time slice.
type yieldingContext struct{ context.Context }

func (yieldingContext) Done() <-chan struct{} {
	runtime.Gosched()
	return nil
}
