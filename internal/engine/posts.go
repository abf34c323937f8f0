package engine

import (
	"sync"

	"github.com/wharf/wharf/internal/goroutine"
)

// Posts is a set's list of the jobs that gain by a short wait, such as a flush that more writes
// may join. They start after the jobs that are queued now, and the goroutines that are runnable.
// Any goroutine may use it.
type Posts struct {
	set     *Set
	resumed chan struct{}
	resume  func()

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
	p.yield()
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

func (p *Posts) init(set *Set) {
	p.set = set
	p.resumed = make(chan struct{})
	p.resume = func() { p.resumed <- struct{}{} }
}

// yield lets the goroutines run that are runnable on this P. runtime.Gosched would also wait for those
// that have been preempted, which on a busy machine takes 10 ms for each, and it takes a lock of the
// whole process. A new goroutine runs first, unless a newer one moves it to the back.
func (p *Posts) yield() {
	go p.resume()
	go func() {}()
	<-p.resumed
}
