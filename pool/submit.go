package pool

import (
	"context"
	"runtime"
	"time"
)

// Submit queues job. Submitted jobs leave the queue in the order they entered it.
//
// When the pool is full, Submit waits or returns ErrFull, as Config.Overload says.
// A job of the same pool never waits, as it might be waiting for itself: what it
// submits is taken over the limit. After Shutdown or Close, Submit returns ErrClosed.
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
		return nil // for whoever is given it to refuse
	}
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		job(ctx)
	}
}

func (p *Pool) submit(ctx context.Context, job Job) error {
	if !p.gate.tryEnter() {
		if err := p.overloaded(ctx); err != nil {
			return err
		}
	}
	err := p.enqueue(&p.shards[0], []Job{job}, true)
	if err != nil {
		p.gate.leave()
	}
	return err
}

// overloaded applies the overload policy. If it returns nil, the caller has entered the gate.
func (p *Pool) overloaded(ctx context.Context) error {
	g := &p.gate
	select {
	case <-g.shut:
		return ErrClosed
	default:
	}
	if p.cfg.Overload == Reject {
		g.rejected.Add(1)
		return ErrFull
	}
	// Often the workers lack only a CPU, and a yield is far cheaper than what follows.
	runtime.Gosched()
	if g.tryEnter() {
		return nil
	}
	if p.InJob() {
		g.force()
		return nil
	}
	return p.awaitRoom(ctx)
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
