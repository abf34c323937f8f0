package endpoint

import (
	"fmt"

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
)

// tasks is the functions that Do, the timers and Go have been given. It is pooled, and lent
// to a connection while any is waiting or running. c.state.Tasks has the rest of this part.
type tasks struct {
	queue  ring.Ring[task] // for the turn
	timers int             // how many of those are timers
	afters int             // and how many are from AfterGo, which no message may pass

	calls // for workers beside the turn
}

// A task is a callback that waits for the turn: a function given to Do, or a Timer's.
type task struct {
	f       func() error
	timer   *Timer
	awaited bool // by a shutdown
	after   bool // it has waited for the calls of Go
}

// These accept nil, for a connection that has no tasks.

func (t *tasks) unfinished() int {
	if t == nil {
		return 0
	}
	return t.len()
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
	return workerMemory*int64(t.running()) + taskMemory*int64(t.len()-t.running()+t.queue.Len())
}

func (t *tasks) running() int { return len(t.active) }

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
	c.measureCalls()
	if !flags.Has(state.Queued | state.Working) {
		c.rare.tasks = nil
		if max(t.queue.Cap(), t.deferred.Cap(), t.ready.Cap(), cap(t.active)) <= keptTasks {
			c.loop().conns.spareTasks.Put(t)
		}
	}
}

// remeasureTasks follows a change in something else that the pause for calls of Go depends on.
func (c *Conn) remeasureTasks() {
	if c.state.Tasks.Has(state.Working) {
		c.measureTasks()
	}
}

// Do runs f as one of the connection's callbacks, in order with the others, so f
// may use the handler's state. It does not wait for f, which never runs if the
// connection begins to close first. It returns [ErrFull] if a million calls are waiting.
func (c *Conn) Do(f func() error) error {
	awaited := c.taskIsAwaited()
	c.mu.Lock()
	before := c.state
	defer c.unlockIfChanged(&before)
	if c.state.Closing() {
		return c.closedError()
	}
	if c.tasks().queue.Len() >= taskLimit {
		return fmt.Errorf("%w: %d calls of Do are waiting", ErrFull, taskLimit)
	}
	c.queueTask(task{f: f}, awaited)
	if c.rare.tasks.queue.Len()%(busySlack/taskMemory) == 0 {
		c.countMemory()
	}
	return nil
}

func (c *Conn) queueTask(t task, awaited bool) {
	if awaited {
		c.await(&t.awaited, nil)
	}
	all := c.tasks()
	all.queue.Push(t)
	if t.timer != nil {
		all.timers++
	}
	if t.after {
		all.afters++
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
	if next.after {
		all.afters--
	}
	if next.awaited {
		c.await(&c.turn.awaited, c.turn.worker)
		c.endAwaited(&next.awaited, nil)
	}
	c.noteFirstTask()
	if all.queue.Len() == 0 || next.after {
		c.measureTasks()
	}
	if next.timer != nil && !next.timer.claim() {
		return nil
	}
	return next.f
}

func (c *Conn) dropTasks() {
	if !c.state.Tasks.Has(state.Queued) {
		return
	}
	t := c.rare.tasks
	for i := range t.queue.Len() {
		c.endAwaited(&t.queue.At(i).awaited, nil)
	}
	t.queue = ring.Ring[task]{}
	t.timers = 0
	t.afters = 0
	c.measureTasks()
}
