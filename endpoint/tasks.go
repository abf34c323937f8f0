package endpoint

import (
	"cmp"
	"context"
	"fmt"

	"github.com/wharf/wharf/internal/budget"
	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/ring"
	"github.com/wharf/wharf/internal/state"
)

const (
	// taskLimit is how many calls of Do may wait for a blocked handler.
	taskLimit = 1 << 20
	// keptTasks is the largest queue that is kept for another connection.
	keptTasks = 1024
	// taskMemory is about what a queued function takes, with a small closure.
	taskMemory = 128
	// workerMemory is about what a call of Go takes while it runs or blocks: a worker and its stack.
	workerMemory = 8 << 10
	// freeCalls may always run, as a connection has its goroutines under package net.
	freeCalls = budget.Allowance / workerMemory
)

// tasks is the functions that Do, the timers and Go have been given. It is pooled, and lent
// to a connection while any is waiting or running. state.Tasks has the rest of this part.
type tasks struct {
	queue  ring.Ring[task] // for the turn
	timers int             // how many of those are timers

	calls    ring.Ring[goCall] // for workers beside the turn
	inFlight int               // those, and the ones that are running
	own      int               // those of them that do not count against GoLimit
	messages int64             // the memory of the buffers that they have pinned

	lastCall, lastWatched uint64 // the numbers of the latest call, and of the latest that a Shutdown waits for
}

// A task is a callback that waits for the turn: a function given to Do, or a Timer's.
type task struct {
	f     func() error
	timer *Timer
}

type goCall struct {
	f       func() error
	message *buffer.Buffer // pinned; nil if it was started by no message
	number  uint64
	own     bool
}

// These accept nil, for a connection that has no tasks.

func (t *tasks) unfinished() int {
	if t == nil {
		return 0
	}
	return t.inFlight
}

func (t *tasks) pinned() int64 {
	if t == nil {
		return 0
	}
	return t.messages
}

func (t *tasks) footprint() int64 {
	if t == nil {
		return 0
	}
	return workerMemory*int64(t.running()) + taskMemory*int64(t.calls.Len()+t.queue.Len())
}

func (t *tasks) running() int { return t.inFlight - t.calls.Len() }

// affordCall reports whether one more call of Go may start. If not, unlock calls a worker when it may.
func (c *Conn) affordCall() bool {
	t := c.rare.tasks
	if t.running() < freeCalls || c.isCalm(workerMemory) {
		return true
	}
	return c.account().work.Ask(budget.Work, t.footprint()+workerMemory-taskMemory)
}

func (c *Conn) tasks() *tasks {
	r := c.makeParts()
	if r.tasks == nil {
		r.tasks = c.loop().conns.spareTasks.Get().(*tasks)
	}
	return r.tasks
}

// measureTasks brings the state up to date after a function has come or gone.
func (c *Conn) measureTasks() {
	t, flags := c.rare.tasks, &c.state.Tasks
	flags.Put(state.Queued, t.queue.Len() > 0)
	flags.Put(state.WorkWaiting, t.calls.Len() > 0)
	flags.Put(state.Working, t.inFlight > 0)
	c.pause(state.ByWork, t.inFlight-t.own >= c.goLimit())
	if !flags.Has(state.Queued | state.Working) {
		if c.rare.tasks = nil; max(t.queue.Cap(), t.calls.Cap()) <= keptTasks {
			c.loop().conns.spareTasks.Put(t)
		}
	}
}

// Do runs f as one of the connection's callbacks, in order with the others, so f
// may use the handler's state. It does not wait for f, which never runs if the
// connection begins to close first. It returns [ErrFull] if a million calls are waiting.
func (c *Conn) Do(f func() error) error {
	c.mu.Lock()
	before := c.state
	defer c.unlockIfChanged(&before)
	if c.state.Closing() {
		return c.closedError()
	}
	if c.tasks().queue.Len() >= taskLimit {
		return fmt.Errorf("%w: %d calls of Do are waiting", ErrFull, taskLimit)
	}
	if c.queueTask(task{f: f}); c.rare.tasks.queue.Len()%(busySlack/taskMemory) == 0 {
		c.countMemory()
	}
	return nil
}

func (c *Conn) queueTask(t task) {
	all := c.tasks()
	all.queue.Push(t)
	if t.timer != nil {
		all.timers++
	}
	if all.queue.Len() == 1 {
		c.noteFirstTask()
		c.measureTasks()
	}
}

// noteFirstTask lets the waiting input go ahead of a timer. A deadline then does not fire on
// an answer that came in time, and was only waiting for a worker.
func (c *Conn) noteFirstTask() {
	queue := &c.rare.tasks.queue
	c.state.Tasks.Remove(state.AfterDecode)
	c.state.Tasks.Put(state.AfterRead, queue.Len() > 0 && queue.At(0).timer != nil)
}

// timerHasYielded follows a read. The messages of the first one still go ahead of the timer.
func (c *Conn) timerHasYielded() {
	c.state.Tasks.Put(state.AfterDecode, c.state.Tasks.Has(state.AfterRead))
	c.state.Tasks.Remove(state.AfterRead)
}

// nextTask returns the first function in the queue, or nil for a timer that has been stopped since it fired.
func (c *Conn) nextTask(t *turn) func() error {
	queue := &c.rare.tasks.queue
	if queue.Len() > 1 && !t.pipelined.Load() {
		c.expectMore(t)
	}
	return c.takeTask(queue.Pop())
}

