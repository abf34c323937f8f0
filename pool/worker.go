package pool

import (
	"runtime/debug"

	"github.com/wharf/wharf/internal/goroutine"
)

// stealReach is how many neighbours a worker tries before it rests. Each shard
// calls its own worker, so looking further would only cost cache misses.
const stealReach = 4

// order tells an idle worker what to do. The zero order is to retire.
type order struct {
	shard *shard // answer this shard's call, or
	step  step   // if there is a step, lead for it
}

// worker is one goroutine of the pool.
type worker struct {
	pool   *Pool
	source *source
	wake   chan struct{}

	// Written under Pool.mu while the worker is idle, and handed over by wake.
	order order
	next  *worker // in Pool.ordered

	waits int // under Pool.mu: calls of StandAside that have not come back

	// Its own goroutine only, except that StandAside moves counted under Pool.mu.
	id       goroutine.ID
	counted  *int // the Pool's count that it is in: active, waiting, leaders, or nil if idle or retired
	admitted bool // its job holds a place at the gate
	wasLoop  bool // the job that is ending has called Lead
}

// startWorker adds an idle worker, which may be given an order before it runs.
func (p *Pool) startWorker() {
	w := &worker{pool: p, wake: make(chan struct{}, 1)}
	p.idle = append(p.idle, w)
	p.live++
	p.goroutineFor(w)
}

func (w *worker) live() {
	p := w.pool
	w.id = goroutine.Current()
	p.mu.Lock()
	p.byID[w.id] = w
	p.mu.Unlock()
	defer w.exit()
	for {
		<-w.wake
		switch o := w.order; {
		case o.step != nil:
			w.counted = &p.leaders
			w.lead(o)
		case o.shard != nil:
			w.counted = &p.active
			if w.serve(o.shard, true); w.standBy(o.shard) {
				continue
			}
		default:
			return
		}
		p.mu.Lock()
		w.countAs(nil)
		w.order = order{}
		p.idle = append(p.idle, w)
		p.settle()
	}
}

// exit runs however the goroutine ends. Recovering here, and letting settle find
// a replacement, spares each job a defer and treats panic and Goexit alike.
func (w *worker) exit() {
	p := w.pool
	failed := w.counted != nil
	if cause := recover(); cause != nil {
		p.cfg.Logger.Error("pool: job panicked", "panic", cause, "stack", string(debug.Stack()))
	} else if failed {
		p.cfg.Logger.Error("pool: job called runtime.Goexit", "stack", string(debug.Stack()))
	}
	w.leaveGate()
	p.mu.Lock()
	if failed {
		p.panics++
	}
	w.countAs(nil)
	delete(p.byID, w.id)
	p.live--
	w.source.workers--
	p.settle()
}

// countAs moves the worker from one of the pool's counts to another, under Pool.mu.
func (w *worker) countAs(count *int) {
	if w.counted != nil {
		*w.counted--
	}
	if w.counted = count; count != nil {
		*count++
	}
}

// serve runs jobs, beginning with those of s, until it finds none or must stop.
func (w *worker) serve(s *shard, answering bool) {
	p := w.pool
	for s != nil {
		pressure := p.pressure.Load()
		switch {
		case pressure == overMax:
			if answering {
				p.call(s)
			}
			return
		case pressure == saturated && !answering:
			if s = s.nextBusy(len(p.shards)); s == nil {
				return
			}
		}
		if !s.takeMu.TryLock() {
			// A worker asleep on the lock looks blocked, and so draws in a successor,
			// who does the same. The shard has a call out, so leaving strands nothing.
			if pressure == crowded && !answering {
				return
			}
			s.takeMu.Lock()
		}
		e, ok, call := s.pop(answering)
		answering = false
		if call {
			p.call(s)
		}
		if job, is := e.job.(goroutine.Job); is && !p.cfg.Measure {
			job.RunOn(w) // Two frames fewer to return through after its system calls.
		} else if ok {
			w.run(s, e)
		}
		if !s.busy.Load() {
			s = s.nextBusy(min(stealReach, len(p.shards)-1))
		}
	}
}

func (w *worker) run(s *shard, e entry) {
	w.admitted = e.admitted
	if w.pool.cfg.Measure {
		w.runMeasured(s, e)
	} else {
		w.start(e.job)
	}
	w.leaveGate()
}

func (w *worker) start(job Job) {
	if placed, is := job.(goroutine.Job); is {
		placed.RunOn(w)
	} else {
		job.Run()
	}
}

func (w *worker) leaveGate() {
	if w.admitted {
		w.admitted = false
		w.pool.gate.leave()
	}
}

// worker returns the worker that runs on the given goroutine, or nil.
func (p *Pool) worker(id goroutine.ID) *worker {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byID[id]
}
