package engine

import (
	"runtime"
	"sync"

	"github.com/wharf/wharf/internal/goroutine"
)

// Posts is a set's list of the jobs that gain by a short wait, such as a flush that more writes
// may join. They start after the jobs that are queued now, and the goroutines that are runnable.
// Any goroutine may use it.
type Posts struct {
	set *Set

	mu          sync.Mutex
	jobs, spare []Job
}

// Add lists a job.
func (p *Posts) Add(job Job) {
	p.mu.Lock()
	first := len(p.jobs) == 0
	p.jobs = append(p.jobs, job)
	p.mu.Unlock()
	if first {
		p.set.Chores.Submit(p)
	}
}

// Run is RunOn without a worker.
func (p *Posts) Run() { p.RunOn(nil) }

// RunOn runs the first job, and queues the others, so that any number of workers can share them
// and none waits for one that blocks.
func (p *Posts) RunOn(w goroutine.Worker) {
	runtime.Gosched() // A worker that has just been woken runs ahead of every other goroutine.
	p.mu.Lock()
	jobs := p.jobs
	p.jobs, p.spare = p.spare, nil
	p.mu.Unlock()

	first := jobs[0]
	p.set.Chores.dispatch(jobs[1:])
	clear(jobs)
	p.mu.Lock()
	p.spare = jobs[:0]
	p.mu.Unlock()
	goroutine.Run(first, w)
}
