package reactor

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/goroutine"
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

	mu      sync.Mutex
	foreign map[goroutine.ID]struct{} // goroutines of other executors that are running a job
}

func (w *workers) start(cfg Config) (err error) {
	w.limited.Store(new([]*pool.Pool))
	w.foreign = map[goroutine.ID]struct{}{}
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

func (w *workers) runUnlimited(set int, job engine.Job) {
	if w.unlimited.Dispatch(set, []engine.Job{job}) != nil {
		go job.Run() // The pool stops after the last connection, so this job has little to do.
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
	w.mu.Lock()
	_, foreign := w.foreign[goroutine.Current()]
	w.mu.Unlock()
	return foreign || w.unlimited.InJob() || slices.ContainsFunc(*w.limited.Load(), (*pool.Pool).InJob)
}

func (w *workers) dispatchTo(executor Executor) engine.Dispatch {
	p, ok := executor.(*pool.Pool)
	if !ok {
		return func(_ int, jobs []engine.Job) (int, error) {
			for i, job := range jobs {
				if err := executor.Submit(func() { w.runForeign(job) }); err != nil {
					return i, err
				}
			}
			return len(jobs), nil
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if limited := *w.limited.Load(); p != w.unlimited && !slices.Contains(limited, p) {
		w.limited.Store(new(append(slices.Clip(limited), p)))
	}
	return func(set int, jobs []engine.Job) (int, error) {
		if err := p.Dispatch(set, jobs); err != nil {
			return 0, err
		}
		return len(jobs), nil
	}
}

// runForeign runs a job on an executor that is not a pool, and so does not know its goroutines.
func (w *workers) runForeign(job engine.Job) {
	id := goroutine.Current()
	w.mu.Lock()
	w.foreign[id] = struct{}{}
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.foreign, id)
	}()
	if turn, ok := job.(goroutine.Job); ok {
		turn.RunOn(foreignWorker(id))
	} else {
		job.Run()
	}
}

// foreignWorker cannot give its place to another.
type foreignWorker goroutine.ID

func (f foreignWorker) ID() goroutine.ID { return goroutine.ID(f) }
func (foreignWorker) StandAside()        {}
func (foreignWorker) ComeBack()          {}
