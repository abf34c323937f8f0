package state

import "cmp"

// Output is the state of what we send. Only its methods change its facts and its end.
type Output struct {
	flags Set[OutputFlag]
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

// Has reports whether any of the facts holds.
func (out Output) Has(facts OutputFlag) bool { return out.flags.Has(facts) }

// End returns how the output is to end.
func (out Output) End() End { return out.end }

// Queued notes that a write has left output pending.
func (out *Output) Queued() { out.flags.Add(Pending) }

// Measured notes whether output is pending, and whether that is over the limit.
func (out *Output) Measured(pending, full bool) {
	out.flags.Put(Pending, pending)
	out.flags.Put(Full, full)
}

// FlushLater asks for a chore to flush, or calls that off.
func (out *Output) FlushLater(due bool) { out.flags.Put(FlushDue, due) }

// Block notes that the transport has refused output, or may have room again.
func (out *Output) Block(blocked bool) { out.flags.Put(Blocked, blocked) }

// KeepWriters notes whether any writes wait for room.
func (out *Output) KeepWriters(some bool) { out.flags.Put(WritersWait, some) }

// OweWritable notes that a write was refused, or that OnWritable has told of the room since.
func (out *Output) OweWritable(owed bool) { out.flags.Put(WriteRefused, owed) }

// Reserve notes whether any places are reserved.
func (out *Output) Reserve(some bool) { out.flags.Put(Reserved, some) }

// Finish says how the output is to end. The first end stands.
func (out *Output) Finish(end End) { out.end = cmp.Or(out.end, end) }

// Cut replaces whatever end was planned by a reset.
func (out *Output) Cut() { out.end = CutEnd }

// SentEnd notes that the transport has all output, and its end.
func (out *Output) SentEnd() { out.flags.Add(EndSent) }

// TakesWrites reports whether the connection accepts output, now or after a wait.
func (s *State) TakesWrites() bool { return s.Output.end == NotEnded && !s.Ending() }

// HasRoom reports whether a write would be taken without waiting.
func (s *State) HasRoom() bool { return !s.Output.Has(Full|WritersWait) && s.TakesWrites() }

// CanSend reports whether output may be offered to the transport now.
func (s *State) CanSend() bool {
	return !s.Output.Has(Blocked|EndSent) && !s.Transport.Has(Broken|ReadingFile|Throttled) && s.Life.phase < Closed
}

// OutputIsHeld reports whether output would have to wait, for the peer or for a rate limit.
func (s *State) OutputIsHeld() bool { return s.Output.Has(Blocked) || s.Transport.Has(Throttled) }

// EndIsDue reports whether all that is left of the output is its end.
func (s *State) EndIsDue() bool {
	return s.Output.end != NotEnded && !s.Output.Has(Pending|Reserved|EndSent) && !s.Transport.Has(Handshaking)
}

// EndsWithReset reports whether the peer is to get a reset when the transport is closed.
func (s *State) EndsWithReset() bool { return s.Output.end == CutEnd || s.Receiver.Has(SourceCut) }

// writableIsDue looks at the receiver only now, because a write may be refused before Open has returned it.
func (s *State) writableIsDue() bool {
	return s.Output.Has(WriteRefused) && s.Receiver.Has(HasOnWritable|Intercepted) && s.HasRoom() && !s.Tasks.Has(WriteStarved)
}

// hasMoreToWrite reports whether the handler waits for OnWritable, so that closing would cut its output short.
func (s *State) hasMoreToWrite() bool {
	return s.Output.Has(WriteRefused) && s.Receiver.Has(HasOnWritable) && s.TakesWrites()
}
