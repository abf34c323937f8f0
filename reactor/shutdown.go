package reactor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/wharf/wharf/endpoint"
)

const (
	// drainTime bounds the shutdown that Run and Serve make.
	drainTime = 30 * time.Second
	// closeGrace is how long Close lets the connections that were closing deliver their output.
	closeGrace = time.Second
	// abortGrace is how long an abort waits for callbacks that are not blocked.
	abortGrace = 100 * time.Millisecond
	// dialedGrace bounds how long one connector's shutdown waits for dialed connections' callbacks.
	// Those are not told of it, and may run for as long as their connections last.
	dialedGrace = 5 * time.Second
	// maxBusyPoll is the longest pause between two looks at whether anything is still busy.
	maxBusyPoll = 8 * time.Millisecond
)

var errShutdownInCallback = errors.New("reactor: Shutdown has begun, but cannot wait for the callback that called it")

// A service is a socket that the Reactor serves.
type service interface {
	// stopIntake takes no more connections, and returns those that there are. It may be repeated.
	stopIntake() drainer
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

// Shutdown stops accepting, waits for the work that had begun and for what that work starts, and
// then closes each connection without losing output. That work is the messages that have begun to
// arrive, handshakes, callbacks, calls of Do and Go, and reserved replies. It may write to idle
// connections, so those stay open meanwhile, for up to three quarters of the time allowed.
// A handler with OnShutdown or OnDrain closes its own connection, and a Pipe flows until its
// peers end it. Dialed connections close last, since handlers may need them.
// Shutdown returns nil once no goroutine or descriptor is left.
//
// If ctx ends first, it resets the remaining connections and returns an error that says how
// many, without waiting for blocked callbacks. Their OnClose still follows. If a timeout
// or MaxBuffered drops output meanwhile, the error wraps [endpoint.ErrUndelivered] and counts
// those connections. A peer's own reset is no error.
//
// Called from a callback, it begins the shutdown, with ctx's deadline, and returns an error
// instead of waiting for itself.
func (r *Reactor) Shutdown(ctx context.Context) error {
	return r.outsideCallbacks(ctx, func(ctx context.Context) error {
		accepted := r.stopIntake()
		losses := watchLosses(append(slices.Clone(accepted), r.dialed)...)
		r.engine.Streams.CatchUp(ctx)
		r.dialed.Announce() // Their callbacks may be waiting for that.
		r.dialed.Watch()
		inTime := drain(ctx, accepted, r.dialed.Busy)
		err := r.dials.await(ctx)
		if !inTime || !drain(ctx, []drainer{r.dialed}, r.dialed.Busy) || !await(ctx, r.stopped) {
			err = errors.Join(err, cutOff(ctx, r.stopped, r.abort))
		}
		return errors.Join(err, losses())
	})
}

// Close resets the open connections and frees every descriptor. A connection that had been closed
// first gets a second to deliver its output, and what the kernel has by then is left to the kernel.
// The error wraps [endpoint.ErrUndelivered] if any peer has not taken all that was written to it.
// Close does not wait for blocked callbacks, and may be repeated.
func (r *Reactor) Close() error {
	cause := fmt.Errorf("%w: the reactor was closed", endpoint.ErrAborted)
	r.stopIntake()
	deadline := time.Now().Add(closeGrace)
	lost := 0
	for pause := time.Millisecond; ; pause *= 2 {
		delivering, timeIsUp := 0, time.Until(deadline) <= 0
		for _, conns := range r.connSets() {
			left, losers := conns.Close(cause, timeIsUp)
			delivering += left
			lost += losers
		}
		if delivering == 0 {
			break
		}
		time.Sleep(min(pause, time.Until(deadline)))
	}
	r.abort(cause)
	awaitBriefly(r.stopped)
	return gaveUpOn("Close", lost)
}

// gaveUpOn returns the error for n connections that have lost output, or nil for none.
func gaveUpOn(call string, n int) error {
	if n == 0 {
		return nil
	}
	return fmt.Errorf("reactor: %s gave up on %d connection(s): %w", call, n, endpoint.ErrUndelivered)
}

func (r *Reactor) shutdownService(ctx context.Context, s service) error {
	return r.outsideCallbacks(ctx, func(ctx context.Context) (err error) {
		d := s.stopIntake()
		losses := watchLosses(d)
		r.engine.Streams.CatchUp(ctx)
		r.dialed.Watch()
		began := time.Now()
		if !drain(ctx, []drainer{d}, func() bool { return time.Since(began) < dialedGrace && r.dialed.Busy() }) {
			err = cutOff(ctx, d.Done(), d.Abort)
		}
		select {
		case <-d.Done():
			r.forget(s)
		default: // Callbacks are blocked, and the Reactor's Shutdown must still wait for them.
		}
		return errors.Join(err, losses())
	})
}

// watchLosses returns a function that reports the output which all have given up on since this call.
func watchLosses(all ...drainer) func() error {
	count := func() (n int) {
		for _, d := range all {
			if conns, ok := d.(connSet); ok {
				n += conns.Lost()
			}
		}
		return n
	}
	before := count()
	return func() error { return gaveUpOn("shutdown", count()-before) }
}

// InCallback reports whether the caller is one of this Reactor's callbacks or calls of Go. Such a
// caller must not wait for a shutdown, since that waits for it.
func (r *Reactor) InCallback() bool { return r.workers.includeCaller() }

// outsideCallbacks calls shutdown, in the background if the caller is one of those that it would wait for.
func (r *Reactor) outsideCallbacks(ctx context.Context, shutdown func(context.Context) error) error {
	if !r.InCallback() {
		return shutdown(ctx)
	}
	// The callback's context may end when that returns, or when its connection closes.
	background, cancel := context.WithoutCancel(ctx), func() {}
	if deadline, ok := ctx.Deadline(); ok {
		background, cancel = context.WithDeadline(background, deadline)
	}
	go func() {
		defer cancel()
		_ = shutdown(background) // The connections that it cuts off have the error as their cause.
	}()
	return errShutdownInCallback
}

// stopIntake refuses new services and connections, and returns all but the dialed ones.
func (r *Reactor) stopIntake() []drainer {
	r.mu.Lock()
	r.endIntake() // Under mu, so that no service is added after the copy.
	services := slices.Clone(r.services)
	r.mu.Unlock()

	all := []drainer{r.adopted}
	for _, s := range services {
		all = append(all, s.stopIntake())
	}
	r.stopping.Do(func() { go r.stopWhenDone(append(slices.Clone(all), r.dialed)) })
	return all
}

func (r *Reactor) stopWhenDone(all []drainer) {
	for _, d := range all {
		<-d.Done()
	}
	r.stopLoops()
	r.engine.Streams.Wait()
	if r.engine.Disowned.Load() > 0 {
		go r.workers.stop() // It waits for those.
	} else {
		r.workers.stop()
	}
	close(r.stopped)
}

func (r *Reactor) abort(cause error) (n int) {
	for _, d := range append(r.stopIntake(), r.dialed) {
		n += d.Abort(cause)
	}
	r.stopLoops()
	return n
}

func (r *Reactor) stopLoops() {
	r.closeLoops()
	r.engine.Memory.Close()
	r.engine.Buffers.Close()
	r.engine.Log.Flush()
}

// drain takes some drainers through a shutdown together, and reports whether they finished in
// time. None closes anything until all, and the dialed connections, have stopped being
// busy.
func drain(ctx context.Context, all []drainer, dialedAreBusy func() bool) bool {
	for _, d := range all {
		d.Drain()
	}
	holdWhile(ctx, func() bool {
		return slices.ContainsFunc(all, isUnfinished) && (dialedAreBusy() || slices.ContainsFunc(all, drainer.Busy))
	})
	for _, d := range all {
		d.Release()
	}
	return !slices.ContainsFunc(all, func(d drainer) bool { return !await(ctx, d.Done()) })
}

// holdWhile reports whether busy became false in time. It leaves a quarter of the time for closing.
func holdWhile(ctx context.Context, busy func() bool) bool {
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-time.Until(deadline)/4))
		defer cancel()
	}
	for pause := time.Millisecond; busy(); pause = min(2*pause, maxBusyPoll) {
		if !await(ctx, time.After(pause)) {
			return false
		}
	}
	return true
}

func isUnfinished(d drainer) bool {
	select {
	case <-d.Done():
		return false
	default:
		return true
	}
}

// cutOff aborts what is left when ctx has ended.
func cutOff(ctx context.Context, done <-chan struct{}, abort func(cause error) int) error {
	n := abort(fmt.Errorf("%w: shutdown ran out of time: %w", endpoint.ErrAborted, context.Cause(ctx)))
	if finished := awaitBriefly(done); finished && n == 0 {
		return nil
	}
	return fmt.Errorf("reactor: shutdown aborted %d connection(s): %w", n, ctx.Err())
}

// await reports whether event came before ctx ended.
func await[T any](ctx context.Context, event <-chan T) bool {
	select {
	case <-event:
		return true
	case <-ctx.Done():
		return false
	}
}

func awaitBriefly(done <-chan struct{}) bool {
	ctx, cancel := context.WithTimeout(context.Background(), abortGrace)
	defer cancel()
	return await(ctx, done)
}
