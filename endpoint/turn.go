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

// turn is what a Conn has only while a worker serves it.
type turn struct {
	// Worker only.
	spare *buffer.Buffer // an empty one for input, kept from turn to turn

	// Under the Conn's lock.
	worker   goroutine.Worker // nil on another kind of executor
	outside  bool             // the lock is released around the user's code
	aside    bool             // a Read waits, and has taken the worker out of its place
	began    time.Duration
	budget   int
	received bool           // input was read or handled in this turn
	held     *buffer.Buffer // the current message's buffer, if Read has moved on from it
	gatherer

	pipelined atomic.Bool // several messages arrived together

	scratch [joinSize]byte // under the Conn's lock: where a small write is put together
}

// onWorker is a Conn as the pool sees it: its own job.
type onWorker Conn

// Run is a turn on an executor that does not name its worker.
func (w *onWorker) Run() { w.RunOn(nil) }

// RunOn is one turn. It holds the lock except while the user's code runs.
//
// A system call leaves the CPU unable to predict returns, so every frame between here
// and the socket costs a request about 20 ns. That is why these calls are so shallow.
func (w *onWorker) RunOn(worker goroutine.Worker) {
	c := (*Conn)(w)
	t := c.site.host.turns.Get().(*turn)
	c.mu.Lock()
	c.turn, t.worker = t, worker
	t.began, t.budget = time.Duration(c.site.handedOver.Load()), turnBudget
	if c.in == nil && c.hint == 0 {
		c.in, t.spare = t.spare, nil
	}

	returned := false
	defer func() {
		if !returned {
			c.crashed(t, recover())
			c.endTurn(t, stepNone)
		}
	}()
	next := stepNone
	for more := true; more; {
		switch next = c.nextStep(next == stepTask || c.timerYields(next)); {
		case next == stepDecode:
			c.decode(t)
		case next == stepRead && t.budget > 0:
			t.budget -= stepCost + c.fill()
		default:
			more = next != stepNone && c.runStep(t, next)
		}
	}
	returned = true
	c.endTurn(t, next)
}

// runStep takes the rarer steps, and reports whether the turn goes on.
func (c *Conn) runStep(t *turn, s step) bool {
	switch s {
	case stepTask:
		if t.budget <= 0 {
			return false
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
		return false
	default:
		return false
	}
	return true
}

// endTurn releases the lock. If work is left, the next turn is asked for through
// the loop, which thus keeps polling however busy the workers are.
func (c *Conn) endTurn(t *turn, next step) {
	if t.conn.Load() != nil || t.pipelined.Load() {
		c.stopGathering(t)
	}
	c.turn, t.writes = nil, 0
	if t.spare == nil && c.in.Reuse(minRead) {
		t.spare, c.in = c.in, nil
	} else if c.in != nil {
		c.in = c.buffers().Shrink(c.in)
	}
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
		t.comeBack()
		if c.signals.Load()&(wantRead|stopped) == wantRead {
			c.signals.And(^wantRead) // A Read on another goroutine has outlived the callback.
		}
		if x.overfilledBy != 0 && c.overLimit() && x.overfilledBy == t.goroutine() {
			c.flags |= outputFull
		}
		x.overfilledBy = 0
		c.notify()
	}
}

func (t *turn) goroutine() goroutine.ID {
	if t.worker != nil {
		return t.worker.ID()
	}
	return goroutine.Current()
}

// call runs one callback. Its error closes the connection.
func (c *Conn) call(t *turn, callback func() error) {
	c.leave(t)
	err := callback()
	c.enter(t)
	if err != nil {
		c.failed(err)
	}
}

// failed takes a callback's error. A timeout that it passes on from Read is still
// one, and goes to OnError.
func (c *Conn) failed(err error) {
	if errors.Is(err, ErrFrameTimeout) && !c.flags.has(closing) {
		c.reject(ReasonTimeout, err)
	} else {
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
