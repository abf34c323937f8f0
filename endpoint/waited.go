package endpoint

import (
	"time"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/internal/state"
)

// Waited returns how long the current message waited for the server before its callbacks began: in the
// kernel, for the event loop, and for a worker. The time of the connection's own earlier messages
// and pauses does not count. So it grows only under overload, and a handler can then refuse work
// whose answer would come too late.
//
// It works while a callback runs, so ask before calling [Conn.Go]. The first call on a Reactor starts
// the measuring, and its own answer is an estimate. From then on the clock is read for each
// event, and asking costs a system call. The wait in the kernel is seen only for TCP on Linux, and there to
// within two clock ticks, which are 1 to 10 ms each.
func (c *Conn) Waited() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.inCallback() {
		return 0
	}
	if c.rare == nil || c.rare.delay == nil {
		c.engine().TimesTurns.Store(true)
		c.beginDelay(c.turn.began)
	}
	d := c.rare.delay
	if !d.settled && !c.state.Timeouts.Has(state.HeldBack) && !c.state.Closing() {
		// A busy loop sees an event late, and a new connection has first waited to be accepted.
		age := c.transport.SinceInput()
		d.since = min(d.since, max(c.now()-age, d.caughtUp))
	}
	d.settled = true
	return d.began - d.since
}

// delay is how long the input of a connection's latest turn has waited. It is under the Conn's
// lock, and its times are by the loop's clock.
type delay struct {
	since, began time.Duration // the wait, and the turn
	settled      bool          // the kernel need not be asked about since
	caughtUp     time.Duration // the connection last had no message left to deliver
}

func (c *Conn) beginDelay(queued time.Duration) {
	r := c.makeParts()
	if r.delay == nil {
		r.delay = new(delay)
	}
	*r.delay = delay{since: queued, began: c.now(), caughtUp: r.delay.caughtUp}
}

// noteCaughtUp follows the last of the buffered messages. Whatever the turn reads next has waited only for those.
func (c *Conn) noteCaughtUp() {
	if d := c.parts().delay; d != nil {
		*d = delay{settled: true, caughtUp: c.now()}
	}
	c.state.Timeouts.Remove(state.HeldBack)
}

// noteResumed follows a pause. Input that has come meanwhile has not been waiting for the server.
func (c *Conn) noteResumed() {
	if c.loadSignals().Has(state.Readable) || c.state.Input.Has(state.Undecoded) {
		c.state.Timeouts.Add(state.HeldBack)
	}
}

// A turnJob is a turn as the pool sees it.
type turnJob interface {
	engine.Job
	RunOn(goroutine.Worker)
	conn() *Conn
}

func (w *onWorker) conn() *Conn { return (*Conn)(w) }

// nextTurn returns the job for a turn that is being queued now. It needs no lock.
func (c *Conn) nextTurn() turnJob {
	if !c.engine().TimesTurns.Load() {
		return (*onWorker)(c)
	}
	j := c.loop().conns.spareTimedTurns.Get().(*timedTurn)
	j.c, j.queued = c, c.now()
	return j
}

// A timedTurn carries the time at which it was queued, for which a Conn has no room.
type timedTurn struct {
	c      *Conn
	queued time.Duration
}

func (j *timedTurn) conn() *Conn { return j.c }

func (j *timedTurn) Run() { j.RunOn(nil) }

func (j *timedTurn) RunOn(worker goroutine.Worker) {
	c := j.c
	c.mu.Lock()
	c.beginDelay(j.queued)
	c.mu.Unlock()
	j.c = nil
	c.loop().conns.spareTimedTurns.Put(j)
	(*onWorker)(c).RunOn(worker)
}
