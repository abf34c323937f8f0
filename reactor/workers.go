package reactor

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/fault"
	"github.com/wharf/wharf/pool"
)

// workers is every executor that runs a Reactor's jobs.
type workers struct {
	// Fixed.
	shared Executor // for the connectors that have none of their own
	// unlimited runs what must never wait for a place: calls of Go, handshakes, file reads, and
	// dialed connections' turns. By default it is the shared pool too.
	unlimited *pool.Pool
	owned     []*pool.Pool

	limited atomic.Pointer[[]*pool.Pool] // the pools that may have a Max; replaced under mu

	foreign foreignWorkers

	mu fault.SharedMutex
}

func (w *workers) start(cfg Config) (err error) {
	w.limited.Store(new([]*pool.Pool))
	w.foreign.sets = make([]spareWorkers, cfg.sets())
	w.shared = cfg.Executor
	unlimited := pool.Config{Min: pool.None, Max: math.MaxInt32}
	if cfg.Executor == nil && cfg.Pool.Max == 0 {
		unlimited = cfg.Pool
		unlimited.Max = math.MaxInt32
	} else if cfg.Executor == nil {
		if w.shared, err = w.newPool(cfg, cfg.Pool); err != nil {
			return err
		}
	}
	if w.unlimited, err = w.newPool(cfg, unlimited); err != nil {
		w.stop()
		return err
	}
	if w.shared == nil {
		w.shared = w.unlimited
	}
	return nil
}

func (w *workers) newPool(cfg Config, p pool.Config) (*pool.Pool, error) {
	p.Shards, p.Logger = cmp.Or(p.Shards, cfg.sets()), cmp.Or(p.Logger, cfg.Logger)
	started, err := pool.New(p)
	if err != nil {
		return nil, fmt.Errorf("reactor: Config.Pool: %w", err)
	}
	w.owned = append(w.owned, started)
	return started, nil
}

func (w *workers) stop() {
	for _, p := range w.owned {
		_ = p.Shutdown(context.Background()) // It fails only when its context ends.
	}
}

// blocking finds out which worker is calling only if there is a Max to free a place under.
func (w *workers) blocking(wait func()) {
	if limited := *w.limited.Load(); len(limited) > 0 {
		pool.Blocking(wait, limited...)
	} else {
		wait()
	}
}

// includeCaller reports whether the caller is running one of the Reactor's jobs.
func (w *workers) includeCaller() bool {
	return w.foreign.includeCaller() || w.unlimited.InJob() || slices.ContainsFunc(*w.limited.Load(), (*pool.Pool).InJob)
}

// executor returns a connector's own Executor as the engine uses it, or the shared one for nil.
func (w *workers) executor(own Executor) engine.Executor {
	if own == nil {
		own = w.shared
	}
	p, ok := own.(*pool.Pool)
	if !ok {
		return &foreignExecutor{own, &w.foreign}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if limited := *w.limited.Load(); p != w.unlimited && !slices.Contains(limited, p) {
		w.limited.Store(new(append(slices.Clip(limited), p)))
	}
	return poolExecutor{p}
}

// executorForDialed keeps dialed connections out of a pool that has a Max. Handlers that wait
// for a backend could otherwise take every place that its replies need.
func (w *workers) executorForDialed() engine.Executor {
	if _, ok := w.shared.(*pool.Pool); ok {
		return poolExecutor{w.unlimited}
	}
	return w.executor(nil)
}

// poolExecutor gives each SelectSet a shard of a pool.
type poolExecutor struct{ pool *pool.Pool }

func (e poolExecutor) Dispatch(set int, jobs []engine.Job) (int, error) {
	if err := e.pool.Dispatch(set, jobs); err != nil {
		return 0, err
	}
	return len(jobs), nil
}

func (e poolExecutor) Submit(set int, job engine.Job) error {
	return e.pool.Dispatch(set, []engine.Job{job})
}
