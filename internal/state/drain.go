package state

import "time"

// ShutdownGrace is how long a shutdown waits for a new peer that has said nothing. It has sent no
// work to lose, and is most often a health check, which must not hold up every deploy.
const ShutdownGrace = time.Second

// Drain is a connection's part in a graceful shutdown, which has one rule: wait for the work that
// had begun, and for what that work starts; then notify; then close.
type Drain = Set[DrainFlag]

// DrainFlag is a fact about a connection in a shutdown.
type DrainFlag uint8

// The facts. A dialed connection has the last four while the accepted ones, which shut down
// first, wait for its work.
const (
	Reached DrainFlag = 1 << iota // a shutdown has reached the connection
	LetGo                         // and waits no longer for the work of others
	Warned                        // a handler with both callbacks has had OnDrain, and input flows until LetGo
	Told                          // the handler has had its last callback for the shutdown, and input flows again

	OwesInput  // input that had begun to arrive is still to be delivered
	OwesUnread // some of that is in the transport
	OwesNext   // so is what comes next: a new peer's first message, or the rest of a TLS record or a carrier's frame
	OwesWork   // a callback, task, call of Go or reserved reply that the shutdown waits for is unfinished
)

// DrainStopsInput reports whether a shutdown holds back the input. A stream flows until its peers end it.
func (s *State) DrainStopsInput() bool {
	warned := s.Drain.Has(Warned) && !s.Drain.Has(LetGo)
	return s.Drain.bits&(Reached|Told|OwesInput) == Reached && !warned && !s.Receiver.Has(Streams)
}

// drainEndsInput reports whether that is for good, because the handler has no callback to hear of the shutdown.
func (s *State) drainEndsInput() bool {
	return s.DrainStopsInput() && !s.Receiver.Has(HasOnShutdown|HasOnDrain)
}

// drainReadsPastPause reports whether a paused connection is read until it holds a message. What
// had arrived may be only the end of the stream, and a shutdown must not wait out a pause for that.
func (s *State) drainReadsPastPause() bool {
	return s.Drain.Has(Reached) && s.Drain.Has(OwesUnread) && s.Input.pauses.bits == ByUser && !s.Input.Has(Undecoded) &&
		!s.Life.Has(Rejected) && !s.Unhandled()
}

// ShutdownCutsInput reports whether closing now would end, for a shutdown, a stream that its peer has not ended.
func (s *State) ShutdownCutsInput() bool { return s.Drain.Has(Reached) && s.Input.end == NotEnded }

// awaitsGreeting reports whether a shutdown waits for a new peer that has said nothing.
func (s *State) awaitsGreeting() bool {
	return s.Drain.Has(Reached) && s.Drain.Has(OwesNext) && !s.InsideFrame() && !s.Input.Has(Undecoded)
}

// shutdownIsDue reports whether it is time to tell the handler of the shutdown, or to close for it.
func (s *State) shutdownIsDue() bool {
	switch d, r := s.Drain, s.Receiver; {
	case !d.Has(Reached) || d.Has(Told):
		return false
	case r.Has(Streams):
		return true
	case d.Has(Warned):
		return d.Has(LetGo)
	case r.Has(HasOnDrain):
		return !d.Has(OwesInput) || s.awaitsGreeting() // It keeps receiving, and has its own grace.
	case d.Has(OwesInput) && !s.Unhandled():
		return false
	case r.Has(HasOnShutdown):
		// Its own work may be waiting to be told to stop.
		return d.Has(LetGo) || d.Has(OwesWork) && (s.Tasks.Has(Working) || s.Output.Has(Reserved))
	}
	return s.Drain.Has(LetGo) && !s.Drain.Has(OwesWork) && !s.hasMoreToWrite()
}

// DrainsInTwoSteps reports whether the handler gets OnDrain at once, and OnShutdown after the work of others.
func (s *State) DrainsInTwoSteps() bool {
	return s.Receiver.Has(HasOnDrain) && s.Receiver.Has(HasOnShutdown)
}

// HoldsOthers reports whether the connection has work that a shutdown waits for. That may write
// to other connections, so the idle ones stay open while any has.
func (s *State) HoldsOthers(signals Signals) bool {
	switch phase := s.Life.phase; {
	case s.Life.Has(Disowned):
		return false
	case s.Drain.Has(OwesWork):
		return true
	case s.Closing():
		return s.Drain.Has(Reached) && (phase == Closed || phase == Released) && !s.Tasks.Has(Working) // OnClose is next.
	case s.Receiver.Has(Streams):
		return false // Its turns only pass the stream on.
	case s.Drain.Has(OwesInput) && !s.Unhandled():
		return true
	case !s.Drain.Has(Reached):
		return false
	case phase != Open || s.Transport.Has(Handshaking) || s.Receiver.Has(HasOnDrain) && !s.DrainsInTwoSteps():
		return true // It has yet to open, or it serves requests until it closes.
	}
	return s.Next(signals, true).IsAwaited()
}

// IsAwaited reports whether a shutdown waits for a step, whenever that comes. Timers and timeouts
// never stop coming, so it waits for a task only if that had begun.
func (step Step) IsAwaited() bool { return step != NoStep && step != RunTask && step != CallTimeout }
