package pool

import (
	"context"
	"errors"
	"fmt"
)

// state is a phase in the life of a pool. It only moves forward.
type state uint8

const (
	open     state = iota
	draining       // Shutdown: nothing new is accepted, and the queue still runs
	closed         // Close: the queue is gone too
)

var errShutdownFromJob = errors.New("pool: Shutdown has begun, but cannot wait for the job that called it")

// Shutdown refuses new jobs, drops scheduled ones that are not yet due, and waits
// until the queue has run and no goroutine is left. If ctx ends first, it returns
// an error that wraps the cause, and the pool goes on draining: call Close to give
// up. Called from a job of p, it returns an error instead of waiting for itself.
func (p *Pool) Shutdown(ctx context.Context) error {
	p.stop(draining)
	if p.InJob() {
		return errShutdownFromJob
	}
	select {
	case <-p.done:
		return nil
	case <-ctx.Done():
	}
	st := p.Stats()
	if st.Workers == 0 && st.Queued == 0 {
		<-p.done // no job is left, so this takes a moment at most
		return nil
	}
	return fmt.Errorf("pool: shutdown left %d jobs running, %d queued and %d steps: %w",
		st.Running+st.Waiting, st.Queued, st.Leaders, context.Cause(ctx))
}

// Close refuses new jobs, drops the queued and scheduled ones, cancels the contexts
// of those that run, and returns how many this call dropped. It does not wait, so a
// job may call it; the last goroutine ends once the last job has returned.
func (p *Pool) Close() (dropped int) {
	dropped = p.stop(closed)
	p.cancel(ErrClosed)
	return dropped
}

func (p *Pool) stop(to state) (dropped int) {
	p.mu.Lock()
	defer p.rebalanceAndUnlock()
	if p.state >= to {
		return 0
	}
	if p.state == open {
		close(p.permits.stopped)
		p.shrinker.stop()
		dropped = p.dropTimers()
	}
	p.state = to
	for i := range p.shards {
		dropped += p.shards[i].stop(to)
	}
	p.dropped += uint64(dropped)
	return dropped
}

// finishIfEmpty ends a stopped pool once it has no worker and will need none.
func (p *Pool) finishIfEmpty() {
	if p.goroutines > 0 || p.finished {
		return
	}
	for i := range p.shards {
		if p.shards[i].hasRequest() {
			return // A job got in just before the stop, and its request is about to arrive.
		}
	}
	p.finished = true
	p.monitor.stop()
	releaseAnts := p.finishAnts()
	go func() { // the caller may be one of the goroutines that ants waits for
		defer close(p.done)
		p.cancel(ErrClosed)
		releaseAnts()
	}()
}
