package state

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const second = time.Second

var limits = Limits{Idle: 8 * second, Frame: 16 * second, Write: 24 * second, Handshake: 32 * second}

func open() *State {
	s := &State{Life: Life{phase: Open}}
	s.Receiver.Add(HasHandler)
	return s
}

// expiry rings the alarm whenever the clock asks, and returns when the timeout expires. The
// transport holds what untaken says.
func expiry(t *testing.T, s *State, running Timeout, untaken func(now time.Duration) int) time.Duration {
	var clock Clock
	clock.Update(s, running, second)
	for range 1000 {
		now := clock.NextAlarm(s, 0, running, &limits)
		require.NotZero(t, now)
		clock.Sample(s, untaken(now), now)
		if clock.Expired(s, &limits, now) == running {
			return now - second
		}
	}
	require.FailNow(t, "it never expires")
	return 0
}

func TestEachTimeoutExpiresAtItsLimit(t *testing.T) {
	for running, want := range map[Timeout]time.Duration{
		ForMessage: limits.Idle, ForFrame: limits.Frame, ForRead: limits.Frame, ForReplies: limits.Write,
		ForRoom:      limits.Write + limits.Write/samples, // The peer has taken all by the first look, which is progress.
		ForHandshake: limits.Handshake, ForGreeting: ShutdownGrace, ForHandler: limits.Write, ForLinger: limits.Write,
	} {
		assert.Equal(t, want, expiry(t, open(), running, func(time.Duration) int { return 0 }), "timeout %d", running)
	}
}

func TestPeerThatTakesOutputSlowlyIsTimedFromItsLastByte(t *testing.T) {
	const stops = 100 * second
	expired := expiry(t, open(), ForRoom, func(now time.Duration) int { return 1000 - int(min(now, stops)/second) })
	assert.GreaterOrEqual(t, expired+second, stops+limits.Write)
	assert.LessOrEqual(t, expired+second, stops+limits.Write+limits.Write/samples)
}

func TestOnlyTheRightProgressRestartsATimeout(t *testing.T) {
	closing := open()
	closing.Life.Move(Flushing)
	for name, c := range map[string]struct {
		state    *State
		running  Timeout
		event    TimeoutFlag
		restarts bool
	}{
		"input, while idle":             {open(), ForMessage, Heard, true},
		"output, while idle":            {open(), ForMessage, Progressed, true},
		"input, in a handshake":         {open(), ForHandshake, Heard, false},
		"input, while blocked":          {open(), ForRoom, Heard, true},
		"input that is only discarded":  {closing, ForRoom, Heard, false},
		"a reply, while writers wait":   {open(), ForReplies, Progressed, true},
		"a reply, while a close waits":  {closing, ForReplies, Progressed, false},
		"input, while replies are late": {open(), ForReplies, Heard, false},
	} {
		var clock Clock
		clock.Update(c.state, c.running, second)
		require.False(t, clock.Stale(c.state, c.running))
		c.state.Timeouts.Add(c.event)
		require.True(t, clock.Stale(c.state, c.running))
		clock.Update(c.state, c.running, 2*second)
		assert.Equal(t, c.restarts, clock.Expired(c.state, &limits, second+c.state.Limit(c.running, &limits)) == NoTimeout, name)
	}
}

func TestSilenceCountsFromTheLastInputOrTheEndOfAPause(t *testing.T) {
	var clock Clock
	s, l := open(), &Limits{Silence: 10 * second}
	clock.Update(s, ForMessage, second)
	s.Timeouts.Add(Progressed)
	clock.Update(s, ForMessage, 5*second)
	assert.Equal(t, 11*second, clock.NextAlarm(s, 0, ForMessage, l), "output changes nothing")
	assert.False(t, clock.Silent(s, 0, l, 11*second-1))
	assert.True(t, clock.Silent(s, 0, l, 11*second))
	assert.False(t, clock.Silent(s, Scheduled, l, 11*second))

	s.Input.pauses.Add(ByUser)
	clock.Update(s, NoTimeout, 6*second)
	assert.Zero(t, clock.NextAlarm(s, 0, NoTimeout, l))
	s.Input.pauses.Remove(ByUser)
	clock.Update(s, ForMessage, 60*second)
	assert.Equal(t, 70*second, clock.NextAlarm(s, 0, ForMessage, l))
}

func TestOnlyTakingWhatAPingIsBehindPutsSilenceOff(t *testing.T) {
	const size = 4 * peerBuffer
	var clock Clock
	s, l := open(), &Limits{Silence: 8 * second}
	clock.Update(s, ForMessage, second)
	due := func() time.Duration { return clock.NextAlarm(s, 0, ForMessage, l) }
	assert.Nil(t, NewBacklog(0, smallBacklog, second))
	b := NewBacklog(size-1000, 1000, second)
	assert.Equal(t, 2*second, b.NextSample(&clock, l))

	b.Sent(500)
	assert.False(t, b.Sample(&clock, 1500, 2*second))
	assert.Equal(t, 9*second, due(), "our own kernel took that")

	assert.False(t, b.Sample(&clock, 1000, 3*second))
	assert.Equal(t, (3+2+8)*second, due(), "all that it took in 2 s may be unread")

	b.Sent(2 * size)
	assert.True(t, b.Sample(&clock, 1000, 9*second))
	assert.Equal(t, (9+2+8)*second, due(), "a quarter of what it took in 8 s may be unread")

	b.Sample(&clock, 0, 12*second)
	assert.Equal(t, (9+2+8)*second, due(), "that was written after the ping")
}

func TestWaitsThatMustEndHaveALimitWhenTheUserHasSetNone(t *testing.T) {
	s := open()
	for _, running := range []Timeout{ForReplies, ForHandler, ForLinger} {
		assert.Equal(t, DefaultWriteTimeout, s.Limit(running, new(Limits)))
	}
	assert.Zero(t, s.Limit(ForRoom, new(Limits)))
	s.Receiver.Add(Streams | SourceCut)
	assert.Equal(t, cutSourceTime, s.Limit(ForRoom, new(Limits)))
	s.Output.Finish(CleanEnd)
	assert.Equal(t, limits.Write, s.Limit(ForRoom, &limits), "a stream that was whole gets its time")
}

func TestTheLongestDurationDoesNotOverflow(t *testing.T) {
	var clock Clock
	s, l := open(), &Limits{Idle: math.MaxInt64, Silence: math.MaxInt64}
	clock.Update(s, ForMessage, time.Hour)
	assert.Greater(t, clock.NextAlarm(s, 0, ForMessage, l), 24*time.Hour)
}

func TestReadSizeGrowsAtOnceAndShrinksSlowly(t *testing.T) {
	var size ReadSize
	for _, want := range []int{MinRead, 4 * MinRead, 16 * MinRead, MaxRead, MaxRead} {
		require.Equal(t, want, size.Bytes())
		size.Note(want, true)
	}
	for range shrinkAfter {
		require.Equal(t, MaxRead, size.Bytes())
		size.Note(0, false) // A read that finds nothing says nothing about the messages.
		size.Note(1, false)
	}
	assert.Equal(t, MaxRead/4, size.Bytes())
}
