package reactor

import (
	"time"

	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/pool"
)

// startLoops has a worker lead each SelectSet's loop. If it fails, closeLoops must follow.
func (r *Reactor) startLoops() error {
	handsOver := r.cfg.Dispatch == LeaderFollower
	// The user's pool may be stopped first, so it gets the loops only if the user asks for that.
	home := r.workers.unlimited
	if r.cfg.Executor == nil || handsOver {
		home = r.workers.shared.(*pool.Pool)
	}
	cfg := selector.Config{Epoch: time.Now(), BusyPoll: r.cfg.BusyPoll, Portable: r.cfg.Portable}
	for cfg.Index = range r.cfg.sets() {
		set, err := r.engine.AddSet(cfg, poolExecutor{home}, handsOver)
		if err != nil {
			return err
		}
		if err := home.Lead(cfg.Index, set.Step); err != nil {
			go set.Step() // Only its loop can close a set.
			return err
		}
	}
	return nil
}

func (r *Reactor) closeLoops() {
	for _, set := range r.engine.Sets {
		set.Close()
	}
}
