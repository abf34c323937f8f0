package reactor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/wharf/wharf/endpoint"
)

const (
	// drainTime bounds the shutdown that Run and Serve make.
	drainTime = 30 * time.Second
	// dialedWait is how long the shutdown of one Connector waits for the work of dialed connections.
	dialedWait = 5 * time.Second
	// closeGrace is how long Close lets the connections that were closing deliver their output.
	closeGrace = time.Second
	// abortGrace is how long an abort waits for callbacks that are not blocked.
	abortGrace = 100 * time.Millisecond
)

var errShutdownInCallback = errors.New("reactor: Shutdown has begun, but cannot wait for the callback that called it")

// A service is a socket that the Reactor serves.
type service interface {
	Addr() net.Addr
	// stopIntake takes no more connections, and returns those that there are. It may be repeated.
	stopIntake() drainer
}

// Serve waits until ctx ends, then shuts down, allowing 30 seconds for that. It also
// returns if the Reactor is stopped by another call.
func (r *Reactor) Serve(ctx context.Context) error {
	select {
	case <-ctx.Done():
	case <-r.stopped.Done():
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
	r.stopIntake()
	return r.outsideCallbacks(ctx, r.shutdown)
}

// Drain is Shutdown without force, like [net/http.Server.Shutdown]. If ctx ends first it returns
// ctx's error, and the shutdown goes on until it is over or Close is called. The listeners are
// closed when it returns, whatever it returns. A repeated call waits for the same shutdown, and has its result.
func (r *Reactor) Drain(ctx context.Context) error {
	r.stopIntake()
	r.drained.begin.Do(func() {
		go func() {
			defer close(r.drained.done)
			r.drained.err = r.shutdown(r.stopped)
		}()
	})
	if r.workers.includeCaller() {
		return errShutdownInCallback
	}
	await(ctx, r.drained.done)
	select {
	case <-r.drained.done:
		return r.drained.err
	default:
		return ctx.Err()
	}
}

// sharedDrain is the one shutdown behind all calls of Drain. A second would wait for the work that
// has begun since, and would not know what has been lost.
type sharedDrain struct {
	begin sync.Once
	done  chan struct{}
	err   error // set before done is closed
}

// shutdown drains the accepted connections, and then the dialed ones.
func (r *Reactor) shutdown(ctx context.Context) error {
	losses := watchLosses(r.connSets()...)
	accepted := r.stopIntake()
	inTime := r.drain(ctx, accepted, r.dialedAreBusy)
	err := r.dials.await(ctx)
	if !inTime || !r.drain(ctx, r.sealDialed(), r.dialedAreBusy) || !await(ctx, r.stopped.Done()) {
		cut := r.abort(outOfTime(ctx))
		err = errors.Join(err, cutOff(ctx, cut, append(accepted, r.dialed)...))
	}
	return errors.Join(err, losses())
}

func (r *Reactor) shutdownService(ctx context.Context, s service) error {
	d := s.stopIntake()
	return r.outsideCallbacks(ctx, func(ctx context.Context) (err error) {
		// Dialed connections are not told, so their callbacks may run for as long as they last.
		began := time.Now()
		if !r.drain(ctx, []drainer{d}, func() bool { return time.Since(began) < dialedWait && r.dialedAreBusy() }) {
			cut := d.Abort(outOfTime(ctx))
			awaitBriefly(d.Done())
			err = cutOff(ctx, cut, d)
		}
		if !isUnfinished(d) { // Otherwise callbacks are blocked, and the Reactor's Shutdown must still wait for them.
			r.forget(s)
		}
		return err
	})
}

// Close resets the open connections and frees every descriptor. A connection whose own Close had been
// called gets a second to deliver its output, and what the kernel has by then is left to the kernel.
// The error wraps [endpoint.ErrUndelivered] if any peer has not taken all that was written to it.
// Close does not wait for blocked callbacks, and may be repeated.
func (r *Reactor) Close() error {
	cause := fmt.Errorf("%w: the reactor was closed", endpoint.ErrAborted)
	r.stopIntake()
	ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
	defer cancel()
	var lost int64
	closeAll := func() (anyDelivers bool) {
		for _, set := range r.connSets() {
			set.Seal()
			set.Each(func(c member) {
				delivers, loses := c.Close(cause, ctx.Err() != nil)
				anyDelivers = anyDelivers || delivers
				if loses {
					lost++
				}
			})
		}
		return anyDelivers
	}
	if !pollWhile(ctx, closeAll) {
		closeAll()
	}
	r.abort(cause)
	return gaveUpOn("Close", lost)
}

// watchLosses returns a function that reports the output which the sets have given up on since this call.
func watchLosses(sets ...*connSet) func() error {
	count := func() (n int64) {
		for _, set := range sets {
			n += set.Lost.Load()
		}
		return n
	}
	before := count()
	return func() error { return gaveUpOn("shutdown", count()-before) }
}

// gaveUpOn returns the error for n connections that have lost output, or nil for none.
func gaveUpOn(call string, n int64) error {
	if n == 0 {
		return nil
	}
	return fmt.Errorf("reactor: %s gave up on %d connection(s): %w", call, n, endpoint.ErrUndelivered)
}

// outsideCallbacks calls shutdown, in the background if the caller is one of those that it would wait for.
func (r *Reactor) outsideCallbacks(ctx context.Context, shutdown func(context.Context) error) error {
	if !r.workers.includeCaller() {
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
	r.adopted.Announce() // That ends intake. Under mu, so that no service is added after the copy.
	r.dialed.Announce()  // Their callbacks may be waiting for that.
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
	r.markStopped()
}

func (r *Reactor) abort(cause error) (n int) {
	for _, d := range slices.Concat(r.stopIntake(), r.sealDialed()) {
		n += d.Abort(cause)
	}
	r.stopLoops()
	awaitBriefly(r.stopped.Done())
	return n
}

func (r *Reactor) stopLoops() {
	r.closeLoops()
	r.engine.Memory.Close()
	r.engine.Buffers.Close()
	r.engine.Log.Flush()
}

func outOfTime(ctx context.Context) error {
	return fmt.Errorf("%w: shutdown ran out of time: %w", endpoint.ErrAborted, context.Cause(ctx))
}

// cutOff returns the error for an abort that has cut n connections, or nil if it found nothing to cut or to wait for.
func cutOff(ctx context.Context, n int, aborted ...drainer) error {
	if n == 0 && !slices.ContainsFunc(aborted, isUnfinished) {
		return nil
	}
	return fmt.Errorf("reactor: shutdown aborted %d connection(s): %w", n, ctx.Err())
}

func awaitBriefly(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(abortGrace):
	}
}
