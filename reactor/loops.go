package reactor

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/selector"
)

// dispatchForDialed keeps dialed connections out of a pool that has a Max. Handlers that wait
// for a backend could otherwise take every place that its replies need.
func (r *Reactor) dispatchForDialed() engine.Dispatch {
	if shared, ok := r.workers.shared.(*pool.Pool); ok && shared != r.workers.unlimited {
		return r.workers.dispatchTo(r.workers.unlimited)
	}
	return r.dispatch
}

func (r *Reactor) startLoops() (err error) {
	cfg := selector.Config{Sets: r.cfg.sets(), BusyPoll: r.cfg.BusyPoll, Portable: r.cfg.Portable}
	if r.cfg.Dispatch == LeaderFollower {
		r.leadAndFollow(&cfg)
	} else if r.workers.shared == Executor(r.workers.unlimited) {
		r.serveLoneTurns(&cfg)
	}
	if r.manager, err = selector.New(cfg); err != nil {
		return err
	}
	for _, s := range r.manager.Sets() {
		r.engine.Sets = append(r.engine.Sets, &engine.Set{SelectSet: s, Lone: &r.engine.Lone, SpareProcs: runtime.GOMAXPROCS(0) > cfg.Sets})
	}
	return nil
}

// serveLoneTurns makes each loop a worker of the shared pool, which runs a turn itself when it
// has found only one. That needs a pool with no Max, where a place is always free.
func (r *Reactor) serveLoneTurns(cfg *selector.Config) {
	loops, queue := make([]*loopJob, cfg.Sets), r.dispatch // Each entry belongs to its loop.
	cfg.Go = func(set int, loop func()) {
		loops[set] = &loopJob{loop: loop}
		r.workers.runUnlimited(set, loops[set])
	}
	r.dispatch = func(set int, jobs []engine.Job) (int, error) {
		if l := loops[set]; len(jobs) == 1 && l.leader != nil && r.engine.Sets[set].RunHere(l) {
			l.turn = jobs[0]
			return 1, nil
		}
		return queue(set, jobs)
	}
}

// loopJob is one worker's time as a SelectSet's loop.
type loopJob struct {
	loop   func()
	leader goroutine.Leader
	turn   engine.Job
}

func (l *loopJob) Run() { l.loop() }

func (l *loopJob) RunOn(w goroutine.Worker) {
	defer crashOnPanic()
	l.leader = w.(goroutine.Leader)
	l.leader.Lead(l.loop)
}

// Apply runs the turn that the loop has kept for itself.
func (l *loopJob) Apply() {
	turn := l.turn
	l.turn = nil
	l.leader.Serve(turn)
}

// leadAndFollow makes each loop a step of the shared pool, whose worker serves what it found.
func (r *Reactor) leadAndFollow(cfg *selector.Config) {
	found := make([]struct {
		jobs []engine.Job
		_    [64]byte // keeps the loops on cache lines of their own
	}, cfg.Sets)
	r.dispatch = func(set int, jobs []engine.Job) (int, error) {
		found[set].jobs = append(found[set].jobs, jobs...)
		return len(jobs), nil
	}
	cfg.Drive = func(s *selector.SelectSet) error {
		jobs := &found[s.Index()].jobs
		return r.workers.shared.(*pool.Pool).Lead(s.Index(), func() ([]engine.Job, bool) {
			defer crashOnPanic()
			clear(*jobs)
			*jobs = (*jobs)[:0]
			more := s.Select()
			return *jobs, more
		})
	}
}

// crashOnPanic is deferred by a loop that runs on a pool's worker. The pool would recover a panic
// and leave a server that answers nobody and cannot be closed. This ends the process, as a panic
// on any other goroutine does. A callback's panic never gets here, because its turn recovers it.
func crashOnPanic() {
	if value := recover(); value != nil {
		report := fmt.Sprintf("wharf: panic on an event loop: %v\n\n%s", value, debug.Stack())
		go func() { panic(report) }()
		select {}
	}
}
