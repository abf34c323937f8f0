package pool

import "github.com/wharf/wharf/internal/goroutine"

// Blocking calls wait. If the caller is a job of p, it does not count against
// Max meanwhile, and a queued job takes its place. Afterwards it carries on at
// once, and the pool starts nothing new until it is back under Max.
//
// Finding out who is calling takes microseconds, so wrap only a real wait.
func (p *Pool) Blocking(wait func()) { Blocking(wait, p) }

// Blocking is [Pool.Blocking] for a caller that may be a job of any of several
// pools. It finds out who is calling only once.
func Blocking(wait func(), pools ...*Pool) {
	id := goroutine.Current()
	for _, p := range pools {
		// A leader, or a job already inside Blocking, has no place to give up.
		if w := p.worker(id); w != nil && w.counted == &p.active {
			w.standAside(wait)
			return
		}
	}
	wait()
}

func (w *worker) standAside(wait func()) {
	p := w.pool
	admitted := w.admitted
	w.leaveGate()
	p.mu.Lock()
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
