package pool

import "runtime"

type step = func() (jobs []Job, more bool)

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
	p.assignLeader(assignment{shard: p.shard(shard), step: step})
	return nil
}

func (p *Pool) assignLeader(a assignment) {
	p.leaders++
	p.assign(a)
}

// runSteps is the leader's loop. It returns when the steps have ended, or when this worker has
// handed them to another and has run out of jobs.
func (w *worker) runSteps(a assignment) {
	p, s := w.pool, a.shard
	for more := true; more; {
		// Workers that wake each other share one time slice. Without a yield they
		// would starve timers and every other goroutine on this CPU.
		runtime.Gosched()
		var jobs []Job
		for len(jobs) == 0 && more {
			jobs, more = a.step()
		}
		if len(jobs) == 0 {
			return
		}
		first := entry{job: jobs[0], queuedAt: p.timestamp()}
		runsFirst := w.stopLeading()
		if runsFirst {
			jobs = jobs[1:]
		}
		needWorker, err := s.push(jobs, first, draining)

		p.mu.Lock()
		if err != nil {
			p.dropped += uint64(len(jobs))
		}
		if runsFirst && more {
			p.assignLeader(a) // Only after the push, because the next step may overwrite jobs.
		}
		if needWorker {
			p.requests.Push(s)
		}
		p.rebalanceAndUnlock()

		if runsFirst {
			w.run(s, first)
			w.runQueued(s, false)
			return
		}
	}
}

// stopLeading turns a leader into an ordinary worker, if there is a place for one under Max.
func (w *worker) stopLeading() bool {
	p := w.pool
	p.mu.Lock()
	defer p.mu.Unlock() // The caller rebalances, once it has assigned the next leader.
	if p.active >= p.cfg.Max || p.state == closed {
		return false
	}
	w.setCounter(&p.active)
	p.leaderJobs++
	return true
}

// Lead and Serve make a worker a goroutine.Leader. They are for an event loop that runs as an
// ordinary job, in a pool with no Max. Such a loop can always run a job itself, so it needs no step.

func (w *worker) Lead(loop func()) {
	w.moveToCounter(&w.pool.leaders, 0)
	defer func() { w.wasLoop = true }() // At the end, since the jobs that it serves are measured.
	loop()
	w.moveToCounter(&w.pool.active, 0)
}

func (w *worker) Serve(job Job) {
	p := w.pool
	w.moveToCounter(&p.active, 1)
	w.run(&p.shards[0], entry{job: job, queuedAt: p.timestamp()})
	w.moveToCounter(&p.leaders, 0)
}

// moveToCounter is setCounter for a caller without the lock. It also counts jobs as started.
func (w *worker) moveToCounter(count *int, jobs uint64) {
	p := w.pool
	p.mu.Lock()
	w.setCounter(count)
	p.leaderJobs += jobs
	p.rebalanceAndUnlock()
}
