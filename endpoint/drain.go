package endpoint

import (
	"errors"

	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/internal/transport"
)

// This file takes a connection through the stages of a graceful shutdown, in state.Drain.
//
// The Reactor calls beginDrain on every connection, waits until none is busy (the hold), and calls
// endHold. None of this interrupts a callback. One that stays blocked makes the hold last its full
// time, and at the deadline abortOutOfTime resets its connection, which ends its Context. Its
// OnClose follows when it returns, even if the loops have stopped by then.

// ShuttingDown reports whether the Shutdown of this connection's Connector or Reactor has
// begun, or one has reached it through a Pipe. A handler that is running sees it before
// OnShutdown can be called.
func (c *Conn) ShuttingDown() bool {
	return c.loop().conns.draining.Load() || c.loadSignals().Has(state.Draining)
}

// ShutdownStarted returns a channel that is closed when the Shutdown of this connection's
// Connector or Reactor begins. A handler that streams for a long time can wait on it.
func (c *Conn) ShutdownStarted() <-chan struct{} { return c.loop().conns.drainStarted }

// beginDrain has the connection deliver what has begun to arrive, and keeps it open until endHold.
func (c *Conn) beginDrain() {
	d := &c.state.Drain
	if d.Stage() != state.NotDraining {
		return
	}
	d.Add(state.Held)
	c.raise(state.Draining)
	if c.state.Life.Phase() == state.Preamble || c.state.Transport.Has(state.Handshaking) {
		d.Enter(state.Greeting)
	} else {
		c.measureArrived()
	}
}

// endHold lets the connection close once it has delivered that.
func (c *Conn) endHold() {
	if c.state.Drain.Remove(state.Held); c.state.Timeout(c.loadSignals()) == state.ForGreeting {
		c.endGreeting()
	}
}

// endGreeting stops waiting for a new peer's first message. That may have arrived behind a pause.
func (c *Conn) endGreeting() {
	if c.state.Life.Phase() == state.Open {
		c.measureArrived()
		return
	}
	c.state.Drain.Enter(state.Buffered)
	c.close(ReasonOrderly, nil)
}

func (c *Conn) measureArrived() {
	unread := 0
	if c.state.Input.End() == state.NotEnded && !c.state.Closing() {
		unread = c.transport.Arrived()
		// One more read finds a FIN, which makes a last line without a terminator whole, or
		// the records that came with a handshake.
		if c.state.Input.Has(state.PeerFinished) || c.transport.HasRecord() {
			unread++
		}
	}
	c.state.Drain.Enter(state.Arrived)
	c.setUnread(unread)
}

// setUnread notes how much of what had arrived is left to read, and moves on if that is nothing.
func (c *Conn) setUnread(unread int) {
	switch d := &c.state.Drain; {
	case c.state.Input.End() != state.NotEnded:
		d.Enter(state.Buffered)
	case unread > 0:
		c.makeExtras().unread = unread
	case c.transport.HasPartialRecord():
		d.Enter(state.LastRecord)
	default:
		d.Enter(state.Buffered)
	}
}

func (c *Conn) readWhileDraining(r transport.Received) {
	switch stage := c.state.Drain.Stage(); {
	case stage == state.Arrived && !r.More && !c.transport.Behind():
		c.setUnread(0)
	case stage == state.Arrived:
		c.setUnread(c.extras().unread - r.Wire)
	case stage == state.LastRecord && (r.Added || r.End != state.NotEnded || !c.transport.HasPartialRecord()):
		c.state.Drain.Enter(state.Buffered)
	case stage == state.Buffered && r.Added:
		c.state.Drain.Enter(state.LastFrame)
	}
}

// countLateInput follows a read that has added n bytes to the buffer in the stage LastFrame.
func (c *Conn) countLateInput(n int) { c.makeExtras().late += n }

// lastFrameDelivered follows each message in that stage. There may be several, because Peek
// reads on while messages that had arrived are still buffered.
func (c *Conn) lastFrameDelivered() {
	if c.in.buf.Len() <= c.extras().late {
		c.state.Drain.Enter(state.Settled)
	}
}

func (c *Conn) toldShutdown() { c.state.Drain.Enter(state.Told) }

// retellShutdown is for a new receiver, which has not been told.
func (c *Conn) retellShutdown() {
	if c.state.Drain.Stage() == state.Told {
		c.state.Drain.Enter(state.Settled)
	}
}

