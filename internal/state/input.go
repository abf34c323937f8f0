package state

// Input is the state of what the peer sends. Only its methods change it, one for each thing that can happen.
type Input struct {
	flags  Set[InputFlag]
	pauses Set[Pause]
	Size   ReadSize
	end    End
}

// InputFlag is a fact about the input.
type InputFlag uint8

// The facts.
const (
	Undecoded    InputFlag = 1 << iota // the buffer holds bytes that the codec has not seen
	PartialFrame                       // it holds the beginning of a frame
	Changed                            // the codec, the receiver or the buffer has changed under a running turn
	Awaited                            // Read or Peek is waiting
	FirstAwaited                       // and that is in Open, for a peer that has sent nothing yet
	PeerFinished                       // the peer's FIN has arrived, perhaps behind unread input
	EOFHandled                         // the receiver knows that the input has ended
	EndAnnounced                       // OnInputEnd has been called
)

// Pause is a reason to stop reading.
type Pause uint8

// The reasons.
const (
	ByUser     Pause = 1 << iota // PauseReading
	ByOutput                     // the connection's own replies have filled its output
	ByWork                       // GoLimit calls of Go are in flight, or AfterGo waits for the last
	ByReplies                    // GoLimit replies are reserved
	ByReceiver                   // whoever gets the stream is full
	ByMemory                     // the next read, or the handshake, waits for memory
	ByRate                       // the last read has used up a rate limit

	atGoLimit = ByWork | ByReplies
	// HoldsMessages are the pauses that keep even buffered messages from the handler. A callback
	// that is running may still call Read.
	HoldsMessages = ByUser | ByOutput | ByWork | ByReplies | ByReceiver
	// LeavesSocket are those that leave input in the kernel, for everybody. Messages that are
	// buffered are still delivered, which frees their memory.
	LeavesSocket = ByMemory | ByRate
)

// Has reports whether any of the facts holds.
func (in Input) Has(facts InputFlag) bool { return in.flags.Has(facts) }

// PausedBy reports whether any of the reasons stops the reading.
func (in Input) PausedBy(reasons Pause) bool { return in.pauses.Has(reasons) }

// End returns how the input has ended.
func (in Input) End() End { return in.end }

// Pause begins or ends the pause for one reason.
func (in *Input) Pause(reason Pause, on bool) { in.pauses.Put(reason, on) }

// Arrived notes that a read has added to the buffer.
func (in *Input) Arrived() { in.flags.Add(Undecoded) }

// BeginDecoding notes that the codec is given the buffer as it now is.
func (in *Input) BeginDecoding() { in.flags.Remove(Changed | PartialFrame) }

// EndDecoding notes whether the codec has left any bytes.
func (in *Input) EndDecoding(left bool) { in.flags.Put(Undecoded, left) }

// NeedMore notes that the buffered bytes have been looked at, and are not enough.
func (in *Input) NeedMore() {
	in.flags.Remove(Undecoded)
	in.flags.Add(PartialFrame)
}

// Change notes that a running turn must look at the buffer, the codec and the receiver again.
func (in *Input) Change() { in.flags.Add(Changed) }

// Rescan has the buffered input decoded afresh, because the codec or the receiver has changed.
func (in *Input) Rescan() {
	in.Change()
	if in.Has(PartialFrame) {
		in.Arrived()
	}
}

// Taken notes that someone other than the codec has taken bytes, and whether any are left.
func (in *Input) Taken(left bool) {
	in.flags.Remove(PartialFrame)
	in.flags.Put(Undecoded, left)
	in.Change()
}

// Await notes that Read or Peek waits. first says that it does so in Open, for the peer's first bytes.
func (in *Input) Await(first bool) {
	in.flags.Add(Awaited)
	in.flags.Put(FirstAwaited, first)
}

// EndWait undoes Await.
func (in *Input) EndWait() { in.flags.Remove(Awaited | FirstAwaited) }

// SawFIN notes that the peer has finished, perhaps behind unread input.
func (in *Input) SawFIN() { in.flags.Add(PeerFinished) }

// Finish notes that no more input will come. The first end stands. Unless that is a cut, the
// codec sees the beginning of a frame once more.
func (in *Input) Finish(end End) {
	if in.end != NotEnded {
		return
	}
	in.end = end
	if in.Has(PartialFrame) && end != CutEnd {
		in.Arrived()
	}
}

// Cut notes that an end which seemed whole was not.
func (in *Input) Cut() { in.end = CutEnd }

// AnnounceEnd notes the call of OnInputEnd.
func (in *Input) AnnounceEnd() { in.flags.Add(EndAnnounced) }

// HandleEOF notes that the receiver has been told of the end.
func (in *Input) HandleEOF() { in.flags.Add(EOFHandled) }

// RetellEnd has a new receiver hear of the end too.
func (in *Input) RetellEnd() { in.flags.Remove(EOFHandled | EndAnnounced) }

// Paused reports whether anything stops the reading.
func (s *State) Paused() bool { return !s.ReadsSocket() || s.holdsMessages() }

// ReadsSocket reports whether input may be taken from the transport.
func (s *State) ReadsSocket() bool { return !s.Input.PausedBy(LeavesSocket) }

func (s *State) holdsMessages() bool {
	return s.Input.PausedBy(HoldsMessages) || s.Life.Has(Rejected) || s.Unhandled()
}

// PeerDone reports whether the peer will send nothing more that we will handle.
func (s *State) PeerDone() bool {
	return s.Input.Has(PeerFinished) || s.Input.end != NotEnded || s.Ending() || s.Life.Has(Rejected)
}

// InsideFrame reports whether a frame or a TLS record has begun to arrive and is not whole.
func (s *State) InsideFrame() bool {
	return s.Input.Has(PartialFrame) || s.Transport.Has(PartialRecord) && s.Input.end == NotEnded
}

// ReadSize adapts the size of reads to a connection's traffic. Its zero value is the smallest.
//
// The size grows fourfold whenever a read comes back full. It shrinks only after several
// reads in a row that needed less, because the tail of a large message is one such read.
type ReadSize uint8 // the level in the low two bits, and the count of short reads above

// The sizes of reads.
const (
	MinRead = 4 << 10
	MaxRead = MinRead << (2 * maxLevel)

	maxLevel    = 3
	shrinkAfter = 8
)

// Bytes returns the size of the next read.
func (r ReadSize) Bytes() int { return MinRead << (2 * (r & maxLevel)) }

// Note adapts the size to a read that took n bytes.
func (r *ReadSize) Note(n int, filled bool) {
	const oneShort = maxLevel + 1
	switch level := *r & maxLevel; {
	case filled:
		*r = min(level+1, maxLevel)
	case level == 0 || n >= r.Bytes()/4:
		*r = level
	case n > 0 && *r/oneShort == shrinkAfter-1:
		*r = level - 1
	case n > 0:
		*r += oneShort
	}
}
