package reactor

import (
	"sync"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/goroutine"
)

// foreignExecutor is an Executor that is not a pool, and so does not know its goroutines.
type foreignExecutor struct {
	executor Executor
	workers  *foreignWorkers
}

func (e *foreignExecutor) Dispatch(set int, jobs []engine.Job) (int, error) {
	for i, job := range jobs {
		if err := e.Submit(set, job); err != nil {
			return i, err
		}
	}
	return len(jobs), nil
}

func (e *foreignExecutor) Submit(set int, job engine.Job) error {
	w := e.workers.take(set)
	w.job = job
	err := e.executor.Submit(w.run)
	if err != nil {
		w.putBack()
	}
	return err
}

// foreignWorkers stand for the goroutines of such Executors, one for each job that has not ended.
type foreignWorkers struct {
	sets []spareWorkers
	tags sync.Map // of all, as a set of goroutine.Tag
}

type spareWorkers struct {
	mu      sync.Mutex
	workers []*foreignWorker
	_       engine.CacheLine
}

func (all *foreignWorkers) includeCaller() bool {
	_, found := all.tags.Load(goroutine.CurrentTag())
	return found
}

func (all *foreignWorkers) take(set int) (w *foreignWorker) {
	spare := &all.sets[set]
	spare.mu.Lock()
	defer spare.mu.Unlock()
	if last := len(spare.workers) - 1; last >= 0 {
		w = spare.workers[last]
		spare.workers = spare.workers[:last]
		return w
	}
	w = &foreignWorker{tag: goroutine.NewTag(), spare: spare}
	w.run = func() { w.tag.Call(w.runJob) }
	all.tags.Store(w.tag, nil)
	return w
}

// foreignWorker is a goroutine.Worker that cannot give its place to another.
type foreignWorker struct {
	tag   goroutine.Tag
	spare *spareWorkers
	run   func()
	job   engine.Job
}

func (w *foreignWorker) runJob() {
	defer w.putBack()
	goroutine.Run(w.job, w)
}

func (w *foreignWorker) putBack() {
	w.job = nil
	w.spare.mu.Lock()
	defer w.spare.mu.Unlock()
	w.spare.workers = append(w.spare.workers, w)
}

func (w *foreignWorker) Identity() goroutine.Identity { return goroutine.Identity{Tag: w.tag} }

func (w *foreignWorker) IsCaller() bool { return w.tag == goroutine.CurrentTag() }
func (*foreignWorker) StandAside()      {}
func (*foreignWorker) ComeBack()        {}
