package endpoint

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/internal/state"
)

const (
	// A turn goes to the back of the queue when it has read turnBudget bytes. Each read and
	// each task counts as some more, so that a stream of small ones ends too.
	turnBudget = 256 << 10
	readCost   = 32 << 10
	taskCost   = 1 << 10
)

// A turn is one visit of a worker to a connection: it reads, decodes and runs callbacks until
// nothing is left to do. This struct is what a Conn has only meanwhile.
type turn struct {
	// The worker only.
	spare       *buffer.Buffer // an empty input buffer, kept from one turn to the next
	budget      int
	intercepted intercepted
	finished    bool // this is the connection's last turn

	// Under the Conn's lock.
	worker      goroutine.Worker // nil in Run
	began       time.Duration
	inCallback  bool // the lock is released around the user's code
	waiting     int  // goroutines that began to wait during this callback
	disowned    bool // the callback has given up its place for good
	received    bool // input has arrived in this turn
	readAhead   bool // Read or Peek has been called in this turn
	timerInRead bool // a timer is running inside the callback's Read
	awaited     bool // a shutdown waits for the running callback
	message     message
	gathering   gathering

	pipelined atomic.Bool // several messages arrived together; written between them, without the lock

	scratch [state.MinRead]byte // under the Conn's lock: where a lone reply is put together
}

// onWorker is a Conn as the pool sees it. Being its own job, it needs no allocation to get there.
type onWorker Conn

// Run is a last turn, on a goroutine of its own.
func (w *onWorker) Run() { w.RunOn(nil) }

// RunOn is one turn. It holds the lock except while the user's code runs.
//
// After a system call the CPU mispredicts each return, so every frame between here and the
// socket costs a request about 20 ns. That is why the calls on that path are so shallow.
func (w *onWorker) RunOn(worker goroutine.Worker) {
	c := (*Conn)(w)
	loop := c.loop()
	t := loop.conns.spareTurns.Get().(*turn)
	c.mu.Lock()
	c.turn = t
	t.worker = worker
	t.began = loop.turns.Left()
	t.budget = turnBudget
	c.borrowBuffer(t)

	var announced state.State // after the last task; with this, a run of tasks costs 7% less
	returned := false
	defer func() {
		if !returned {
			c.crashed(t, recover())
		}
	}()
	for step := c.state.Next(c.loadSignals(), false); step != state.NoStep; {
		task := step == state.RunTask || step == state.CallWritable
		if t.budget <= 0 && (task || step == state.Read) {
			break
		}
		if step != state.RunTask {
			announced = state.State{}
		}
		if c.state.Drain.Any() {
			c.beginOwedStep(t, step)
		}
		switch step {
		case state.Read:
			t.budget -= readCost + c.fill()
		case state.Decode:
			var d decoding
			c.beginDecoding(t, &d)
			t.inCallback = true
			c.unlock()
			d.run(c, t)
			c.mu.Lock()
			c.callbackReturned(t)
			c.endDecoding(&d)
		default:
			t.budget -= taskCost
			if e, due := c.beginStep(t, step); due {
				t.inCallback = true
				c.unlockIfChanged(&announced)
				err := e.start()
				c.mu.Lock()
				announced = c.state
				c.callbackReturned(t)
				c.endStep(step, e.Kind, err)
			}
		}
		if c.state.Drain.Any() {
			c.endOwedStep(t)
		}
		if c.state.Life.Phase() == state.Closed {
			c.closeTransport()
		}
		step = c.state.Next(c.loadSignals(), task)
	}
	returned = true
	c.endTurn(t)
	if t.budget <= 0 {
		c.giveWay()
	}
	c.unlock()
	loop.conns.spareTurns.Put(t)
}

func (c *Conn) callbackReturned(t *turn) {
	t.inCallback = false
	if t.disowned {
		t.disowned = false
		t.comeBack()
	}
	if t.waiting > 0 {
		c.rare.waiters.callbackReturned()
	}
	c.releaseMessage(t)
}

func (c *Conn) endTurn(t *turn) {
	c.stopGathering(t)
	c.turn, t.received, t.readAhead = nil, false, false
	c.returnBuffer(t)
	if t.finished {
		t.finished = false
		c.retire()
	}
	c.lower(state.Scheduled)
}

// crashed ends a turn whose callback panicked or called runtime.Goexit. The value is nil for the latter.
func (c *Conn) crashed(t *turn, value any) {
	if !t.inCallback {
		panic(value) // The fault is wharf's, and the lock is held.
	}
	cause := c.ReportPanic(value)
	c.mu.Lock()
	defer c.unlock()
	c.callbackReturned(t)
	if c.state.Life.Phase() == state.Opening {
		c.openFailed()
	}
	c.close(ReasonPanic, cause)
	c.endOwedStep(t)
	c.endTurn(t)
}

// ReportPanic logs and counts a value that a protocol has recovered, as if a callback had
// panicked with it, but leaves the connection open. Call it from the deferred function, so that
// the log has the stack. The result wraps [ErrPanic].
func (c *Conn) ReportPanic(value any) error {
	c.loop().panics.Add(1)
	return fmt.Errorf("%w: %s", ErrPanic, c.engine().ReportPanic("wharf: panic in a callback", c.RemoteAddr(), value))
}

// standAside frees the worker's place in the pool while a goroutine waits for its callback.
func (t *turn) standAside() {
	t.waiting++
	if t.waiting == 1 && t.worker != nil {
		t.worker.StandAside()
	}
}

func (t *turn) comeBack() {
	t.waiting--
	if t.waiting == 0 && t.worker != nil {
		t.worker.ComeBack()
	}
}

// calledByCallback reports whether the caller is the connection's own callback. Go tells
// goroutines apart only by a stack trace, which costs as much as a request, so only a write
// to a full output asks.
func (c *Conn) calledByCallback() bool {
	t := c.turn
	return t != nil && t.inCallback && t.worker != nil && t.worker.IsCaller()
}