// nextTimer is nextTask for the first timer, which passes the functions of Do ahead of it.
func (c *Conn) nextTimer() func() error {
	queue := &c.rare.tasks.queue
	for i := 0; queue.At(0).timer == nil; i++ {
		*queue.At(0), *queue.At(i + 1) = *queue.At(i + 1), *queue.At(0)
	}
	return c.takeTask(queue.Pop())
}

func (c *Conn) takeTask(next task) func() error {
	all := c.rare.tasks
	if next.timer != nil {
		all.timers--
	}
	c.unwatchTask()
	c.noteFirstTask()
	if all.queue.Len() == 0 {
		c.measureTasks()
	}
	if next.timer != nil && !next.timer.claim() {
		return nil
	}
	return next.f
}

func (c *Conn) dropTasks() {
	if c.parts().tasks != nil {
		c.rare.tasks.queue, c.rare.tasks.timers = ring.Ring[task]{}, 0
		c.measureTasks()
	}
}

// Go runs f on a worker, beside the callbacks, for replies out of order. It never waits for a
// place under the pool's Max. The peer's FIN, idleness and Shutdown wait for f, and reading
// pauses while GoLimit calls are in flight. An error or a panic in f closes the connection.
// While the Reactor is short of memory, all but the first two wait their turn to start.
// If a callback starts f, that callback's message stays valid until f has returned.
func (c *Conn) Go(f func() error) error { return c.startCall(f, false) }

// startCall is Go. With own, the call is one that the protocol bounds itself, and has no message.
func (c *Conn) startCall(f func() error, own bool) error {
	if len(c.settings().Middleware) > 0 {
		f = Event{Kind: EventGo, conn: c, chain: c.middleware(), task: f}.Next
	}
	c.mu.Lock()
	before := c.state
	defer c.unlockIfChanged(&before)
	if c.state.Closing() {
		return c.closedError()
	}
	t := c.tasks()
	call := goCall{f: f, own: own}
	if own {
		t.own++
	} else if c.turn != nil {
		call.message = c.turn.message.home
	}
	if call.message != nil && call.message.Pin() {
		t.messages += int64(call.message.Cap())
	}
	t.lastCall++
	call.number = t.lastCall
	t.calls.Push(call)
	t.inFlight++
	c.measureTasks()
	return nil
}

// AwaitGo waits until no call of Go is in flight, as an OnShutdown must before it says goodbye.
// It fails if the connection closes or ctx ends first.
func (c *Conn) AwaitGo(ctx context.Context) error {
	c.mu.Lock()
	defer c.unlock()
	c.wait(ctx, forCaller, c.newWaiter(func(c *Conn, _ *waiter) bool { return !c.state.Tasks.Has(state.Working) || c.state.Ending() }))
	switch {
	case c.state.Ending():
		return c.closedError()
	case c.state.Tasks.Has(state.Working):
		return ctx.Err()
	}
	return nil
}

// Blocking runs wait, and meanwhile the calling handler does not count against its pool's Max.
// It is for a protocol that waits for its peer by other means than Read and Write.
func (c *Conn) Blocking(wait func()) { c.engine().Blocking(wait) }

// SetGoLimit changes this connection's GoLimit, for a protocol that learns only later how much
// it will run side by side. Here 0 means the Protocol's.
func (c *Conn) SetGoLimit(n int) {
	c.mu.Lock()
	defer c.unlock()
	c.setGoLimit(max(n, 0))
}

func (c *Conn) setGoLimit(n int) {
	if n == c.extras().goLimit {
		return
	}
	if c.makeExtras().goLimit = n; c.rare.tasks != nil {
		c.measureTasks()
	}
	if c.state.Output.Has(state.Reserved) {
		c.measureReplies()
	}
}

func (c *Conn) goLimit() int { return cmp.Or(c.extras().goLimit, c.settings().GoLimit) }

func (c *Conn) callWorker() {
	c.state.Tasks.Add(state.WorkerCalled)
	c.engine().Go(c.loop().set.Index(), (*besideTurn)(c))
}

// besideTurn is a Conn as the job that runs its calls of Go.
type besideTurn Conn

// Run makes calls until none is waiting. Whenever it leaves some behind, another worker is on
// its way. So quick calls run back to back, and one that blocks delays no other.
func (b *besideTurn) Run() {
	c := (*Conn)(b)
	var running goCall
	defer func() {
		if running.f != nil {
			cause := c.reportPanic(recover())
			c.mu.Lock()
			defer c.unlock()
			c.close(ReasonPanic, cause)
			c.endCall(running)
		}
	}()
	c.mu.Lock()
	before := c.state
	c.state.Tasks.Remove(state.WorkerCalled)
	for c.state.Tasks.Has(state.WorkWaiting) && c.affordCall() {
		running = c.rare.tasks.calls.Pop()
		if c.rare.tasks.calls.Len() == 0 {
			c.measureTasks()
		}
		c.unlockIfChanged(&before)
		err := running.f()
		c.mu.Lock()
		if before = c.state; err != nil {
			c.callbackFailed(err)
		}
		c.endCall(running)
		running = goCall{}
	}
	if c.state.Output.Has(state.FlushDue) && !c.state.Tasks.Has(state.Working) && c.turn == nil {
		c.flush() // The last call of a burst sends the replies.
	}
	c.unlock()
}

func (c *Conn) endCall(call goCall) {
	t := c.rare.tasks
	t.inFlight--
	if call.own {
		t.own--
	}
	if size := call.message.Cap(); size > 0 && c.buffers().Unpin(call.message) {
		t.messages -= int64(size)
	}
	c.unwatchCall(call)
	c.measureTasks()
}
