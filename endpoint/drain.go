package endpoint

import (
	"errors"

	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/internal/transport"
)

// This file is a connection's part in a graceful shutdown. The rule is to wait for the work that
// had begun, and for what that work starts; then to notify; then to close.
//
// Drain marks that work as awaited: the input that has arrived, the running callback, the
// tasks, the calls of Go and the reserved replies. Whatever an awaited goroutine starts, on any
// connection, is awaited too. When no connection has any left, the Reactor calls Release.
// None of this interrupts a callback. At the deadline Abort resets its connection.

// owed is what a connection has yet to do for a shutdown. state.Drain has the rest of this part.
type owed struct {
	work   int // awaited callbacks, tasks and calls of Go
	unread int // of the input that had arrived, in the transport
	late   int // input that has been buffered since all of that was read
}

// ShuttingDown reports whether the Shutdown of this connection's Connector or Reactor has begun, or
// one has reached it through a Pipe. A shutdown has three moments, which come in this order:
//
//   - It begins. ShuttingDown and [Conn.ShutdownStarted] tell the code that is running, as a context's Err and Done do.
//   - This connection has handled the messages that had arrived. A [DrainHandler] is told.
//   - The work that had begun on all connections is over. A [ShutdownHandler] is told.
//
// A handler that is told must close the connection. Any other connection is closed at the third moment.
func (c *Conn) ShuttingDown() bool {
	return c.loop().conns.Running.Err() != nil || c.loadSignals().Has(state.Draining)
}

// ShutdownStarted returns a channel that is closed when the Shutdown of this connection's
// Connector or Reactor begins. A handler that streams for a long time can wait on it.
func (c *Conn) ShutdownStarted() <-chan struct{} { return c.loop().conns.Running.Done() }

// Drain has the connection finish the work that has begun, and take no more.
func (m asMember) Drain() { m.conn.beginDrain() }

func (c *Conn) beginDrain() {
	if !c.state.Drain.Has(state.Reached) {
		c.state.Drain.Add(state.Reached)
		c.raise(state.Draining)
		c.awaitInputSoFar()
		c.awaitWorkSoFar(true)
	}
}

// Watch is Drain for a dialed connection while the accepted ones shut down. It goes on
// serving them, so it is not waited for where it may be waiting for its own shutdown.
func (m asMember) Watch() {
	c, s := m.conn, &m.conn.state
	if s.Drain.Has(state.Reached) {
		return
	}
	if s.Listening() {
		c.awaitInputSoFar()
	}
	c.awaitWorkSoFar(!s.Receiver.Has(state.HasOnShutdown | state.HasOnDrain))
}

// Release lets the connection close, after the work that it has by now.
func (m asMember) Release() {
	c := m.conn
	c.state.Drain.Add(state.LetGo)
	c.awaitWorkSoFar(true)
	if c.state.Timeout(c.loadSignals()) == state.ForGreeting {
		c.endGreeting()
	}
}

// awaitWorkSoFar marks the callback and the tasks as awaited, and with beside, the calls of Go
// and the reserved replies too.
func (c *Conn) awaitWorkSoFar(beside bool) {
	if t := c.turn; t != nil && t.inCallback && !t.disowned {
		c.awaitCallback(t)
	}
	if t := c.parts().tasks; t != nil {
		for i := range t.queue.Len() {
			c.await(&t.queue.At(i).awaited, nil)
		}
		if beside {
			for call := range t.allCalls() {
				c.await(&call.awaited, call.worker)
			}
		}
	}
	if beside && c.state.Output.Has(state.Reserved) {
		c.awaitReplies()
	}
}

func (c *Conn) awaitCallback(t *turn) {
	if !c.state.Receiver.Has(state.Streams) {
		c.await(&t.awaited, t.worker)
	}
}

func (c *Conn) awaitReplies() {
	c.out.awaited = c.out.replies.Next()
	c.measureOwedWork()
}

// await marks one piece of work. worker is who is running it, if anybody is.
func (c *Conn) await(awaited *bool, worker goroutine.Worker) {
	if !*awaited {
		*awaited = true
		c.makeExtras().owed.work++
		c.engine().Awaited.Add(worker)
		c.measureOwedWork()
	}
}

