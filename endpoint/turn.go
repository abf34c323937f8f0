package endpoint

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/goroutine"
)

const (
	// A turn goes to the back when it has read turnBudget bytes. Each read and each
	// task counts as stepCost more, so that a stream of small ones ends too.
	turnBudget = 256 << 10
	stepCost   = 32 << 10
)

// step is one thing that a turn can do.
type step uint8

const (
	stepNone step = iota
	stepRead
	stepDecode
	stepTask
	stepPreamble
	stepHandshake
	stepOpen
	stepReject
	stepEOF
	stepTimeout
	stepShutdown
	stepClose
	stepFinish
)

// turn is what a Conn has only while a worker serves it.
type turn struct {
	// Worker only.
	outside bool // the lock is released around the user's code

	// Under the Conn's lock.
	began    time.Duration
	budget   int
	received bool           // input was read or handled in this turn
	held     *buffer.Buffer // the current message's buffer, if Read has moved on from it
	gatherer

	pipelined atomic.Bool // several messages arrived together
}

// onWorker is a Conn as the pool sees it: its own job.
type onWorker Conn

// Run is one turn. It holds the lock except while the user's code runs.
func (w *onWorker) Run() {
	c := (*Conn)(w)
	t := c.site.host.turns.Get().(*turn)
	c.mu.Lock()
	c.turn, t.began, t.budget = t, c.now(), turnBudget

	returned := false
	defer func() {
		if !returned {
			c.crashed(t, recover())
			c.endTurn(t, stepNone)
		}
	}()
	next := c.runSteps(t)
	returned = true
	c.endTurn(t, next)
}

// runSteps returns the step that it stopped at.
func (c *Conn) runSteps(t *turn) step {
	for last := stepNone; ; {
		next := c.nextStep(last == stepTask)
		switch last = next; next {
		case stepNone, stepHandshake:
			return next
		case stepRead:
			if t.budget <= 0 {
				return next
			}
			t.budget -= stepCost + c.fill()
		case stepDecode:
			c.decode(t)
		case stepTask:
			if t.budget <= 0 {
				return next
			}
			t.budget -= stepCost
			c.runTask(t)
		case stepPreamble:
			c.readPreamble(t)
		case stepOpen:
			c.open(t)
		case stepReject:
			c.handleRejection(t)
		case stepEOF:
			c.handleEOF(t)
		case stepTimeout:
			c.handleTimeout(t)
		case stepShutdown:
			c.handleShutdown(t)
		case stepClose:
			c.close(ReasonOrderly, nil)
		case stepFinish:
			c.finish(t)
			return next
		}
	}
}

// nextStep is the order of a connection's callbacks. The loop asks it too, to
// learn whether a turn is needed. Tasks and input alternate, so that neither starves.
func (c *Conn) nextStep(afterTask bool) step {
	f := c.flags
	hasTask, working := c.x != nil && len(c.x.tasks) > 0, c.x != nil && c.x.working > 0
	switch {
	case f.has(finished):
		return stepNone
	case c.fd < 0 && !working:
		return stepFinish
	case f.has(dead):
		return stepNone
	case f.has(prelude):
		return c.preludeStep()
	case f.has(closing | refused):
		return stepNone
	case !f.has(opened):
		return stepOpen
	case hasTask && !afterTask:
		return stepTask
	case c.x != nil && c.x.rejection != nil && !working:
		return stepReject
	}

	paused := c.paused()
	arrivedIsRead := c.arrivedIsRead()
	switch {
	case !paused && f.has(undecoded):
		return stepDecode
	case !paused && !f.has(sawEOF) && !arrivedIsRead && c.signals.Load()&readable != 0:
		return stepRead
	case !f.has(broken|sawEOF|draining|expired) && !hasTask:
		return stepNone
	}

	// Tasks and work started with Go may still owe the peer replies.
	working = working || hasTask
	_, ownShutdown := c.handler.(ShutdownHandler)
	delivered := !f.has(undecoded) || len(c.in.Bytes()) == 0
	switch {
	case f.has(broken) && (f.has(sawEOF) && delivered || f.has(userPaused) || c.unhandled()), f.has(cutShort) && delivered && !working:
		return stepClose
	case f&(sawEOF|eofHandled) == sawEOF && !paused && !working:
		if _, ownEOF := c.handler.(EOFHandler); !ownEOF && c.sink() == nil {
			return stepClose
		}
		return stepEOF
	case f.has(eofHandled) && f.has(writeClosed) && !working:
		return stepClose
	case arrivedIsRead && delivered && (ownShutdown || !working), f&(draining|warned) == draining && c.unhandled():
		return stepShutdown
	case f.has(expired):
		return stepTimeout
	case hasTask:
		return stepTask
	}
	return stepNone
}

// paused reports whether anything holds back messages.
func (c *Conn) paused() bool {
	return c.flags.has(userPaused|outputFull) || c.unhandled() ||
		c.x != nil && (c.x.working >= c.site.GoLimit || c.x.rejection != nil || c.signals.Load()&sinkFull != 0)
}

// arrivedIsRead reports whether Shutdown has stopped the reading.
func (c *Conn) arrivedIsRead() bool {
	return c.flags&(draining|warned) == draining && c.clock.arrived == 0
}

