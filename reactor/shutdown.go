package reactor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/wharf/wharf/endpoint"
)

const (
	// drainTime bounds the shutdown that Run and Serve make.
	drainTime = 30 * time.Second
	// abortGrace is how long an abort waits for callbacks that are not blocked.
	abortGrace = 100 * time.Millisecond
	// settleTime is how long idle connections stay open for what busy ones may send them.
	settleTime = 250 * time.Millisecond
)

// A service is a socket that the Reactor serves, with all that came of it. Both
// methods stop its intake, and may be repeated.
type service interface {
	// drain lets what has arrived be handled. The result is closed when it has been.
	drain() <-chan struct{}
	// abort closes the descriptors now, and returns how many connections that cut off.
	abort(cause error) int
}

// Serve waits until ctx ends, then shuts down, allowing 30 seconds for that. It also
// returns if the Reactor is stopped by another call.
func (r *Reactor) Serve(ctx context.Context) error {
	select {
	case <-ctx.Done():
	case <-r.stopped:
	}
	ctx, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	return r.Shutdown(ctx)
}

// Shutdown stops accepting, delivers the whole messages that have arrived, and
// closes each connection without losing output: the dialed ones last, since handlers
// may need them. Idle ones stay open for up to 250 ms while others are still handling
// messages, which may be meant for them. A handler with OnShutdown closes its own.
// Shutdown returns nil once no goroutine or descriptor is left.
//
// If ctx ends first, it aborts the remaining connections and returns an error that
// says how many, without waiting for blocked callbacks. Their OnClose still follows.
func (r *Reactor) Shutdown(ctx context.Context) error {
	r.seal()
	r.mu.Lock()
	connectors := r.connectors()
	r.mu.Unlock()
	settle(ctx, connectors...)
	r.stopping.Do(r.beginStop)
	return await(ctx, r.stopped, r.abort)
}

// Close aborts every connection and frees every descriptor. It does not wait for
// blocked callbacks. It may be repeated, and always returns nil.
func (r *Reactor) Close() error {
	r.abort(fmt.Errorf("%w: the reactor was closed", endpoint.ErrAborted))
	awaitBriefly(r.stopped)
	return nil
}

func (r *Reactor) beginStop() {
	var drained []<-chan struct{}
	for _, s := range r.seal() {
		drained = append(drained, s.drain())
	}
	go func() {
		for _, done := range drained {
			<-done
		}
		<-r.dialed.Drain()
		r.stopLoops()
		r.stopWorkers()
		close(r.stopped)
	}()
}

func (r *Reactor) abort(cause error) (n int) {
	for _, s := range r.seal() {
		n += s.abort(cause)
	}
	n += r.dialed.Abort(cause)
	r.stopping.Do(r.beginStop)
	r.stopLoops()
	return n
}

func (r *Reactor) stopLoops() {
	r.manager.Close()
	r.engine.Buffers.Close()
	r.engine.Log.Flush()
}

// seal refuses new services, and returns those that there are.
func (r *Reactor) seal() []service {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	return slices.Clone(r.services)
}

func (r *Reactor) shutdownService(ctx context.Context, s service) error {
	done := s.drain()
	err := await(ctx, done, s.abort)
	select {
	case <-done:
		r.forget(s)
	default: // Callbacks are blocked, and the Reactor's Shutdown must still wait for them.
	}
	return err
}

// settle lets the connectors handle what has arrived before any of their connections
// closes, since a message on one may be meant for another. A handler that blocks for
// long must not keep them all open, so it gives up early.
func settle(ctx context.Context, connectors ...*Connector) {
	limit := settleTime
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/4)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, c := range connectors {
		c.stopAccepting()
	}
	for pause := time.Millisecond; ; pause *= 2 {
		settled := true
		for _, c := range connectors {
			settled = c.host.Settle() && settled
		}
		if settled {
			return
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// await waits for done, or aborts when ctx ends.
func await(ctx context.Context, done <-chan struct{}, abort func(cause error) int) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
	}
	n := abort(fmt.Errorf("%w: shutdown ran out of time: %w", endpoint.ErrAborted, context.Cause(ctx)))
	if finished := awaitBriefly(done); finished && n == 0 {
		return nil
	}
	return fmt.Errorf("reactor: shutdown aborted %d connection(s): %w", n, ctx.Err())
}

func awaitBriefly(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-time.After(abortGrace):
		return false
	}
}
