package state

// Stage is how far a connection has come in a graceful shutdown.
type Stage uint8

// The stages, in order. A connection skips those that do not apply.
const (
	NotDraining Stage = iota
	Greeting          // a preamble or a handshake was under way; it and the first input get their time
	Arrived           // the bytes that had arrived are being read
	LastRecord        // they ended inside a TLS record, whose rest is being read
	Buffered          // they have been read, and their messages are being delivered
	LastFrame         // they ended inside a frame, which is being completed
	Settled           // that frame has been delivered, and later input waits
	Told              // OnShutdown or OnDrain has been called, and input flows again
)

// Drain is a connection's part in a graceful shutdown.
type Drain struct {
	stage Stage
	Set[DrainFlag]
}

// DrainFlag is a fact about a connection in a shutdown.
type DrainFlag uint8

// The facts.
const (
	Held         DrainFlag = 1 << iota // the shutdown still waits for busy connections, which may write to this one
	Watched                            // it is not draining yet, but the turn that it is running holds the others
	WorkWatched                        // the same, for its calls of Go
	FrameWatched                       // the same, for the frame that has begun to arrive
	Holding                            // it is in its set's count of busy connections: see HoldsOthers
)

// Stage returns the current stage.
func (d Drain) Stage() Stage { return d.stage }

// Enter moves on to a stage.
func (d *Drain) Enter(stage Stage) { d.stage = stage }

// settled reports whether all that had begun to arrive has been delivered.
func (s *State) settled() bool {
	switch s.Drain.stage {
	case Buffered, LastFrame:
		return !s.Input.Has(Undecoded | PartialFrame)
	case Greeting:
		return s.Receiver.Has(HasOnDrain) // It keeps receiving, and has its own grace.
	}
	return s.Drain.stage == Settled
}

// drainStopsInput reports whether a shutdown holds back the input. A Pipe flows until its peers end it.
func (s *State) drainStopsInput() bool {
	return s.Drain.stage >= Buffered && s.settled() && !s.Receiver.Has(Piped)
}

// drainReadsPastPause reports whether a paused connection is read until it holds a message. What
// had arrived may be only the end of the stream, and a shutdown must not wait out a pause for that.
func (s *State) drainReadsPastPause() bool {
	return s.Drain.stage == Arrived && s.Input.Pauses.bits == ByUser && !s.Input.Has(Undecoded) &&
		!s.Life.Has(Rejected) && !s.Unhandled()
}

// ShutdownCutsInput reports whether closing now would end, for a shutdown, a stream that its peer has not ended.
func (s *State) ShutdownCutsInput() bool {
	return s.Drain.stage != NotDraining && s.Input.end == NotEnded
}

// shutdownIsDue reports whether it is time to tell the handler of the shutdown, or to close for it.
func (s *State) shutdownIsDue() bool {
	switch r := s.Receiver; {
	case s.Drain.stage == NotDraining || s.Drain.stage == Told:
		return false
	case r.Has(Piped):
		return true
	case !s.settled() && !s.Unhandled():
		return false
	case r.Has(HasOnDrain):
		return true
	case r.Has(HasOnShutdown):
		// Its own work may be waiting to be told to stop.
		return !s.Drain.Has(Held) || s.Tasks.Has(Working) || s.Output.Has(Reserved)
	}
	return !s.Drain.Has(Held) && !s.busy() && !s.hasMoreToWrite()
}

// HoldsOthers reports whether the connection has callbacks running or to come, which may
// write to other connections. A shutdown keeps the idle ones open while any does.
func (s *State) HoldsOthers(signals Signals) bool {
	switch {
	case s.Life.Has(Disowned):
		return false
	case s.Drain.stage == NotDraining:
		arriving := (s.InsideFrame() || s.Input.Has(Undecoded)) && !s.Closing() && !s.Unhandled()
		due := signals.Has(Scheduled) || s.Tasks.Has(Queued) && !s.Closing()
		return s.Drain.Has(WorkWatched) || s.Drain.Has(Watched) && due || s.Drain.Has(FrameWatched) && arriving
	case s.Life.phase == Finished:
		return signals.Has(Scheduled) // OnClose is running.
	case s.Receiver.Has(Piped):
		return s.Tasks.Has(Working) // Its turns only pass the stream on.
	case signals.Has(Scheduled) || s.Tasks.Has(Working):
		return true
	case s.Closing():
		return false
	case s.busy():
		return true
	case s.Life.phase != Open || s.Transport.Has(Handshaking):
		return true
	case s.Receiver.Has(HasOnDrain):
		return true // It serves requests until it closes.
	}
	return s.Drain.stage != Told && !s.settled() && !s.Unhandled()
}
