// Package state holds the decisions of a connection: which moves its life cycle allows,
// which callback comes next, what its event loop must do, and which timeout is running.
//
// It knows no socket, lock or clock. Package endpoint keeps one [State] in each Conn,
// under the Conn's lock, records there what happens, and asks what follows from it.
// Every answer is a function of the State and the [Signals] alone, so the tests can
// walk all the combinations.
package state

// State is all that the decisions depend on. Each field is written by one part of the Conn.
type State struct {
	Transport Set[TransportFlag]
	Receiver  Set[ReceiverFlag]
	Life      Life
	Input     Input
	Output    Output
	Tasks     Set[TaskFlag]
	Timeouts  Set[TimeoutFlag]
	Drain     Drain
}

// Set is a set of flags of one kind.
type Set[F ~uint8 | ~uint16] struct{ bits F }

// Has reports whether any of the flags is in the set.
func (s Set[F]) Has(flags F) bool { return s.bits&flags != 0 }

// Any reports whether the set is not empty.
func (s Set[F]) Any() bool { return s.bits != 0 }

// Add puts the flags in the set.
func (s *Set[F]) Add(flags F) { s.bits |= flags }

// Remove takes the flags out of the set.
func (s *Set[F]) Remove(flags F) { s.bits &^= flags }

// Put adds the flags if on is true, and otherwise removes them.
func (s *Set[F]) Put(flags F, on bool) {
	s.bits &^= flags
	if on {
		s.bits |= flags
	}
}

// Signals is the word through which a connection and its event loop talk. The loop never takes
// the connection's lock.
type Signals uint32

// The loop sets the first five when it gets an event. Whoever uses the event clears it.
const (
	Readable      Signals = 1 << iota // the transport may hold input
	Writable                          // the transport has reported room since it last refused a write
	ReadToEnd                         // a short read does not prove that no input is left
	Hangup                            // the transport has reported the peer's end, or a failure
	Failed                            // it was a failure
	Scheduled                         // a turn is queued or running
	Posted                            // a chore is queued
	ChoreOnEvents                     // an event may need more than a turn
	Interrupt                         // a running turn must take the lock after each message
	Closing                           // the connection has begun to close
	Draining                          // a shutdown has reached it

	// Published are the signals that mirror the State: see [State.Publish].
	Published = ChoreOnEvents | Interrupt | Closing
)

// Has reports whether any of the given signals is set.
func (s Signals) Has(some Signals) bool { return s&some != 0 }

// Publish returns what those who do not hold the lock must know of s.
func (s *State) Publish() (signals Signals) {
	if s.Closing() {
		return Published
	}
	if s.Life.phase != Open || s.Transport.Has(Handshaking) || s.Paused() || s.Drain.Has(OwesInput) {
		return ChoreOnEvents | Interrupt
	}
	if s.Output.Has(Blocked) || s.Input.Has(Awaited) || s.Drain.Any() {
		signals = ChoreOnEvents
	}
	if s.Input.Has(Changed) || s.Tasks.bits&(Queued|AfterRead|AfterDecode) == Queued || s.writableIsDue() {
		signals |= Interrupt
	}
	return signals
}

// TransportFlag is a fact about the socket, or about TLS on it.
type TransportFlag uint16

// The facts. A handshake and a file read each overlap several phases of the life cycle.
const (
	Broken        TransportFlag = 1 << iota // it has failed; input that arrived before is still delivered
	SocketEnded                             // it has no more bytes, which under TLS may come after the input's end
	FINSent                                 // our FIN is behind the output
	Shallow                                 // the kernel keeps little unsent output
	Limited                                 // a rate limit applies to either direction
	Throttled                               // the output waits for that
	PartialRecord                           // a TLS record has begun to arrive
	ReadingFile                             // a file is being sent without the lock, so the descriptor must stay open

	Handshaking      // TLS has been asked for, and is not established
	PeerSpoke        // some of the peer's part of the handshake has arrived
	HandshakeReady   // the handshake can start without waiting for the peer
	HandshakeRunning // it has its memory, and has been handed to a worker
	HandshakeWaits   // and that is waiting for the peer
)

// TaskFlag is a fact about the calls of Do, Go and the timers.
type TaskFlag uint8

// The facts. A timer lets the input that is waiting go first: one read, and its messages.
const (
	Queued       TaskFlag = 1 << iota // a function of Do or of a timer waits for the turn
	AfterRead                         // the first is a timer, and lets a read go first
	AfterDecode                       // the first is a timer, and lets buffered messages go first
	Working                           // calls of Go are in flight
	WorkWaiting                       // some of them have not started
	WorkerCalled                      // a worker is on its way to those
	WorkStarved                       // they wait for memory
	WriteStarved                      // so does a large write, or the OnWritable that is owed for one
)

// ReceiverFlag says who gets the input, and which optional callbacks there are.
type ReceiverFlag uint16

// The kinds of receiver, and the callbacks.
const (
	HasHandler  ReceiverFlag = 1 << iota
	Streams                  // the receiver passes the bytes on as a stream, which even in a shutdown only its peers end
	SourceCut                // the output is such a stream, and that was cut short
	Intercepted              // middleware sees every callback, even those that the handler lacks
	HasOnEOF
	HasOnShutdown
	HasOnDrain
	HasOnClose
	HasOnWritable
	HasOnInputEnd
)

// Unhandled reports whether input has nowhere to go, as after a Dial with no Handler.
func (s *State) Unhandled() bool { return !s.Receiver.Has(HasHandler | Streams) }

// busy reports whether something besides a message may still write a reply.
func (s *State) busy() bool { return s.Tasks.Has(Queued|Working) || s.Output.Has(Reserved) }
