package reactor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/state"
)

const (
	// drainTime bounds the shutdown that Run and Serve make.
	drainTime = 30 * time.Second
	// closeGrace is how long Close lets the connections that were closing deliver their output.
	closeGrace = time.Second
	// abortGrace is how long an abort waits for callbacks that are not blocked.
	abortGrace = 100 * time.Millisecond
	// maxBusyPoll is the longest pause between two looks at whether anything is still busy.
	maxBusyPoll = 8 * time.Millisecond
)

var errShutdownInCallback = errors.New("reactor: Shutdown has begun, but cannot wait for the callback that called it")

// A service is a socket that the Reactor serves.
type service interface {
	Addr() net.Addr
	// stopIntake takes no more connections, and returns those that there are. It may be repeated.
	stopIntake() drainer
}

// A drainer goes through a shutdown in the order of its methods. Each may be repeated.
type drainer interface {
	// Drain has what has arrived handled, and closes nothing yet.
	Drain()
	// Busy reports whether any of the work that a shutdown waits for is left.
	Busy() bool
	// Release lets everything close.
	Release()
	// Done is closed when nothing is left.
	Done() <-chan struct{}
	// Abort, at any time, closes the descriptors and returns how many connections that cut off.
	Abort(cause error) int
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
	r.stopIntake()
	return r.outsideCallbacks(ctx, r.shutdown)
}

// Drain is Shutdown without force, like [net/http.Server.Shutdown]. If ctx ends first it returns
// ctx's error, and the shutdown goes on until it is over or Close is called. The listeners are
// closed when it returns, whatever it returns. It may be repeated.
func (r *Reactor) Drain(ctx context.Context) error {
	r.stopIntake()
	result := make(chan error, 1)
	go func() { result <- r.shutdown(context.Background()) }()
	if r.workers.includeCaller() {
		return errShutdownInCallback
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// shutdown drains the accepted connections, and then the dialed ones.
func (r *Reactor) shutdown(ctx context.Context) error {
	losses := watchLosses(r.connSets()...)
	inTime := r.drainAccepted(ctx, r.stopIntake(), r.dialedAreBusy)
	err := r.dials.await(ctx)
	if !inTime || !drain(ctx, r.sealDialed(), r.dialedAreBusy) || !await(ctx, r.stopped) {
		err = errors.Join(err, cutOff(ctx, r.stopped, r.abort))
	}
	return errors.Join(err, losses())
}

func (r *Reactor) shutdownService(ctx context.Context, s service) error {
	d := s.stopIntake()
	return r.outsideCallbacks(ctx, func(ctx context.Context) (err error) {
		// Dialed connections are not told, so their callbacks may run for as long as they last.
		began := time.Now()
		if !r.drainAccepted(ctx, []drainer{d}, func() bool { return time.Since(began) < state.ShutdownGrace && r.dialedAreBusy() }) {
			err = cutOff(ctx, d.Done(), d.Abort)
		}
		if !isUnfinished(d) { // Otherwise callbacks are blocked, and the Reactor's Shutdown must still wait for them.
			r.forget(s)
		}
		return err
	})
}

// drainAccepted is drain for those that the dialed connections' work may still write to.
func (r *Reactor) drainAccepted(ctx context.Context, all []drainer, dialedAreBusy func() bool) bool {
	r.engine.Streams.CatchUp(ctx)
	r.watchDialed()
	return drain(ctx, all, dialedAreBusy)
}

// watchDialed makes dialedAreBusy true until the work that has begun is done.
func (r *Reactor) watchDialed() {
	r.dialed.Each(member.Watch)
	if r.intake.Err() != nil {
		for _, s := range r.dialedSockets() {
			s.Drain() // A dialed one goes on reading until Release.
		}
	}
}

func (r *Reactor) dialedAreBusy() bool {
	return r.dialed.Busy() || slices.ContainsFunc(r.dialedSockets(), packetServer.Busy)
}

// sealDialed refuses new dials, and returns what has been dialed.
func (r *Reactor) sealDialed() []drainer {
	r.dialed.Seal()
	all := []drainer{r.dialed}
	for _, s := range r.dialedSockets() {
		all = append(all, s)
	}
	return all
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
	awaitBriefly(r.stopped)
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

// InCallback reports whether the caller is one of this Reactor's callbacks or calls of Go. Such a
// caller must not wait for a shutdown, since that waits for it.
func (r *Reactor) InCallback() bool { return r.workers.includeCaller() }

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
	close(r.stopped)
}

func (r *Reactor) abort(cause error) (n int) {
	for _, d := range slices.Concat(r.stopIntake(), r.sealDialed()) {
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
	return pollWhile(ctx, busy)
}

// pollWhile reports whether busy became false before ctx ended.
func pollWhile(ctx context.Context, busy func() bool) bool {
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
