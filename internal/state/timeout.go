package state

import (
	"cmp"
	"time"
)

const (
	// DefaultWriteTimeout also bounds the waits that must end when the user has set none.
	DefaultWriteTimeout = 30 * time.Second
	// cutSourceTime is how long the rest of a cut stream may wait for a peer that is not
	// reading. The reset must pass even while both directions are full.
	cutSourceTime = time.Second
	// stuckCallsTime is how long calls of Go may keep out the messages that they may be waiting for.
	stuckCallsTime = 500 * time.Millisecond

	// Closing a socket with unread input sends a reset, which can cost the peer replies that
	// it has not read yet. So the descriptor is kept until the peer has taken everything and
	// has closed, or been silent for quietTime, or kept sending for lingerTime.
	quietTime, lingerTime = 250 * time.Millisecond, 5 * time.Second

	// samples is how often, within one timeout, the transport is asked whether the peer has
	// taken output. A timeout may be late by that fraction of itself, and is never early.
	samples = 8
	// Never is the longest timeout. Users write the largest Duration, which would overflow.
	Never = 1 << 61

	// smallBacklog is output that delays a ping too little to be worth watching.
	smallBacklog = 4 << 10
	// peerBuffer is how much a peer's kernel is taken to hold for a program that reads slowly.
	peerBuffer = 6 << 20
)

// TimeoutFlag is a fact about the timeouts.
type TimeoutFlag uint8

// The facts. The first two wait for [Clock.Update] to note their time.
const (
	Progressed   TimeoutFlag = 1 << iota // the peer has sent or taken bytes
	Heard                                // it has sent bytes
	WaitExpired                          // the running Timeout has expired, and the turn or Read is to deal with that
	SilenceEnded                         // SilenceTimeout has expired, likewise
	HeldBack                             // a pause has kept the input waiting
	PutOff                               // the last alarm rang late, and gave the peer a moment more

	Expired = WaitExpired | SilenceEnded
)

// Timeout is what a connection is waiting for. Only one runs at a time, and it starts
// again whenever another takes its place. SilenceTimeout runs beside it.
type Timeout uint8

// The timeouts.
const (
	NoTimeout    Timeout = iota
	Suspended            // a turn is running or has input to deal with; the timeout from before it goes on afterwards
	ForMessage           // IdleTimeout
	ForFrame             // FrameTimeout, between callbacks
	ForRead              // FrameTimeout, in Read
	ForRoom              // WriteTimeout
	ForReplies           // replies that the close or a write is waiting for
	ForHandshake         // HandshakeTimeout
	ForGreeting          // a shutdown waits for a new peer's first bytes
	ForCalls             // GoLimit has paused the reading, and calls of Go may need what comes next
	ForHandler           // a lost connection holds input that nobody has asked for yet
	ForLinger            // the peer is taking the last output
)

// AwaitsInput reports whether it is input that would end the wait.
func (t Timeout) AwaitsInput() bool {
	return t == ForMessage || t == ForFrame || t == ForRead || t == ForHandshake || t == ForGreeting
}

// Timeout returns what the connection is waiting for.
func (s *State) Timeout(signals Signals) Timeout {
	switch phase := s.Life.phase; {
	case phase >= Closed:
		return NoTimeout
	case s.Transport.Has(ReadingFile) || s.Transport.Has(Throttled) && s.Output.Has(Pending):
		// The delay is ours, so the peer is not timed. Calls that wait to write get no more work.
		if phase == Open && s.pausedForCalls() && !s.Output.Has(WritersWait) {
			return ForCalls
		}
		return NoTimeout
	case phase == Lingering:
		return ForLinger
	case s.Output.Has(Blocked):
		return ForRoom
	case s.Transport.Has(Handshaking) && !s.ReadsSocket():
		return NoTimeout
	case phase == Preamble || s.Transport.Has(Handshaking):
		if s.awaitsGreeting() && !s.Transport.Has(PeerSpoke) {
			return ForGreeting
		}
		return ForHandshake
	case s.Output.Has(Reserved) && (phase == Flushing || s.Output.Has(WritersWait)):
		return ForReplies
	case phase == Flushing:
		return NoTimeout
	case s.Timeouts.Has(Expired):
		return Suspended
	case s.Input.Has(Awaited) && s.Input.Has(FirstAwaited) && s.Drain.Has(Reached):
		return ForGreeting
	case s.Input.Has(Awaited) && s.ReadsSocket():
		return ForRead
	case s.Input.Has(Awaited):
		return NoTimeout
	case signals.Has(Scheduled) || phase == Opening || s.inputStep(signals) != NoStep:
		return Suspended
	}
	return s.inputTimeout()
}

