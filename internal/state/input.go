package state

// Input is the state of what the peer sends.
type Input struct {
	Set[InputFlag]
	Pauses Set[Pause]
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
	ByUser    Pause = 1 << iota // PauseReading
	ByOutput                    // the connection's own replies have filled its output
	ByWork                      // GoLimit calls of Go are in flight
	ByReplies                   // GoLimit replies are reserved
	ByPipe                      // the other end of the Pipe is full
	ByMemory                    // the next read, or the handshake, waits for memory
	ByRate                      // the last read has used up a rate limit

	// HoldsMessages are the pauses that keep even buffered messages from the handler. A callback
	// that is running may still call Read.
	HoldsMessages = ByUser | ByOutput | ByWork | ByReplies | ByPipe
	// LeavesSocket are those that leave input in the kernel, for everybody. Messages that are
	// buffered are still delivered, which frees their memory.
	LeavesSocket = ByMemory | ByRate
)

// End returns how the input has ended.
func (in Input) End() End { return in.end }

// Finish records the end of the input. The first end stands, unless it turns out to be a cut.
func (in *Input) Finish(end End) {
	if in.end == NotEnded || end == CutEnd {
		in.end = end
	}
}

// Paused reports whether anything stops the reading.
func (s *State) Paused() bool { return !s.ReadsSocket() || s.holdsMessages() }

// ReadsSocket reports whether input may be taken from the transport.
func (s *State) ReadsSocket() bool { return !s.Input.Pauses.Has(LeavesSocket) }

func (s *State) holdsMessages() bool {
	return s.Input.Pauses.Has(HoldsMessages) || s.Life.Has(Rejected) || s.Unhandled()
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
