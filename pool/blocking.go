package pool

import "github.com/wharf/wharf/internal/goroutine"

// Blocking calls wait. If the caller is a job of p, it does not count against
// Max meanwhile, and a queued job takes its place. Afterwards it carries on at
// once, and the pool starts nothing new until it is back under Max.
func (p *Pool) Blocking(wait func()) { Blocking(wait, p) }

// Blocking is [Pool.Blocking] for a caller that may be a job of any of several pools.
func Blocking(wait func(), pools ...*Pool) {
	id := goroutine.Current()
	for _, p := range pools {
		p.mu.Lock()
		// A leader, or a job already inside Blocking, has no place to give up.
		if w := p.byID[id]; w != nil && w.counted == &p.active {
			w.standAside(wait)
			return
		}
		p.mu.Unlock()
	}
	wait()
}

// standAside releases Pool.mu, which the caller holds.
func (w *worker) standAside(wait func()) {
	p := w.pool
	admitted := w.admitted
	w.leaveGate()
	w.countAs(&p.waiting)
	p.settle()
	defer func() {
		if w.admitted = admitted; admitted {
			p.gate.force()
		}
		p.mu.Lock()
		w.countAs(&p.active)
		p.settle()
	}()
	wait()
}