func (s *State) inputTimeout() Timeout {
	switch {
	case s.Life.Has(Rejected):
		return ForReplies
	case s.Transport.Has(Broken) && s.Unhandled():
		return ForHandler
	case s.awaitsGreeting():
		return ForGreeting
	case s.pausedForCalls():
		return ForCalls
	case s.Transport.Has(Broken) || s.Paused() || s.DrainStopsInput():
		return NoTimeout
	case s.InsideFrame():
		return ForFrame
	case s.Tasks.Has(Working) || s.Output.Has(Reserved):
		return NoTimeout // A task does not start it again, or a recurring timer would put it off for ever.
	}
	return ForMessage
}

func (s *State) pausedForCalls() bool {
	return s.Tasks.Has(Working) && s.Input.PausedBy(atGoLimit) && !s.Input.PausedBy(^atGoLimit)
}

// Listening reports whether the connection would hear its peer, so that silence is the peer's doing.
func (s *State) Listening() bool {
	return s.Life.phase == Open && !s.Transport.Has(Handshaking|Broken) && s.Input.end == NotEnded &&
		!s.Paused() && !s.DrainStopsInput()
}

// Limits is the lengths of a connection's timeouts. 0 means none.
type Limits struct{ Idle, Frame, Write, Handshake, Silence time.Duration }

// Limit returns how long the connection may wait for t without progress, or 0 for ever.
func (s *State) Limit(t Timeout, l *Limits) (limit time.Duration) {
	switch t {
	case ForMessage:
		limit = l.Idle
	case ForFrame:
		limit = cmp.Or(l.Frame, l.Idle)
	case ForRead:
		limit = l.Frame
	case ForRoom:
		limit = l.Write
	case ForReplies, ForHandler, ForLinger:
		limit = cmp.Or(l.Write, DefaultWriteTimeout)
	case ForHandshake:
		limit = l.Handshake
	case ForGreeting:
		limit = ShutdownGrace
	case ForCalls:
		limit = stuckCallsTime
	}
	whole := s.Output.end == CleanEnd || s.Output.end == BareEnd
	if s.Receiver.Has(SourceCut) && !whole && (t == ForRoom || t == ForLinger) {
		return min(cmp.Or(limit, Never), cutSourceTime)
	}
	return min(limit, Never)
}

// Clock holds the times that the timeouts count from. Timeouts are lazy: progress only
// notes its time here, and one alarm for each connection checks it when it rings.
type Clock struct {
	since     time.Duration // the running timeout began, or the peer last made progress
	heard     time.Duration // the peer last sent a byte, or the connection began to listen
	sampled   time.Duration // untaken was measured
	untaken   int32         // output that the transport held then
	running   Timeout
	listening bool
}

// Stale reports whether Update has anything to note, so that the caller reads the time only then.
func (k *Clock) Stale(s *State, t Timeout) bool {
	return t != k.running || s.Timeouts.Has(Progressed|Heard) || s.Listening() != k.listening
}

// Update starts the timeout t if it is new, and notes the progress that s has recorded.
func (k *Clock) Update(s *State, t Timeout, now time.Duration) {
	if t != k.running || s.Timeouts.Has(Progressed|Heard) && s.progressRestarts(t) {
		k.since = now
	}
	if s.Timeouts.Has(Heard) || s.Listening() && !k.listening {
		k.heard = now
	}
	k.running, k.listening = t, s.Listening()
	s.Timeouts.Remove(Progressed | Heard)
}

// progressRestarts reports whether what the peer has just done gives it more time for t.
func (s *State) progressRestarts(t Timeout) bool {
	switch t {
	case ForHandshake, ForGreeting, ForLinger:
		return false
	case ForCalls:
		return s.Timeouts.Has(Heard) // A call may keep writing while it waits for a message.
	case ForReplies:
		// Writers wait for as long as replies keep leaving, but a close waits only once.
		return s.Timeouts.Has(Progressed) && !s.Closing() && !s.Life.Has(Rejected)
	case ForRoom:
		// Input that is only discarded must not keep a peer that does not read.
		return s.Timeouts.Has(Progressed) || !s.Closing() && !s.Receiver.Has(SourceCut)
	}
	return true
}

// Restart starts the running timeout again.
func (k *Clock) Restart(now time.Duration) { k.since = now }

// CallReturned starts ForCalls again, if that is running.
func (k *Clock) CallReturned(now time.Duration) {
	if k.running == ForCalls {
		k.since = now
	}
}

// Postpone gives the timeouts that have expired a moment more, in which to read what has arrived.
func (k *Clock) Postpone(s *State, l *Limits, now time.Duration) {
	if limit := s.Limit(k.running, l); limit != 0 {
		k.since = max(k.since, now-limit+max(limit/samples, 1))
	}
	k.heard = max(k.heard, now-l.Silence+max(l.Silence/samples, 1))
}

// Skip takes the time from began on, which was spent on tasks, out of a wait for input.
func (k *Clock) Skip(began, now time.Duration) {
	if k.running == ForMessage || k.running == ForFrame {
		spent := now - max(began, k.since)
		k.since, k.sampled = k.since+spent, min(k.sampled+spent, now)
	}
}

// RestartSilence starts SilenceTimeout again at a time that may lie ahead. It never moves the start back.
func (k *Clock) RestartSilence(from time.Duration) { k.heard = max(k.heard, from) }

