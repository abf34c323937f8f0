package state

import "fmt"

// Phase is a stage in a connection's life.
type Phase uint8

// The phases, in order.
const (
	Preamble  Phase = iota // a proxy's header is being read
	Opening                // Open is due or running, after any TLS handshake
	Open                   // messages are delivered
	Flushing               // closing: input is discarded, and pending output leaves, as it also does while Open
	Lingering              // closing: the transport has all output, and the peer is taking it
	Closed                 // no more I/O; the transport is to be closed
	Released               // the transport is gone; callbacks may still be running
	Finished               // OnClose has begun
)

// moves lists, for each phase, the phases that may follow it.
var moves = [...]uint8{
	Preamble:  1<<Opening | 1<<Flushing | 1<<Closed,
	Opening:   1<<Open | 1<<Flushing | 1<<Closed,
	Open:      1<<Opening | 1<<Flushing | 1<<Closed, // back to Opening for a switch of protocol
	Flushing:  1<<Lingering | 1<<Closed,
	Lingering: 1 << Closed,
	Closed:    1 << Released,
	Released:  1 << Finished,
	Finished:  0,
}

func (p Phase) String() string {
	return [...]string{"preamble", "opening", "open", "flushing", "lingering", "closed", "released", "finished"}[p]
}

// Life is a connection's life cycle. Its zero value is in the first phase.
type Life struct {
	phase Phase
	Set[LifeFlag]
}

// LifeFlag is something that has happened in a connection's life.
type LifeFlag uint8

// The events.
const (
	OpenCalled    LifeFlag = 1 << iota // the current protocol's Open has begun
	OpenSucceeded                      // and has returned without an error
	Opened                             // the connection has reached the phase Open
	Refused                            // it is over a limit on connections, and gets only the busy reply
	Rejected                           // bad input or a timeout has ended the input; OnError is due, and then the close
	Cut                                // it ends with a cause, or before its peer's stream did
	Disowned                           // it has been detached, and nobody waits for the callback that still runs
)

// Phase returns the current phase.
func (l Life) Phase() Phase { return l.phase }

// Move makes every change of phase. An illegal move is a fault in wharf, and panics.
func (l *Life) Move(to Phase) {
	if moves[l.phase]&(1<<to) == 0 {
		panic(fmt.Sprintf("wharf: a connection cannot go from %v to %v", l.phase, to))
	}
	l.phase = to
	switch to {
	case Opening:
		l.Remove(OpenCalled | OpenSucceeded)
	case Open:
		l.Add(Opened)
	}
}

// Closing reports whether the connection has begun to close, or has closed.
func (s *State) Closing() bool { return s.Life.phase >= Flushing }

// Ending reports whether the connection is closing, or must because its transport has failed.
func (s *State) Ending() bool { return s.Closing() || s.Transport.Has(Broken) }

// End is how one direction of a stream has ended, or is to end.
type End uint8

// The ends.
const (
	NotEnded End = iota
	CleanEnd     // FIN, after close_notify if there is TLS
	BareEnd      // FIN between two TLS records, with no close_notify
	CutEnd       // a reset, or a TLS record that is bad or incomplete
)
