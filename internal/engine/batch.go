package engine

import (
	"sync/atomic"
	"time"
)

// Dispatch hands the jobs that one cycle of a set found to the workers, on that
// set's loop. It returns how many it placed, and why it refused the next.
type Dispatch func(set int, jobs []Job) (int, error)

// Batch collects the turns that one cycle of a loop finds, and dispatches them together
// when the cycle ends.
type Batch struct {
	// Fixed.
	Set      *Set
	Dispatch Dispatch
	// Refused is called, on the loop, for a job that the executor would not take.
	Refused func(job Job, err error)

	jobs []Job // loop only
	left atomic.Int64
}

// Add queues a job. Loop only.
func (b *Batch) Add(job Job) {
	if len(b.jobs) == 0 {
		b.Set.Defer(b)
	}
	b.jobs = append(b.jobs, job)
}

// Left returns when the last batch was dispatched, by the set's clock. It stands for the
// start of each of its turns, which saves them reading the clock.
func (b *Batch) Left() time.Duration { return time.Duration(b.left.Load()) }

// Apply dispatches the jobs.
func (b *Batch) Apply() {
	b.Set.Lone.Set(len(b.jobs) == 1)
	b.left.Store(int64(b.Set.Now()))
	for next := 0; next < len(b.jobs); next++ {
		n, err := b.Dispatch(b.Set.Index(), b.jobs[next:])
		if err == nil {
			break
		}
		next += n
		b.Refused(b.jobs[next], err)
	}
	clear(b.jobs)
	b.jobs = b.jobs[:0]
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