// NextAlarm returns when the timeouts must next be checked, or 0 if they need not be.
func (k *Clock) NextAlarm(s *State, signals Signals, t Timeout, l *Limits) (when time.Duration) {
	switch limit := s.Limit(t, l); {
	case limit == 0:
	case t == ForLinger:
		when = max(k.since, k.sampled) + quietTime/4
	case t == ForCalls || k.sampled > k.since && k.untaken == 0:
		when = k.since + limit
	default:
		when = min(k.since+limit, max(k.since, k.sampled)+max(limit/samples, 1))
	}
	if s.timesSilence(signals, l) {
		when = min(cmp.Or(when, 2*Never), k.heard+min(l.Silence, Never))
	} else if due := k.stallDeadline(s, t, l); due != 0 {
		when = min(cmp.Or(when, due), due)
	}
	return when
}

// stallDeadline stands in for SilenceTimeout while the peer has paused our reading by not reading
// itself, and is otherwise 0. No ping can pass then, so it allows the time of one and of its answer.
func (k *Clock) stallDeadline(s *State, t Timeout, l *Limits) time.Duration {
	if l.Silence == 0 || t != ForRoom || s.Life.phase != Open || s.Input.end != NotEnded || !s.Input.PausedBy(ByOutput) {
		return 0
	}
	return max(k.since, k.heard) + 2*min(l.Silence, Never/2)
}

// Stalled reports whether that time has passed with no output taken.
func (k *Clock) Stalled(s *State, l *Limits, now time.Duration) bool {
	due := k.stallDeadline(s, k.running, l)
	return due != 0 && now >= due
}

func (s *State) timesSilence(signals Signals, l *Limits) bool {
	return l.Silence > 0 && s.Listening() && (!signals.Has(Scheduled) || s.Input.Has(Awaited)) && !s.Timeouts.Has(Expired)
}

// Sample notes how much output the transport holds. A slow reader frees too little room to
// cause an event, so only a change in this figure shows its progress. With no earlier
// figure to compare, output that is still there counts as moving.
func (k *Clock) Sample(s *State, untaken int, now time.Duration) {
	if k.sampled < k.since {
		k.untaken = 0
	}
	// Until it answers a StartTLS, the peer may be reading what was written before that.
	counts := k.running != ForReplies && k.running != ForCalls && (k.running != ForHandshake || !s.Transport.Has(PeerSpoke))
	drained := k.running == ForRoom && untaken == 0 && k.sampled < k.since // The event that says so is late.
	if int32(untaken) != k.untaken && counts || drained {
		k.since = now
	}
	k.sampled, k.untaken = now, int32(untaken)
}

// Expired returns the running timeout if it has expired, and otherwise NoTimeout.
func (k *Clock) Expired(s *State, l *Limits, now time.Duration) Timeout {
	if limit := s.Limit(k.running, l); limit != 0 && now-k.since >= limit {
		return k.running
	}
	return NoTimeout
}

// Silent reports whether SilenceTimeout has expired.
func (k *Clock) Silent(s *State, signals Signals, l *Limits, now time.Duration) bool {
	return s.timesSilence(signals, l) && now-k.heard >= l.Silence
}

// LingeredEnough reports whether a peer that has taken all output need not be waited for any longer.
func (k *Clock) LingeredEnough(now time.Duration) bool {
	return now-max(k.since, k.heard) >= quietTime || now-k.since >= lingerTime
}

// A Backlog is the output that a ping is behind. The peer cannot answer before it has read
// that, so taking it is a sign of life. Taking later output is not.
type Backlog struct {
	began  time.Duration
	size   int64
	left   int64 // at the last sample
	unsent int64 // what the transport has not been given yet; later output makes it negative
}

// NewBacklog returns the backlog of the pending output and what the transport holds, or nil if that is small.
func NewBacklog(pending int64, untaken int, now time.Duration) *Backlog {
	size := pending + int64(untaken)
	if size <= smallBacklog {
		return nil
	}
	return &Backlog{began: now, size: size, left: size, unsent: pending}
}

// Sent notes that the transport has been given n bytes.
func (b *Backlog) Sent(n int) { b.unsent -= int64(n) }

// NextSample returns when [Backlog.Sample] is due.
func (b *Backlog) NextSample(k *Clock, l *Limits) time.Duration {
	return max(b.began, k.sampled) + max(l.Silence/samples, 1)
}

// Sample starts SilenceTimeout again if the peer has taken more, and reports whether it has taken all.
// What it has taken may still lie in its own kernel, so it gets the time to read that at its pace so far.
func (b *Backlog) Sample(k *Clock, untaken int, now time.Duration) (taken bool) {
	if left := max(b.unsent+int64(untaken), 0); left < b.left {
		b.left = left
		unread := min(peerBuffer/float64(b.size-left), 1)
		k.RestartSilence(now + time.Duration(unread*float64(now-b.began)))
	}
	return b.left == 0
}
