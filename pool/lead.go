package pool

import (
	"runtime"
	"sync/atomic"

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
	l := &loop{pool: p, shard: p.shard(shard)}
	var run func()
	run = func() { l.runSteps(step, run) }

	p.mu.Lock()
	defer p.rebalanceAndUnlock()
	if p.state != open {
		return ErrClosed
	}
	l.assignLeader(run)
	return nil
}

// runSteps returns when the steps have ended, or when it has appointed another worker to call run.
func (l *loop) runSteps(step func() ([]Job, bool), run func()) {
	for more := true; more; {
		var jobs []Job
		jobs, more = step()
		if len(jobs) == 0 {
			continue
		}
		kept := l.Keep(jobs[0])
		if kept == nil {
			l.queue(jobs)
			runtime.Gosched()
			continue
		}
		l.queue(jobs[1:])
		if more {
			l.Appoint(run) // Only now, because the next step may overwrite jobs.
		}
		kept.Apply()
		return
	}
}

func (l *loop) queue(jobs []Job) {
	p := l.pool
	needWorker, err := l.shard.push(jobs, entry{queuedAt: p.timestamp()}, draining)
	if needWorker {
		p.requestWorker(l.shard)
	}
	if err != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.dropped += uint64(len(jobs))
	}
}

func init() {
	goroutine.NewLoop = func(pool any, shard int) (goroutine.Loop, error) {
		p := pool.(*Pool)
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.state != open {
			return nil, ErrClosed
		}
		return &loop{pool: p, shard: p.shard(shard)}, nil
	}
}

// loop is a goroutine.Loop, whose methods are documented there.
//
// To run a job, the leader swaps roles with an idle worker, the follower. It uses that worker's place
// under Max, and the follower counts as the leader. So no count changes, and no lock of the pool's is needed.
type loop struct {
	pool  *Pool
	shard *shard

	// The leader only, and whoever appoints the next.
	leader, follower *worker

	away atomic.Pointer[worker] // the leader, while it has a follower
	_    cacheLine
}

func (l *loop) Appoint(run func()) {
	if l.away.Swap(nil) != nil {
		l.follower.assignment = assignment{shard: l.shard, loop: l, run: run}
		l.follower.wake <- struct{}{}
		return
	}
	l.pool.mu.Lock()
	l.assignLeader(run)
	l.pool.rebalanceAndUnlock()
}

// assignLeader needs Pool.mu.
func (l *loop) assignLeader(run func()) {
	p := l.pool
	p.leaders++
	p.wakeLater(p.takeIdle(), assignment{shard: l.shard, loop: l, run: run})
}

// lead is one worker's time as the leader.
func (w *worker) lead(l *loop, run func()) {
	// Workers that wake each other share one time slice. Without a yield they
	// would starve timers and every other goroutine on this CPU.
	runtime.Gosched()
	w.counter = &w.pool.leaders
	l.leader = w
	run()
}

func (l *loop) Keep(job Job) goroutine.Kept {
	if l.away.Load() != nil {
		return nil // It has kept one already.
	}
	l.follower = l.shard.takeParked()
	if l.follower == nil {
		l.follower = l.pool.takePlace()
	}
	if l.follower == nil {
		return nil
	}
	w := l.leader
	w.counter = &l.pool.active
	w.kept = job
	w.follower = l.follower
	l.away.Store(w)
	return (*away)(w)
}

// takePlace returns an idle worker that now counts as active, or nil if Max allows none.
func (p *Pool) takePlace() *worker {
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

// away is a leader that has kept a job.
type away worker

func (a *away) Apply() {
	w := (*worker)(a)
	s := w.assignment.shard
	s.served.Add(1)
	w.run(s, entry{job: w.kept, queuedAt: w.pool.timestamp()})
	a.Cancel()
}

func (a *away) Cancel() {
	w := (*worker)(a)
	w.kept = nil
	if l := w.assignment.loop; l.away.CompareAndSwap(w, nil) {
		w.counter = &w.pool.leaders
		w.follower.rest(l.shard)
	}
	w.follower = nil
}
