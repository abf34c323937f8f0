package pool

import "github.com/wharf/wharf/internal/goroutine"

// Blocking calls wait. If the caller is a job of p, it does not count against Max meanwhile, so a
// queued job can start. When wait returns, the caller carries on at once, even if that makes more
// than Max jobs run. The pool then starts nothing new until it is back under Max.
//
// Finding out which goroutine is calling takes microseconds, so wrap only a real wait.
func (p *Pool) Blocking(wait func()) { Blocking(wait, p) }

// Blocking is [Pool.Blocking] for a caller that may be a job of any of several
// pools. It finds out who is calling only once.
func Blocking(wait func(), pools ...*Pool) {
	id := goroutine.Current()
	for _, p := range pools {
		if w := p.nonLeader(id); w != nil {
			w.block(wait)
			return
		}
	}
	wait()
}

// InJob reports whether the caller is one of p's jobs. Like Blocking, it takes microseconds.
func (p *Pool) InJob() bool { return p.worker(goroutine.Current()) != nil }

// nonLeader returns the worker on the given goroutine, or nil. It is nil for a leader too, since a
// leader has no place under Max to give up.
func (p *Pool) nonLeader(id goroutine.ID) *worker {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w := p.byID[id]; w != nil && w.counter != &p.leaders {
		return w
	}
	return nil
}

// block gives up the worker's place under Max, and its job's permit, while it calls wait.
func (w *worker) block(wait func()) {
	hasPermit := w.hasPermit
	w.releasePermit()
	w.StandAside()
	defer func() {
		w.hasPermit = hasPermit
		if hasPermit {
			w.pool.permits.acquireOverLimit()
		}
		w.ComeBack()
	}()
	wait()
}

// These four make a worker a goroutine.Worker, and are documented there.

func (w *worker) Identity() goroutine.Identity { return goroutine.Identity{ID: w.id} }

func (w *worker) IsCaller() bool { return w.id == goroutine.Current() }

func (w *worker) StandAside() {
	p := w.pool
	p.mu.Lock()
	w.waitDepth++
	w.setCounter(&p.waiting)
	p.rebalanceAndUnlock()
}

func (w *worker) ComeBack() {
	p := w.pool
	p.mu.Lock()
	w.waitDepth--
	if w.waitDepth == 0 {
		w.setCounter(&p.active)
	}
	p.rebalanceAndUnlock()
}
