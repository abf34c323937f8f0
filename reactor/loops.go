package reactor

import (
	"fmt"
	"runtime/debug"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/selector"
)

// startLoops runs each SelectSet's loop on a worker, the leader, which queues the jobs that it finds.
// It may keep the first for itself, and Config.Dispatch says when.
func (r *Reactor) startLoops() (err error) {
	// The user's pool may be stopped first, so it gets the loops only if the user asks for that.
	home := r.workers.unlimited
	if r.cfg.Executor == nil || r.cfg.Dispatch == LeaderFollower {
		home = r.workers.shared.(*pool.Pool)
	}
	loops := make([]loop, r.cfg.sets())
	for i := range loops {
		loops[i] = loop{home: poolExecutor{home}, policy: r.cfg.Dispatch}
		if loops[i].leaders, err = goroutine.NewLoop(home, i); err != nil {
			return err
		}
	}
	r.manager, err = selector.New(selector.Config{
		Sets: len(loops), BusyPoll: r.cfg.BusyPoll, Portable: r.cfg.Portable,
		Go: func(set int, run func()) { loops[set].appoint(run) },
	})
	if err != nil {
		return err
	}
	for i, set := range r.manager.Sets() {
		loops[i].set = set
		r.engine.AddSet(set, loops[i].keep)
	}
	return nil
}

// loop joins one SelectSet to the pool whose workers run it. Its fields are fixed once it has work.
type loop struct {
	set     *selector.SelectSet
	home    engine.Executor
	leaders goroutine.Loop
	policy  Dispatch
	run     func()
}

func (l *loop) appoint(run func()) {
	if l.run == nil {
		l.run = func() {
			defer crashOnPanic()
			run()
		}
	}
	l.leaders.Appoint(l.run)
}

// keep reports whether the leader will run the first job itself. Under LeaderFollower it appoints
// the next leader first. Under Queued it keeps only a lone job, and leaves that to the standby.
func (l *loop) keep(executor engine.Executor, jobs []engine.Job) bool {
	take := l.set.HandOver
	if l.policy == Queued {
		take = l.set.RunHere
	}
	if executor != l.home || l.policy == Queued && len(jobs) > 1 {
		return false
	}
	kept := l.leaders.Keep(jobs[0])
	if kept == nil {
		return false
	}
	if !take(kept) {
		kept.Cancel()
		return false
	}
	return true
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
