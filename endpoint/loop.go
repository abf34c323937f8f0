package endpoint

import (
	"fmt"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/internal/transport"
	"github.com/wharf/wharf/selector"
)

// onLoop is a Conn as its SelectSet sees it. Being its own Handler and its own
// Change, it needs no allocation to reach the loop.
type onLoop Conn

// Ready notes an event. A request on a healthy connection takes no lock here.
func (l *onLoop) Ready(events selector.Events) {
	c := (*Conn)(l)
	noted, ended := transport.Signals(events)
	was := state.Signals(c.signals.Or(uint32(noted)))
	if !ended && !was.Has(state.LockOnEvents) {
		if noted.Has(state.Readable) {
			c.queueTurn()
		}
		return
	}

	c.mu.Lock()
	defer c.unlock()
	if ended && c.state.Life.Phase() < state.Closed {
		c.noteHangup(events)
	}
}

// noteHangup takes an event that tells of the peer's FIN, or of a reset that no call has met yet.
func (c *Conn) noteHangup(events selector.Events) {
	if !c.state.Transport.Has(state.Broken) {
		if err := c.transport.Failure(events); err != nil {
			c.transportFailed(err)
		}
	}
	c.notePeerFinished()
}

// requestLoop has the loop call serveOnLoop. It needs no lock.
func (c *Conn) requestLoop() {
	if !c.raise(state.Posted) && !c.loop().set.Submit((*onLoop)(c)) {
		go c.serveWithoutLoop()
	}
}

// Apply runs on the loop after requestLoop.
func (l *onLoop) Apply() {
	c := (*Conn)(l)
	c.lower(state.Posted)
	c.mu.Lock()
	defer c.unlock()
	c.serveOnLoop()
}

// serveOnLoop does what the state asks of the loop. None of it needs a place under the pool's
// Max, so a full pool stops no flush, timeout or close.
func (c *Conn) serveOnLoop() {
	s := &c.state
	if s.Life.Phase() < state.Closed && !s.Transport.Has(state.Registered) {
		c.register()
	}
	c.checkAlarm()
	if s.Receiver.Has(state.Piped) {
		c.followPipe()
	}
	if s.NeedsFlush(c.loadSignals()) {
		if c.loop().set.HasTimeToFlush() {
			c.flushAfterEvent()
		} else {
			c.raise(state.FlushQueued)
			c.engine().Go(c.loop().set.Index(), (*flushJob)(c))
		}
	}
	if s.LoopReads(c.loadSignals()) {
		if s.Transport.Has(state.Handshaking) {
			c.readHello()
		} else {
			c.discardInput()
		}
	}
	if s.Life.Phase() == state.Lingering {
		c.linger()
	}
	for c.takeStepOnLoop() {
	}
	if phase := s.Life.Phase(); phase == state.Closed || phase == state.Released {
		c.loop().listUnfinished(c)
	}
	c.setAlarm()
}

// flushJob is a Conn as the job that flushes it for a loop with many to flush.
type flushJob Conn

func (f *flushJob) Run() {
	c := (*Conn)(f)
	c.mu.Lock()
	defer c.unlock()
	if c.lower(state.FlushQueued); c.state.NeedsFlush(c.loadSignals()) {
		c.flushAfterEvent()
	}
}

// takeStepOnLoop queues a turn if one is needed. A step that runs none of the user's code is
// taken here instead, and then it reports true, because another may follow.
func (c *Conn) takeStepOnLoop() bool {
	if c.state.Life.Phase() == state.Closed {
		c.unregister()
		c.cancelAlarm()
		c.cancelTimers()
		c.closeTransport()
	}
	signals := c.loadSignals()
	if signals.Has(state.Scheduled) {
		return false
	}
	switch step := c.state.Next(signals, false); {
	case step == state.Close:
		c.close(ReasonOrderly, nil)
		return true
	case step == state.Finish && !c.finishNeedsTurn():
		c.finish()
		c.retire()
	case step != state.NoStep:
		c.queueTurn()
	}
	return false
}

// queueTurn adds a turn to the loop's batch, unless one is queued or running. Loop only.
func (c *Conn) queueTurn() {
	if !c.raise(state.Scheduled) {
		c.loop().turns.Add((*onWorker)(c))
	}
}

// serveWithoutLoop finishes a connection whose Reactor was closed while a callback or a file
// read was blocked. The loop has aborted it, and OnClose is still due.
func (c *Conn) serveWithoutLoop() {
	c.lower(state.Posted)
	c.mu.Lock()
	if c.state.Life.Phase() == state.Closed {
		c.closeTransport()
	}
	due := c.state.Next(0, false) == state.Finish && !c.raise(state.Scheduled)
	c.unlock()
	if due {
		(*onWorker)(c).Run()
	}
}

// turnRefused ends a connection whose turn the executor would not take. With no worker to be
// had, its last turn runs on a goroutine of its own. Loop only.
func turnRefused(job engine.Job, err error) {
	c := (*Conn)(job.(*onWorker))
	c.mu.Lock()
	c.abort(ReasonAborted, fmt.Errorf("endpoint: the executor refused a turn: %w", err))
	c.unlock()
	go job.Run()
}
