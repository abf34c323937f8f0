package pool

import "runtime"

type step = func() (jobs []Job, more bool)

// Lead runs an event source in leader/follower style, and returns at once.
//
// A worker that does not count against Max, the leader, calls step until more is
// false, never twice at once. step may block, and its slice need only stay valid
// until the next call. When it returns jobs, the leader queues all but the first
// as Dispatch would, makes another worker leader, and runs the first itself as an
// ordinary worker. If Max allows no more workers, it queues them all and stays leader.
//
// Only step ends the calls, by returning false or by panicking, and Shutdown waits
// for that. Jobs that it returns during Shutdown run; after Close they are dropped.
func (p *Pool) Lead(shard int, step func() (jobs []Job, more bool)) error {
	if step == nil {
		return errNilJob
	}
	p.mu.Lock()
	defer p.settle()
	if p.state != open {
		return ErrClosed
	}
	p.appoint(order{shard: p.shard(shard), step: step})
	return nil
}

func (p *Pool) appoint(o order) {
	p.leaders++
	p.assign(o)
}

func (w *worker) lead(o order) {
	p, s := w.pool, o.shard
	for more := true; more; {
		// Workers that wake each other share one time slice. Without a yield they
		// would starve timers and every other goroutine on this CPU.
		runtime.Gosched()
		var jobs []Job
		for len(jobs) == 0 && more {
			jobs, more = o.step()
		}
		if len(jobs) == 0 {
			return
		}
		first := entry{job: jobs[0], at: p.stamp()}
		serving := w.stepDown()
		if serving {
			jobs = jobs[1:]
		}
		call, err := s.push(jobs, first, draining)

		p.mu.Lock()
		if err != nil {
			p.dropped += uint64(len(jobs))
		}
		if serving && more {
			p.appoint(o) // only now: the next step may overwrite jobs
		}
		if call {
			p.calls.Push(s)
		}
		p.settle()

		if serving {
			w.run(s, first)
			w.serve(s, false)
			return
		}
	}
}

// stepDown turns a leader into an ordinary worker, if there is a place for one.
func (w *worker) stepDown() bool {
	p := w.pool
	p.mu.Lock()
	defer p.mu.Unlock() // the caller settles, once it has appointed a successor
	if p.active >= p.cfg.Max || p.state == closed {
		return false
	}
	w.countAs(&p.active)
	p.ledJobs++
	return true
}

// Lead and Serve are for an event loop that is a job of a pool with no Max, and so needs no step.

func (w *worker) Lead(loop func()) {
	w.moveTo(&w.pool.leaders, 0)
	defer func() { w.wasLoop = true }() // At the end, since the jobs that it serves are measured.
	loop()
	w.moveTo(&w.pool.active, 0)
}

func (w *worker) Serve(job Job) {
	p := w.pool
	w.moveTo(&p.active, 1)
	w.run(&p.shards[0], entry{job: job, at: p.stamp()})
	w.moveTo(&p.leaders, 0)
}

func (w *worker) moveTo(count *int, jobs uint64) {
	p := w.pool
	p.mu.Lock()
	w.countAs(count)
	p.ledJobs += jobs
	p.settle()
}