func (c *Conn) callShutdown(h Handler) error {
	switch h := h.(type) {
	case DrainHandler:
		return h.OnDrain(c)
	case ShutdownHandler:
		return h.OnShutdown(c)
	}
	c.mu.Lock()
	defer c.unlock()
	if !c.state.Receiver.Has(state.Piped) {
		c.close(ReasonOrderly, nil)
	}
	return nil
}

// watch is for a dialed connection, which drains after the accepted ones. They wait for the
// callback that it is running, or is about to, and for its calls of Go, unless those may be
// waiting for OnShutdown.
func (c *Conn) watch() {
	s := &c.state
	s.Drain.Put(state.Watched, c.loadSignals().Has(state.Scheduled))
	s.Drain.Put(state.FrameWatched, s.InsideFrame() && !s.Paused())
	if s.Tasks.Has(state.Queued) {
		s.Drain.Add(state.Watched)
		c.makeExtras().watchedTasks = c.rare.tasks.queue.Len()
	}
	if s.Tasks.Has(state.Working) && !s.Receiver.Has(state.HasOnShutdown|state.HasOnDrain) {
		s.Drain.Add(state.WorkWatched)
		c.makeExtras().watchedCalls = c.rare.tasks.inFlight
		c.rare.tasks.lastWatched = c.rare.tasks.lastCall
	}
}

// unwatch ends the watch on a turn. That goes on for the tasks and the frame that the turn has left.
func (c *Conn) unwatch() {
	if s := &c.state; s.Drain.Has(state.Watched) && c.extras().watchedTasks == 0 {
		s.Drain.Remove(state.Watched)
		s.Drain.Put(state.FrameWatched, s.InsideFrame() && !s.Paused())
	}
}

func (c *Conn) unwatchTask() {
	if c.extras().watchedTasks > 0 {
		c.rare.extras.watchedTasks--
	}
}

func (c *Conn) unwatchFrame() { c.state.Drain.Remove(state.FrameWatched) }

// unwatchCall follows a call of Go. The watch ends with those that were in flight when it
// began, because new ones may keep coming.
func (c *Conn) unwatchCall(call goCall) {
	if c.state.Drain.Has(state.WorkWatched) && call.number <= c.rare.tasks.lastWatched {
		c.rare.extras.watchedCalls--
		c.state.Drain.Put(state.WorkWatched, c.rare.extras.watchedCalls > 0)
	}
}

// countHold keeps the count of the connections that hold the idle ones open.
func (c *Conn) countHold(signals state.Signals) {
	d, busy := &c.state.Drain, &c.loop().conns.busy
	switch holds := c.state.HoldsOthers(signals); {
	case holds && !d.Has(state.Holding):
		d.Add(state.Holding)
		busy.Add(1)
	case !holds && d.Has(state.Holding):
		d.Remove(state.Holding)
		busy.Add(-1)
	}
}

// abortOutOfTime ends a connection when a shutdown is out of time. It reports whether that lost
// anything, or leaves a callback running.
func (c *Conn) abortOutOfTime(cause error) bool {
	if c.state.Life.Phase() == state.Lingering && c.untaken() == 0 {
		c.endIO(ReasonOrderly)
	}
	cut := c.state.Life.Phase() < state.Closed
	c.abort(ReasonAborted, cause)
	return cut || c.turn != nil && c.state.Life.Phase() != state.Finished || c.state.Tasks.Has(state.Working)
}

// abortForClose is the connection's part in closing its Reactor. One that was closing already may go
// on delivering, unless time is up. It reports whether that is so, and whether it has lost output.
func (c *Conn) abortForClose(cause error, timeIsUp bool) (delivering, lost bool) {
	if c.state.Life.Phase() >= state.Closed {
		return false, false
	}
	c.flush()
	switch lingers := c.state.Life.Phase() == state.Lingering; {
	case lingers && c.untaken() == 0:
		c.endIO(ReasonOrderly)
	case c.state.Closing() && !timeIsUp:
		return c.state.Life.Phase() < state.Closed, false
	case lingers:
		c.stopLingering(ReasonAborted, cause)
	default:
		c.abort(ReasonAborted, cause)
	}
	return false, errors.Is(c.cause(), ErrUndelivered)
}
