package state

// Step is one thing that a turn can do.
type Step uint8

// The steps.
const (
	NoStep       Step = iota
	Read              // read once from the transport
	Decode            // deliver buffered messages
	RunTask           // run one function of Do or of a timer
	ParseHeader       // parse the preamble
	CallOpen          // call Open
	CallWritable      // call OnWritable
	CallInputEnd      // call OnInputEnd
	CallError         // call OnError, and close
	CallEOF           // call OnEOF, or pass a stream's end on
	CallTimeout       // deal with a timeout that has expired
	CallShutdown      // call OnShutdown or OnDrain
	Close             // close in the orderly way, with no callback
	Finish            // call OnClose
)

// Next is the order of a connection's callbacks. Tasks and input take turns, so that
// neither starves the other: afterTask says that the last step was a task.
func (s *State) Next(signals Signals, afterTask bool) Step {
	if s.Life.phase != Open || s.Transport.Has(Handshaking) {
		return s.stepOutsideOpen(signals)
	}
	input := s.inputStep(signals)
	switch {
	case s.writableIsDue() && !afterTask: // It is due once for each refusal, while tasks may never run out.
		return CallWritable
	case s.Tasks.Has(Queued) && !afterTask && !s.timerYieldsTo(input):
		return RunTask
	case input != NoStep:
		return input
	}
	switch step := s.endingStep(); {
	case step != NoStep:
		return step
	case s.writableIsDue():
		return CallWritable
	case s.Tasks.Has(Queued):
		return RunTask
	}
	return NoStep
}

func (s *State) stepOutsideOpen(signals Signals) Step {
	switch phase := s.Life.phase; {
	case phase == Preamble && (s.Input.Has(Undecoded) || s.Input.end != NotEnded):
		return ParseHeader
	case phase == Preamble && signals.Has(Readable):
		return Read
	case phase == Opening && !s.Transport.Has(Handshaking):
		return CallOpen
	case phase == Released && !s.Tasks.Has(Working) && !s.Transport.Has(HandshakeRunning):
		return Finish
	}
	return NoStep
}

func (s *State) inputStep(signals Signals) Step {
	switch {
	case s.holdsMessages() && !s.drainReadsPastPause() || s.DrainStopsInput():
		return NoStep
	case s.Input.Has(Undecoded):
		return Decode
	case signals.Has(Readable) && s.Input.end == NotEnded && s.ReadsSocket():
		return Read
	}
	return NoStep
}

func (s *State) timerYieldsTo(input Step) bool {
	return input == Read && s.Tasks.Has(AfterRead) || input == Decode && s.Tasks.Has(AfterRead|AfterDecode)
}

// endingStep is what follows once no more input can be delivered.
func (s *State) endingStep() Step {
	expired, broken := s.Timeouts.Has(Expired), s.Transport.Has(Broken)
	delivered := s.Input.end != NotEnded && !s.Input.Has(Undecoded)
	switch {
	case !delivered && !broken && !expired && !s.Life.Has(Rejected) && !s.Drain.Has(Reached):
		return NoStep
	case (delivered || s.Life.Has(Rejected) || s.drainEndsInput()) && s.Receiver.Has(HasOnInputEnd) && !s.Input.Has(EndAnnounced):
		return CallInputEnd
	case s.Life.Has(Rejected):
		return stepIf(!s.busy() || expired || broken, CallError)
	case broken && (delivered || expired || s.Input.PausedBy(ByUser) || s.DrainStopsInput()):
		return Close // No reply can leave, so nothing is worth waiting for.
	case delivered && !s.busy():
		if step := s.eofStep(); step != NoStep {
			return step
		}
	}
	if s.shutdownIsDue() {
		return s.callOrClose(HasOnShutdown|HasOnDrain, CallShutdown)
	}
	return stepIf(expired, CallTimeout)
}

func (s *State) eofStep() Step {
	switch {
	case s.Input.end == CutEnd:
		return Close
	case s.Input.Has(EOFHandled):
		return stepIf(s.Output.end != NotEnded, Close)
	case s.Paused() || s.hasMoreToWrite() && !s.Receiver.Has(HasOnEOF|Streams):
		return NoStep
	}
	return s.callOrClose(HasOnEOF, CallEOF)
}

// callOrClose returns call if anyone wants to hear of it. Closing is what happens otherwise.
func (s *State) callOrClose(callbacks ReceiverFlag, call Step) Step {
	if s.Receiver.Has(callbacks | Streams | Intercepted) {
		return call
	}
	return Close
}

func stepIf(due bool, step Step) Step {
	if due {
		return step
	}
	return NoStep
}

// NeedsChore reports whether there is work that runs none of the user's code, or a turn to start.
func (s *State) NeedsChore(signals Signals) bool {
	switch phase := s.Life.phase; {
	case phase == Closed:
		return !s.Transport.Has(ReadingFile)
	case phase < Closed && (s.NeedsFlush(signals) || s.ChoreReads(signals)):
		return true
	}
	return !signals.Has(Scheduled) && s.Next(signals, false) != NoStep
}

// NeedsFlush reports whether a chore is to flush.
func (s *State) NeedsFlush(signals Signals) bool {
	if s.Output.Has(Blocked) {
		return signals.Has(Writable)
	}
	return s.Output.Has(FlushDue)
}

// ChoreReads reports whether a chore is to read, because no callback wants the bytes: they
// are the first record of a handshake, or are discarded because the connection is closing.
func (s *State) ChoreReads(signals Signals) bool {
	switch {
	case !signals.Has(Readable) || s.Transport.Has(SocketEnded) || s.Life.phase == Preamble || s.Life.phase >= Closed:
		return false
	case s.Transport.Has(Handshaking):
		return !s.Transport.Has(HandshakeReady) && s.ReadsSocket()
	}
	return s.Closing()
}

// NeedsHandshake reports whether a handshake is ready to start.
func (s *State) NeedsHandshake() bool {
	const stages = Handshaking | HandshakeReady | HandshakeRunning
	return s.Transport.bits&stages == Handshaking|HandshakeReady && s.Life.phase != Preamble && s.Life.phase < Closed &&
		s.ReadsSocket()
}

// NeedsWorker reports whether calls of Go are waiting, with no worker on its way to them.
func (s *State) NeedsWorker() bool {
	return s.Tasks.bits&(WorkWaiting|WorkerCalled|WorkStarved) == WorkWaiting
}
