package reactor

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/selector"
)

func (r *Reactor) setCount() int { return cmp.Or(r.cfg.SelectSets, runtime.GOMAXPROCS(0)) }

func (r *Reactor) startWorkers() (err error) {
	executor := r.cfg.Executor
	if executor == nil {
		cfg := r.cfg.Pool
		cfg.Shards = cmp.Or(cfg.Shards, r.setCount())
		cfg.Logger = cmp.Or(cfg.Logger, r.cfg.Logger)
		if executor, err = pool.New(cfg); err != nil {
			return fmt.Errorf("reactor: Config.Pool: %w", err)
		}
	}
	r.pool, _ = executor.(*pool.Pool)
	r.dispatch = r.dispatchTo(executor)
	return nil
}

func (r *Reactor) stopWorkers() {
	if r.cfg.Executor == nil {
		_ = r.pool.Shutdown(context.Background()) // It fails only when its context ends.
	}
}

// dispatchTo needs mu, once the Reactor is in use.
func (r *Reactor) dispatchTo(executor Executor) engine.Dispatch {
	p, ok := executor.(*pool.Pool)
	if !ok {
		return func(_ int, jobs []engine.Job) (int, error) {
			for i, job := range jobs {
				if err := executor.Submit(job.Run); err != nil {
					return i, err
				}
			}
			return len(jobs), nil
		}
	}
	if pools := *r.pools.Load(); !slices.Contains(pools, p) {
		r.pools.Store(new(append(slices.Clip(pools), p)))
	}
	return func(set int, jobs []engine.Job) (int, error) {
		if err := p.Dispatch(set, jobs); err != nil {
			return 0, err
		}
		return len(jobs), nil
	}
}

func (r *Reactor) startLoops() (err error) {
	cfg := selector.Config{Sets: r.setCount(), BusyPoll: r.cfg.BusyPoll}
	if r.cfg.Dispatch == LeaderFollower {
		// A loop's turns wait in found for the step to return, since its worker serves them.
		found := make([]struct {
			jobs []engine.Job
			_    [64]byte
		}, cfg.Sets)
		r.dispatch = func(set int, jobs []engine.Job) (int, error) {
			found[set].jobs = append(found[set].jobs, jobs...)
			return len(jobs), nil
		}
		cfg.Drive = func(s *selector.SelectSet) error {
			jobs := &found[s.Index()].jobs
			return r.pool.Lead(s.Index(), func() ([]engine.Job, bool) {
				clear(*jobs)
				*jobs = (*jobs)[:0]
				more := s.Select()
				return *jobs, more
			})
		}
	}
	if r.manager, err = selector.New(cfg); err != nil {
		return err
	}
	for _, s := range r.manager.Sets() {
		r.engine.Sets = append(r.engine.Sets, &engine.Set{SelectSet: s})
	}
	return nil
}