// unhandled reports whether input has nowhere to go yet, as after a Dial with no Handler.
func (c *Conn) unhandled() bool { return c.handler == nil && c.sink() == nil }

// endTurn releases the lock. If work is left, the next turn is asked for through
// the loop, which thus keeps polling however busy the workers are.
func (c *Conn) endTurn(t *turn, next step) {
	c.stopGathering(t)
	c.turn = nil
	c.in = c.buffers().Shrink(c.in)
	if t.received && !c.flags.has(closing) {
		if c.insideFrame() {
			c.timing()
		}
		c.progressed()
	}
	t.received = false
	if c.x != nil {
		c.x.overfilledBy = 0
	}
	if c.flags.has(finished) {
		c.mu.Unlock()
		c.retire()
	} else {
		if next == stepHandshake {
			c.site.host.handshakes.start(c)
		} else {
			c.unschedule()
		}
		c.mu.Unlock()
	}
	c.site.host.turns.Put(t)
}

func (c *Conn) unschedule() {
	c.signals.And(^scheduled)
	if c.nextStep(false) != stepNone || c.alarmIsLate() || c.flags.has(refused) {
		c.post()
	}
}

// leave releases the lock for the user's code, and enter takes it again.
func (c *Conn) leave(t *turn) {
	if c.signals.Load()&interrupted != 0 {
		c.signals.And(^interrupted)
	}
	t.outside = true
	c.mu.Unlock()
}

func (c *Conn) enter(t *turn) {
	c.mu.Lock()
	t.outside = false
	if t.held != nil {
		c.buffers().Put(t.held)
		t.held = nil
	}
	if x := c.x; x != nil {
		x.calls++
		if c.signals.Load()&(wantRead|stopped) == wantRead {
			c.signals.And(^wantRead) // A Read on another goroutine has outlived the callback.
		}
		if x.overfilledBy != 0 && c.overLimit() && x.overfilledBy == goroutine.Current() {
			c.flags |= outputFull
		}
		x.overfilledBy = 0
		c.notify()
	}
}

// call runs one callback. Its error closes the connection.
func (c *Conn) call(t *turn, callback func() error) {
	c.leave(t)
	err := callback()
	c.enter(t)
	if err != nil {
		c.close(ReasonHandler, err)
	}
}

func (c *Conn) crashed(t *turn, value any) {
	if t.outside {
		c.enter(t)
	}
	c.mu.Unlock()
	cause := c.reportPanic(value)
	c.mu.Lock()
	if !c.flags.has(opened) {
		c.handler = nil
	}
	c.close(ReasonPanic, cause)
}

// reportPanic logs a recovered value, nil after Goexit, and returns it as a cause.
func (c *Conn) reportPanic(value any) error {
	if value == nil {
		value = "runtime.Goexit"
	}
	c.site.panics.Add(1)
	c.site.host.engine.Log.Log(slog.LevelError, "wharf: panic in a callback", slog.String("peer", c.RemoteAddr().String()),
		slog.Any("panic", value), slog.String("stack", string(debug.Stack())))
	return fmt.Errorf("%w: %v", ErrPanic, value)
}

func (c *Conn) open(t *turn) {
	var (
		h   Handler
		err error
	)
	if open := c.site.Open; open != nil {
		c.leave(t)
		h, err = open(c)
		c.enter(t)
		c.active = c.now()
	}
	if h != nil {
		c.handler = h
	}
	if err == nil && c.unhandled() && !c.site.dialed && !c.flags.has(closing) {
		err = errors.New("endpoint: Protocol.Open returned no Handler")
	}
	if err != nil {
		c.handler = nil
		c.close(ReasonHandler, err)
		return
	}
	c.flags |= opened
	c.notify()
}

func (c *Conn) handleEOF(t *turn) {
	c.flags |= eofHandled
	if sink := c.sink(); sink != nil {
		c.leave(t)
		_ = sink.CloseWrite() // If the sink is closing, it closes this end too.
		c.enter(t)
	} else if h, ok := c.handler.(EOFHandler); ok {
		c.call(t, func() error { return h.OnEOF(c) })
	}
}

func (c *Conn) handleShutdown(t *turn) {
	c.flags |= warned
	if c.sink() != nil {
		// As if the peer had finished: replies still come back through the pipe.
		c.flags |= sawEOF
	} else if h, ok := c.handler.(ShutdownHandler); ok {
		c.call(t, func() error { return h.OnShutdown(c) })
		if c.sink() == nil {
			c.flags |= warned // A handler that OnShutdown has set knows already.
		}
	} else {
		c.close(ReasonOrderly, nil)
	}
}

// reject ends the input for a bad frame or a timeout. Once the replies to earlier
// messages are written, the handler may answer it, and the connection closes.
func (c *Conn) reject(reason Reason, err error) {
	c.blame(reason, err)
	c.x.rejection = err
}

func (c *Conn) handleRejection(t *turn) {
	if h, ok := c.handler.(ErrorHandler); ok {
		err := c.x.rejection
		c.call(t, func() error { h.OnError(c, err); return nil })
	}
	c.close(c.reason, nil)
}
