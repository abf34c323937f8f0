package state

// Output is the state of what we send.
type Output struct {
	Set[OutputFlag]
	Style ReplyStyle
	end   End
}

// OutputFlag is a fact about the output.
type OutputFlag uint8

// The facts.
const (
	Pending      OutputFlag = 1 << iota // some output has not reached the transport
	Full                                // it is over the limit
	Blocked                             // the transport has refused more
	FlushDue                            // a chore is to flush
	WritersWait                         // writes are waiting for room
	WriteRefused                        // a write that cannot wait was refused, and OnWritable is owed
	Reserved                            // a reply's place is reserved, and holds up what was written after it
	EndSent                             // the transport has all output, and its end
)

// ReplyStyle is how a connection's handler has written its replies.
type ReplyStyle uint8

// The styles.
const (
	Whole              ReplyStyle = iota // in one write
	InParts                              // in several, with no wait between them
	BlocksBetweenParts                   // with a wait, once; this style is final
)

// End returns how the output is to end.
func (out Output) End() End { return out.end }

// Finish says how the output is to end. The first end stands, unless a reset replaces it.
func (out *Output) Finish(end End) {
	if out.end == NotEnded || end == CutEnd {
		out.end = end
	}
}

// TakesWrites reports whether the connection accepts output, now or after a wait.
func (s *State) TakesWrites() bool { return s.Output.end == NotEnded && !s.Ending() }

// HasRoom reports whether a write would be taken without waiting.
func (s *State) HasRoom() bool { return !s.Output.Has(Full|WritersWait) && s.TakesWrites() }

// CanSend reports whether output may be offered to the transport now.
func (s *State) CanSend() bool {
	return !s.Output.Has(Blocked|EndSent) && !s.Transport.Has(Broken|ReadingFile|Throttled) && s.Life.phase < Closed
}

// EndIsDue reports whether all that is left of the output is its end.
func (s *State) EndIsDue() bool {
	return s.Output.end != NotEnded && !s.Output.Has(Pending|Reserved|EndSent) && !s.Transport.Has(Handshaking)
}

// EndsWithReset reports whether the peer is to get a reset when the transport is closed.
func (s *State) EndsWithReset() bool { return s.Output.end == CutEnd || s.Receiver.Has(PipeCut) }

// writableIsDue looks at the receiver only now, because a write may be refused before Open has returned it.
func (s *State) writableIsDue() bool {
	return s.Output.Has(WriteRefused) && s.Receiver.Has(HasOnWritable|Intercepted) && s.HasRoom() && !s.Tasks.Has(WriteStarved)
}

// hasMoreToWrite reports whether the handler waits for OnWritable, so that closing would cut its output short.
func (s *State) hasMoreToWrite() bool {
	return s.Output.Has(WriteRefused) && s.Receiver.Has(HasOnWritable) && s.TakesWrites()
}

// PipeStatus is what one end of a Pipe shows the other.
type PipeStatus uint32

// The statuses, which may be combined.
const (
	PipeFull      PipeStatus = 1 << iota // it wants no more input until it has room
	PipeEnded                            // its input has ended cleanly, and all of it has been passed on
	PipeEndedBare                        // the same, but with no close_notify
	PipeLost                             // its stream was cut, so the other end must end with a reset
	PipeClosed                           // it has passed on all the input that it ever will
	PipeDraining                         // a shutdown has reached it
)

// End returns how the other end's output is to end, or NotEnded while more may come.
func (p PipeStatus) End() End {
	switch {
	case p&PipeEnded != 0:
		return CleanEnd
	case p&PipeEndedBare != 0:
		return BareEnd
	case p&PipeClosed == 0:
		return NotEnded
	case p&PipeLost != 0:
		return CutEnd
	}
	return CleanEnd
}

// PipeStatus returns the status of a connection that is one end of a Pipe. One that takes
// no more writes is never full, so the other end is not held up by output that cannot leave.
func (s *State) PipeStatus() (status PipeStatus) {
	if s.Output.Has(Full) && s.TakesWrites() {
		status |= PipeFull
	}
	if s.Input.Has(EOFHandled) && s.Input.end == BareEnd {
		status |= PipeEndedBare
	} else if s.Input.Has(EOFHandled) {
		status |= PipeEnded
	}
	if s.Life.Has(Cut) {
		status |= PipeLost
	}
	if s.Closing() && !s.Receiver.Has(Relaying) {
		status |= PipeClosed
	}
	if s.Drain.Has(Reached) {
		status |= PipeDraining
	}
	return status
}
