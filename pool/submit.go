package pool

import (
	"context"
	"runtime"
	"time"
)

// Submit queues job. Submitted jobs leave the queue in the order they entered it.
//
// When the pool is full, Submit waits or returns ErrFull, as Config.Overload says.
// A job of the same pool never waits, since it might be waiting for itself. What it
// submits is accepted over the limit. After Shutdown or Close, Submit returns ErrClosed.
func (p *Pool) Submit(job func()) error {
	if job == nil {
		return errNilJob
	}
	return p.submit(context.Background(), funcJob(job))
}

// SubmitContext is Submit with contexts. ctx bounds only the wait for room: if it
// ends first, its cause is returned and job does not run. The context that job
// gets has ctx's values, and is cancelled by Close. See also [WithTimeout].
func (p *Pool) SubmitContext(ctx context.Context, job func(context.Context)) error {
	if job == nil {
		return errNilJob
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return p.submit(ctx, &contextJob{Context: p.ctx, values: ctx, job: job})
}

// WithTimeout gives job a time limit: its context ends limit after each run
// starts. Time in the queue does not count, and job must heed the context.
func WithTimeout(limit time.Duration, job func(context.Context)) func(context.Context) {
	if job == nil {
		return nil // Whoever is given this job will refuse it.
	}
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		job(ctx)
	}
}

func (p *Pool) submit(ctx context.Context, job Job) error {
	if !p.permits.tryAcquire() {
		if err := p.overloaded(ctx); err != nil {
			return err
		}
	}
	err := p.enqueue(&p.shards[0], []Job{job}, true)
	if err != nil {
		p.permits.release()
	}
	return err
}

// overloaded applies the overload policy. If it returns nil, the caller has a permit.
func (p *Pool) overloaded(ctx context.Context) error {
	sem := &p.permits
	select {
	case <-sem.stopped:
		return ErrClosed
	default:
	}
	if p.cfg.Overload == Reject {
		sem.rejected.Add(1)
		return ErrFull
	}
	// The workers may only be waiting for a CPU, and yielding is far cheaper than waiting in line.
	runtime.Gosched()
	if sem.tryAcquire() {
		return nil
	}
	if p.InJob() {
		sem.acquireOverLimit()
		return nil
	}
	return p.awaitPermit(ctx)
}

// funcJob makes a func a Job without allocating.
type funcJob func()

func (f funcJob) Run() { f() }

// contextJob is both a job and the context that it is given.
type contextJob struct {
	context.Context // the pool's
	values          context.Context
	job             func(context.Context)
}

func (j *contextJob) Run() { j.job(j) }

// Value asks the pool's context first, because package context finds the source
// of a cancellation through Value.
func (j *contextJob) Value(key any) any {
	if v := j.Context.Value(key); v != nil {
		return v
	}
	return j.values.Value(key)
}
