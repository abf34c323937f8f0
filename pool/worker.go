package pool

import (
	"runtime/debug"

	"github.com/wharf/wharf/internal/goroutine"
)

// stealReach is how many neighbouring shards a worker checks for jobs before it goes idle. Each
// shard requests its own worker, so checking more would only cost cache misses.
const stealReach = 4

// assignment tells an idle worker what to do. The zero value tells it to retire.
type assignment struct {
	shard *shard // the shard whose jobs it is to run
	// step, if set, is what it is to lead first.
	step func() ([]Job, bool)
}

// worker is one goroutine of the pool.
type worker struct {
	pool     *Pool
	antsPool *antsPool
	wake     chan struct{}

	// Written by whoever has taken the idle worker, and read by the worker once it is woken.
	assignment assignment
	next       *worker // in Pool.toWake

	waitDepth int // under Pool.mu: calls of StandAside that have had no ComeBack yet

	// Its own goroutine only, except that StandAside changes counter under Pool.mu.
	id        goroutine.ID
	counter   *int // the Pool's count that includes it: active, waiting or leaders; nil if it is idle
	hasPermit bool // its job holds one of the semaphore's permits
}

// startWorker adds an idle worker, which may be given an assignment before its goroutine runs.
func (p *Pool) startWorker() {
	w := &worker{pool: p, wake: make(chan struct{}, 1)}
	p.idle = append(p.idle, w)
	p.goroutines++
	p.startGoroutine(w)
}

// main is the worker's goroutine. It carries out assignments until it is told to retire.
func (w *worker) main() {
	p := w.pool
	w.id = goroutine.Current()
	p.mu.Lock()
	p.byID[w.id] = w
	p.mu.Unlock()
	defer w.exit()
	for {
		<-w.wake
		a := w.assignment
		if a.shard == nil {
			return
		}
		w.counter = &p.active
		if a.step != nil {
			w.lead(a)
		}
		if w.counter == &p.leaders { // The steps have ended.
			p.mu.Lock()
			w.setCounter(nil)
			p.idle = append(p.idle, w)
			p.rebalanceAndUnlock()
			continue
		}
		w.runQueued(a.shard, a.step == nil)
		w.counter = nil
		w.rest(a.shard)
	}
}

// exit runs however the goroutine ends. A panic or a Goexit ends the worker, and rebalancing starts
// a replacement. Recovering here saves a defer for each job.
func (w *worker) exit() {
	p := w.pool
	failed := w.counter != nil
	if cause := recover(); cause != nil {
		p.cfg.Logger.Error("pool: job panicked", "panic", cause, "stack", string(debug.Stack()))
	} else if failed {
		p.cfg.Logger.Error("pool: job called runtime.Goexit", "stack", string(debug.Stack()))
	}
	w.releasePermit()
	p.mu.Lock()
	if failed {
		p.panics++
	}
	w.setCounter(nil)
	delete(p.byID, w.id)
	p.goroutines--
	w.antsPool.workers--
	p.rebalanceAndUnlock()
}

// setCounter moves the worker from one of the pool's counts to another, under Pool.mu.
func (w *worker) setCounter(count *int) {
	if w.counter != nil {
		*w.counter--
	}
	w.counter = count
	if count != nil {
		*count++
	}
}

// runQueued runs jobs, beginning with those of s, until it finds none or the pool is over Max.
// onRequest says that the worker was woken by that shard's request.
func (w *worker) runQueued(s *shard, onRequest bool) {
	p := w.pool
	for s != nil {
		load := p.load.Load()
		switch {
		case load == loadOverMax:
			if onRequest {
				p.requestWorker(s)
			}
			return
		case load == loadSaturated && !onRequest:
			if s = s.nextWithJobs(len(p.shards)); s == nil {
				return
			}
		}
		if !s.takeMu.TryLock() {
			// A worker that sleeps on this lock delays its jobs as if they had blocked, so more
			// workers are woken, and they sleep here too. It is safe to leave instead, since the
			// shard has a request outstanding.
			if load == loadContended && !onRequest {
				return
			}
			s.takeMu.Lock()
		}
		e, ok, needWorker := s.pop(onRequest)
		onRequest = false
		if needWorker {
			p.requestWorker(s)
		}
		if job, is := e.job.(goroutine.Job); is && !p.cfg.Measure {
			job.RunOn(w) // Not through run, because each return after a system call is slow.
		} else if ok {
			w.run(s, e)
		}
		if !s.hasJobs.Load() {
			s = s.nextWithJobs(min(stealReach, len(p.shards)-1))
		}
	}
}

func (w *worker) run(s *shard, e entry) {
	w.hasPermit = e.hasPermit
	if w.pool.cfg.Measure {
		w.runMeasured(s, e)
	} else {
		goroutine.Run(e.job, w)
	}
	w.releasePermit()
}

func (w *worker) releasePermit() {
	if w.hasPermit {
		w.hasPermit = false
		w.pool.permits.release()
	}
}

// worker returns the worker that runs on the given goroutine, or nil.
func (p *Pool) worker(id goroutine.ID) *worker {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.byID[id]
}
