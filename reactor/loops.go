package reactor

import (
	"github.com/wharf/wharf/internal/engine"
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
			return r.workers.shared.(*pool.Pool).Lead(s.Index(), func() ([]engine.Job, bool) {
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
