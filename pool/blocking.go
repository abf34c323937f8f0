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
		if w := p.placeHolder(id); w != nil {
			w.block(wait)
			return
		}
	}
	wait()
}

// InJob reports whether the caller is one of p's jobs. Like Blocking, it takes microseconds.
func (p *Pool) InJob() bool { return p.worker(goroutine.Current()) != nil }

// placeHolder is worker, but nil for a leader, which has no place to give up.
func (p *Pool) placeHolder(id goroutine.ID) *worker {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w := p.byID[id]; w != nil && w.counted != &p.leaders {
		return w
	}
	return nil
}

func (w *worker) block(wait func()) {
	admitted := w.admitted
	w.leaveGate()
	w.StandAside()
	defer func() {
		if w.admitted = admitted; admitted {
			w.pool.gate.force()
		}
		w.ComeBack()
	}()
	wait()
}

func (w *worker) ID() goroutine.ID { return w.id }

func (w *worker) StandAside() {
	p := w.pool
	p.mu.Lock()
	w.waits++
	w.countAs(&p.waiting)
	p.settle()
}

func (w *worker) ComeBack() {
	p := w.pool
	p.mu.Lock()
	if w.waits--; w.waits == 0 {
		w.countAs(&p.active)
	}
	p.settle()
}
