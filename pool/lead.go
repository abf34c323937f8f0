package pool

import (
	"runtime"

	"github.com/wharf/wharf/internal/goroutine"
)

// Lead runs an event source in leader/follower style, and returns at once.
//
// One worker, the leader, calls step again and again until more is false. The leader does not count
// against Max. step is never called twice at once. It may block, and the slice that it returns need
// only stay valid until the next call.
//
// When step returns jobs, the leader queues all but the first, as Dispatch would. It then makes
// another worker the leader, and runs the first job itself as an ordinary worker. If Max allows no
// more workers, it queues them all and stays the leader.
//
// The calls end only when step returns false or panics, and Shutdown waits for that. Jobs that step
// returns during Shutdown are run. After Close they are dropped.
func (p *Pool) Lead(shard int, step func() (jobs []Job, more bool)) error {
	if step == nil {
		return errNilJob
	}
	p.mu.Lock()
	defer p.rebalanceAndUnlock()
	if p.state != open {
		return ErrClosed
	}
	p.leaders++
	p.wakeLater(p.takeIdle(), assignment{shard: p.shard(shard), step: step})
	return nil
}

// lead returns when the steps have ended, or when another worker has taken them over.
func (w *worker) lead(a assignment) {
	// Workers that wake each other share one time slice. Without a yield they
	// would starve timers and every other goroutine on this CPU.
	runtime.Gosched()
	w.counter = &w.pool.leaders
	for more := true; more && w.counter == &w.pool.leaders; {
		var jobs []Job
		jobs, more = a.step()
		if !more {
			a.step = func() ([]Job, bool) { return nil, false } // for the next leader
		}
		if len(jobs) > 0 {
			w.serve(a, jobs)
		}
	}
}

// serve runs the first of a step's jobs, and queues the others.
//
// For that the leader swaps roles with an idle worker, the follower. It uses that worker's place under
// Max, and the follower counts as the leader. So no count changes, and no lock of the pool's is needed.
func (w *worker) serve(a assignment, jobs []Job) {
	p, s := w.pool, a.shard
	covered, isCovered := jobs[0].(*goroutine.Covered)
	if isCovered {
		jobs[0] = covered.Job
	}
	follower := p.takeFollower(s)
	if follower == nil {
		p.queueFromStep(s, jobs)
		runtime.Gosched()
		return
	}
	first := entry{job: jobs[0], queuedAt: p.timestamp()}
	s.served.Add(1)
	if len(jobs) > 1 {
		p.queueFromStep(s, jobs[1:]) // Before the next step, which may overwrite jobs.
	}
	w.counter = &p.active
	follower.assignment = a
	if !isCovered {
		follower.wake <- struct{}{}
		w.run(s, first)
		return
	}
	standby := covered.Standby
	left := standby.Leave(follower.wake)
	w.run(s, first)
	if standby.Return(left) {
		w.counter = &p.leaders
		follower.rest(s)
	}
}

// takeFollower returns an idle worker that counts as active, or nil if Max allows none.
func (p *Pool) takeFollower(s *shard) *worker {
	if w := s.takeParked(); w != nil {
		return w
	}
	if p.load.Load() >= loadSaturated {
		return nil
	}
	p.mu.Lock()
	defer p.rebalanceAndUnlock()
	if p.active >= p.cfg.Max || p.state == closed {
		return nil
	}
	p.active++
	return p.takeIdle()
}

func (p *Pool) queueFromStep(s *shard, jobs []Job) {
	needWorker, err := s.push(jobs, entry{queuedAt: p.timestamp()}, draining)
	if needWorker {
		p.requestWorker(s)
	}
	if err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.dropped += uint64(len(jobs))
	}
}