// endAwaited follows a piece of work that may have been marked.
func (c *Conn) endAwaited(awaited *bool, worker goroutine.Worker) {
	if *awaited {
		*awaited = false
		c.rare.extras.owed.work--
		c.engine().Awaited.Remove(worker)
		c.measureOwedWork()
	}
}

func (c *Conn) measureOwedWork() {
	box := c.out.outbox
	c.state.Drain.Put(state.OwesWork, c.extras().owed.work > 0 || box != nil && box.replies.First() < box.awaited)
}

// callerIsAwaited reports whether a shutdown waits for the calling goroutine, and so for what that starts.
// It is called without the lock.
func (c *Conn) callerIsAwaited() bool {
	awaited := &c.engine().Awaited
	return awaited.AnyUnknown() && c.hasAllWorkMarked() || awaited.Set.HasCaller()
}

// taskIsAwaited is callerIsAwaited for a function of Do. A visit marks those on any dialed connection.
func (c *Conn) taskIsAwaited() bool {
	return c.engine().Awaited.AnyUnknown() && c.settings().dialed || c.callerIsAwaited()
}

// hasAllWorkMarked reports whether a shutdown's visit marks whatever work it finds here. See Watch for
// why a dialed connection's may not be.
func (c *Conn) hasAllWorkMarked() bool {
	if !c.settings().dialed {
		return c.ShuttingDown()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.state.Receiver.Has(state.HasOnShutdown | state.HasOnDrain)
}

// beginOwedStep and endOwedStep surround each step of a turn while state.Drain is not empty.
func (c *Conn) beginOwedStep(t *turn, step state.Step) {
	if step.IsAwaited() && c.state.Drain.Has(state.Reached|state.OwesInput) && step != state.Read {
		c.awaitCallback(t)
	}
}

func (c *Conn) endOwedStep(t *turn) {
	c.endAwaited(&t.awaited, t.worker)
	c.checkOwedInput()
}

// awaitInputSoFar marks the input that has arrived. A message is delivered if its first byte is among that.
func (c *Conn) awaitInputSoFar() {
	s := &c.state
	if s.Closing() {
		return
	}
	s.Drain.Add(state.OwesInput)
	if c.extras().owed.late > 0 {
		c.rare.extras.owed.late = 0
	}
	if s.Life.Phase() == state.Preamble || s.Transport.Has(state.Handshaking) {
		s.Drain.Add(state.OwesNext)
	} else {
		c.oweArrived()
	}
}

func (c *Conn) oweArrived() {
	unread := c.transport.Arrived()
	// One more read finds a FIN, or the records that came with a handshake.
	if c.state.Input.Has(state.PeerFinished) || c.transport.HasRecord() {
		unread++
	}
	c.oweUnread(unread)
	if c.turn == nil {
		c.checkOwedInput()
	}
}

func (c *Conn) oweUnread(unread int) {
	d, open := &c.state.Drain, c.state.Input.End() == state.NotEnded
	d.Put(state.OwesUnread, open && unread > 0)
	d.Put(state.OwesNext, open && unread <= 0 && c.transport.HasPartialRecord())
	if d.Has(state.OwesUnread) {
		c.makeExtras().owed.unread = unread
	}
}

// noteOwedRead follows a read while input is owed. It has added this much to the buffer.
func (c *Conn) noteOwedRead(r transport.Received, added int) {
	s := &c.state
	switch {
	case s.Life.Phase() == state.Preamble || s.Transport.Has(state.Handshaking):
	case s.Drain.Has(state.OwesUnread) && !r.More && !c.transport.Behind():
		c.oweUnread(0)
	case s.Drain.Has(state.OwesUnread):
		c.oweUnread(c.extras().owed.unread - r.Wire)
	case s.Drain.Has(state.OwesNext):
		heldNoInput := r.Wire > 0 && !s.Transport.Has(state.PartialRecord) // as a ping does
		if r.Added || heldNoInput || s.Input.End() != state.NotEnded {
			s.Drain.Remove(state.OwesNext)
		}
	case s.Life.Phase() == state.Open:
		c.makeExtras().owed.late += added
	}
}

// checkOwedInput finds out if all that input has been delivered. No callback may be running.
func (c *Conn) checkOwedInput() {
	s := &c.state
	if !s.Drain.Has(state.OwesUnread|state.OwesNext) && s.Life.Phase() == state.Open && c.in.buf.Len() <= c.extras().owed.late {
		s.Drain.Remove(state.OwesInput)
	}
}

// endGreeting stops waiting for a new peer's first message. That may have arrived behind a pause.
func (c *Conn) endGreeting() {
	if c.state.Life.Phase() == state.Open {
		c.oweArrived()
	} else {
		c.close(ReasonOrderly, nil)
	}
}

// beginNotice precedes OnDrain or OnShutdown.
func (c *Conn) beginNotice() {
	d := &c.state.Drain
	d.Remove(state.OwesInput | state.OwesUnread | state.OwesNext)
	if c.state.DrainsInTwoSteps() && !d.Has(state.Warned) {
		d.Add(state.Warned)
	} else {
		d.Add(state.Told)
	}
}

// endNotice follows them. A handler that they have set knows already.
func (c *Conn) endNotice() {
	if d := &c.state.Drain; !d.Has(state.Warned | state.Told) {
		c.beginNotice()
		d.Put(state.Told, d.Has(state.Told|state.LetGo))
	}
}

// retellShutdown is for a new receiver, which has not been told.
func (c *Conn) retellShutdown() { c.state.Drain.Remove(state.Warned | state.Told) }

func (c *Conn) callShutdown(h Handler) error {
	c.mu.Lock()
	last := c.state.Drain.Has(state.Told)
	c.mu.Unlock()
	if h, ok := h.(ShutdownHandler); ok && last {
		return h.OnShutdown(c)
	}
	if h, ok := h.(DrainHandler); ok {
		return h.OnDrain(c)
	}
	c.mu.Lock()
	defer c.unlock()
	if !c.state.Receiver.Has(state.Streams) {
		c.close(ReasonOrderly, nil)
	}
	return nil
}

// countHold keeps the count of the connections that hold the idle ones open.
func (c *Conn) countHold(signals state.Signals) {
	if c.state.Closing() {
		c.dropTasks() // They will never run.
	}
	holds := c.state.HoldsOthers(signals)
	switch counted := c.admission.Has(inHolding); {
	case holds && !counted:
		c.loop().conns.Holding.Add(1)
	case counted && !holds:
		c.loop().conns.Holding.Add(-1)
	}
	c.admission.Put(inHolding, holds)
}

// Abort ends the connection when a shutdown is out of time. It reports whether that lost
// anything, or leaves a callback running.
func (m asMember) Abort(cause error) (cut bool) {
	c := m.conn
	c.endIfDelivered()
	cut = c.state.Life.Phase() < state.Closed
	c.abort(ReasonAborted, cause)
	c.closeTransport()
	return cut || c.turn != nil && c.state.Life.Phase() != state.Finished || c.state.Tasks.Has(state.Working)
}

// Close is the connection's part in closing its Reactor. Until time is up it may go on delivering, if
// it was closing already or has only to wait for its transport. Otherwise it may lose output.
func (m asMember) Close(cause error, timeIsUp bool) (delivering, lost bool) {
	c, s := m.conn, &m.conn.state
	if s.Life.Phase() >= state.Closed {
		return false, false
	}
	c.flush()
	c.endIfDelivered()
	switch {
	case !timeIsUp && (s.Closing() || !s.Output.Has(state.Blocked) && c.unsent() > 0):
		return s.Life.Phase() < state.Closed, false
	case s.Life.Phase() == state.Lingering:
		c.stopLingering(ReasonAborted, cause)
	default:
		c.abort(ReasonAborted, cause)
	}
	return false, errors.Is(c.cause(), ErrUndelivered)
}

// endIfDelivered stops waiting for the close of a peer that has all the output.
func (c *Conn) endIfDelivered() {
	if c.state.Life.Phase() == state.Lingering && c.untaken() == 0 {
		c.endIO(ReasonOrderly)
	}
}
