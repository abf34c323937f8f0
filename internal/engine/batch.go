package engine

import (
	"sync/atomic"
	"time"
)

// An Executor is where jobs run. Any goroutine may call it, and it never waits.
type Executor interface {
	// Dispatch hands over jobs of one set. It returns how many it placed, and why it refused the next.
	Dispatch(set int, jobs []Job) (int, error)
	// Submit is Dispatch for one job, with no slice to allocate.
	Submit(set int, job Job) error
}

// Batch collects the jobs that one cycle of a loop finds, and dispatches them together
// when the cycle ends.
type Batch struct {
	// Fixed.
	Set      *Set
	Executor Executor
	// Refused is called for a job that the executor would not take. It must not wait.
	Refused func(job Job, err error)

	jobs []Job // loop only
	left atomic.Int64
}

// Add queues a job. Loop only.
func (b *Batch) Add(job Job) {
	if len(b.jobs) == 0 {
		b.Set.batches = append(b.Set.batches, b)
	}
	b.jobs = append(b.jobs, job)
}

// Submit dispatches one job now. Any goroutine may call it.
func (b *Batch) Submit(job Job) {
	if err := b.Executor.Submit(b.Set.Index(), job); err != nil {
		b.Refused(job, err)
	}
}

// Stamp makes Left return the present time, for a turn that starts outside any batch.
func (b *Batch) Stamp() { b.left.Store(int64(b.Set.Now())) }

// Left returns when the last batch was dispatched, by the set's clock. It stands for the
// start of each of its turns, which saves them reading the clock.
func (b *Batch) Left() time.Duration { return time.Duration(b.left.Load()) }

func (b *Batch) dispatch(jobs []Job) {
	for len(jobs) > 0 {
		n, err := b.Executor.Dispatch(b.Set.Index(), jobs)
		if err == nil {
			return
		}
		b.Refused(jobs[n], err)
		jobs = jobs[n+1:]
	}
}

// Lone says that a loop has woken for a single turn, which has one message to deliver and
// has written nothing yet. On a busy server it is always false, and so costs only a read.
type Lone struct{ is atomic.Bool }

// Set changes it.
func (l *Lone) Set(is bool) {
	if l.is.Load() != is {
		l.is.Store(is)
	}
}

// Take makes it false, and reports whether it was true.
func (l *Lone) Take() bool { return l.is.Load() && l.is.Swap(false) }
