// The walk has one goroutine, so the race detector would only make it many times slower.
//go:build !race

package state

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryMoveIsMadeOrRefused(t *testing.T) {
	legal := map[Phase][]Phase{
		Preamble:  {Opening, Flushing, Closed},
		Opening:   {Open, Flushing, Closed},
		Open:      {Opening, Flushing, Closed},
		Flushing:  {Lingering, Closed},
		Lingering: {Closed},
		Closed:    {Released},
		Released:  {Finished},
	}
	for from := Preamble; from <= Finished; from++ {
		for to := Preamble; to <= Finished; to++ {
			life := Life{phase: from}
			life.Add(OpenCalled)
			if !slices.Contains(legal[from], to) {
				assert.PanicsWithValue(t, fmt.Sprintf("wharf: a connection cannot go from %v to %v", from, to), func() { life.Move(to) })
				assert.Equal(t, from, life.Phase())
				continue
			}
			life.Move(to)
			assert.Equal(t, to, life.Phase())
			assert.Equal(t, to == Open, life.Has(Opened))
			assert.Equal(t, to != Opening, life.Has(OpenCalled), "each protocol has an Open of its own")
		}
	}
}

func TestTheFirstEndStandsUnlessACutFollows(t *testing.T) {
	for first := CleanEnd; first <= CutEnd; first++ {
		for second := CleanEnd; second <= CutEnd; second++ {
			in, out := Input{end: first}, Output{end: first}
			in.Finish(second)
			out.Finish(second)
			assert.Equal(t, [2]End{first, first}, [2]End{in.End(), out.End()})
			in.Cut()
			out.Cut()
			assert.Equal(t, [2]End{CutEnd, CutEnd}, [2]End{in.End(), out.End()})
		}
	}
}

// A point is a State and its Signals.
type point struct {
	State
	signals Signals
}

// A choice is one value of an axis. It sets all the flags that come together.
type choice struct {
	name string
	set  func(*point)
}

var none = choice{"", func(*point) {}}

func input(name string, f InputFlag) choice {
	return choice{name, func(p *point) { p.Input.flags.Add(f) }}
}
func output(name string, f OutputFlag) choice {
	return choice{name, func(p *point) { p.Output.flags.Add(f) }}
}
func tasks(name string, f TaskFlag) choice { return choice{name, func(p *point) { p.Tasks.Add(f) }} }
func signal(name string, s Signals) choice { return choice{name, func(p *point) { p.signals |= s }} }

func paused(name string, f Pause) choice {
	return choice{name, func(p *point) { p.Input.pauses.Add(f) }}
}

func transport(name string, f TransportFlag) choice {
	return choice{name, func(p *point) { p.Transport.Add(f) }}
}

func receiver(name string, f ReceiverFlag) choice {
	return choice{name, func(p *point) { p.Receiver.Add(f) }}
}

func inputEnd(name string, end End, f InputFlag) choice {
	return choice{name, func(p *point) { p.Input.end = end; p.Input.flags.Add(f) }}
}

func drain(name string, f DrainFlag) choice { return choice{name, func(p *point) { p.Drain.Add(f) }} }

func life(name string, f LifeFlag) choice { return choice{name, func(p *point) { p.Life.Add(f) }} }

func timeouts(name string, f TimeoutFlag) choice {
	return choice{name, func(p *point) { p.Timeouts.Add(f) }}
}

func phase(phase Phase) choice {
	return choice{phase.String(), func(p *point) { p.Life.phase = phase }}
}

// axes spans the states. The flags that few decisions look at are in sidelines.
var axes = [][]choice{
	{phase(Preamble), phase(Opening), phase(Open), phase(Flushing), phase(Lingering), phase(Closed), phase(Released), phase(Finished)},
	{
		none, transport("broken", Broken), transport("reading a file", ReadingFile), transport("awaiting a hello", Handshaking),
		transport("shaking hands", Handshaking|PeerSpoke|HandshakeReady|HandshakeRunning),
	},
	{none, signal("readable", Readable|Writable), signal("scheduled", Scheduled)},
	{none, input("undecoded", Undecoded), input("inside a frame", PartialFrame), transport("inside a record", PartialRecord), input("in Read", Awaited)},
	{none, inputEnd("FIN", CleanEnd, 0), inputEnd("FIN handled", BareEnd, EOFHandled|EndAnnounced), inputEnd("cut", CutEnd, 0)},
	{
		none, output("flush due", Pending|FlushDue), output("blocked", Pending|Full|Blocked|WritersWait|WriteRefused), output("room again", WriteRefused),
		output("reserved", Reserved), {"output ended", func(p *point) { p.Output.end = CleanEnd; p.Output.flags.Add(EndSent) }},
	},
	{none, tasks("a task", Queued), tasks("a timer", Queued|AfterRead), tasks("working", Working)},
	{
		none, receiver("handler", HasHandler), receiver("OnDrain", HasHandler|HasOnDrain), receiver("piped", Streams),
		receiver("every callback", HasHandler|HasOnEOF|HasOnShutdown|HasOnClose|HasOnWritable|HasOnInputEnd),
	},
	{none, paused("paused", ByUser), paused("pipe full", ByReceiver), paused("memory short", ByMemory), paused("at GoLimit", ByWork)},
	{none, life("rejected", Rejected|Cut)},
	{none, timeouts("expired", WaitExpired)},
	{
		none, drain("watched", OwesInput|OwesWork), drain("greeting", Reached|OwesInput|OwesNext), drain("unread", Reached|OwesInput|OwesUnread),
		drain("delivering", Reached|LetGo|OwesInput), drain("working", Reached|LetGo|OwesWork), drain("held", Reached),
		drain("let go", Reached|LetGo), drain("told", Reached|LetGo|Told),
	},
}

// sidelines are too many to multiply with the axes. Each point is visited once more, with the next of them.
var sidelines = []choice{
	signal("hung up", Readable|ReadToEnd|Hangup), signal("failed", Readable|Hangup|Failed), signal("posted", Posted),
	signal("draining", Draining), signal("published", Published),
	transport("FIN sent", FINSent), transport("shallow", Shallow), transport("limited", Limited), transport("throttled", Limited|Throttled),
	{"socket ended", func(p *point) { p.Transport.Put(SocketEnded, p.Input.end != NotEnded) }},
	{"handshake waits", func(p *point) { p.Transport.Put(HandshakeWaits, p.Transport.Has(HandshakeRunning)) }},
	input("changed", Changed), input("first read", FirstAwaited), input("FIN seen", PeerFinished),
	paused("own replies", ByOutput), paused("replies reserved", ByReplies), paused("rate used up", ByRate),
	tasks("a timer behind messages", Queued|AfterDecode), tasks("work waiting", Working|WorkWaiting), tasks("worker called", Working|WorkWaiting|WorkerCalled),
	tasks("work starved", Working|WorkWaiting|WorkStarved), tasks("write starved", WriteStarved),
	receiver("intercepted", Intercepted), receiver("source cut", SourceCut),
	life("opened", OpenCalled|OpenSucceeded|Opened), life("refused", Refused), life("disowned", Disowned),
	timeouts("progressed", Progressed|Heard), timeouts("silent", SilenceEnded), timeouts("held back", HeldBack), timeouts("put off", PutOff),
	{"warned", func(p *point) {
		if p.Drain.Has(LetGo) && !p.Drain.Has(OwesInput) && p.Receiver.Has(HasOnDrain) {
			p.Drain.Add(Warned)
			p.Receiver.Add(HasOnShutdown)
		}
	}},
}

// impossible names the combinations that package endpoint never makes. It is asked after each
// choice, so it may look only for flags that are present, or on axes that come earlier.
func (p *point) impossible() bool {
	phase, scheduled, readable := p.Life.phase, p.signals.Has(Scheduled), p.signals.Has(Readable)
	switch {
	case p.Transport.Has(Handshaking) && (phase == Preamble || phase >= Lingering || p.Output.Has(EndSent) || p.Input.Has(Undecoded|PartialFrame)),
		p.Transport.Has(Broken) && (phase == Flushing || phase == Lingering),
		p.Transport.Has(ReadingFile) && (phase == Preamble || phase >= Lingering && phase != Closed),
		p.Output.Has(Pending|Reserved) && (phase == Preamble || phase >= Lingering || p.Transport.Has(Broken)),
		p.Input.Has(Awaited) && (!scheduled || phase == Preamble),
		p.Input.Has(EOFHandled) && p.Input.Has(Undecoded|PartialFrame),
		p.Input.PausedBy(ByReceiver) && !p.Receiver.Has(Streams),
		p.Drain.Has(OwesUnread) && (!readable && !scheduled || p.Input.end != NotEnded),
		p.Drain.Has(OwesNext) && p.Input.end != NotEnded,
		p.Drain.Has(OwesWork) && !scheduled && !p.busy(),
		p.Drain.Has(OwesInput) && !p.Drain.Has(OwesUnread|OwesNext) && !p.Input.Has(Undecoded|PartialFrame),
		p.Life.Has(Disowned) && (phase < Closed || p.Drain.Any()),
		p.Input.PausedBy(ByOutput) && !p.Output.Has(Full),
		p.Input.PausedBy(ByWork) && !p.Tasks.Has(Working|Queued),
		p.Input.PausedBy(ByReplies) && !p.Output.Has(Reserved),
		// Outside Open these are not looked at, which the rules check with the other axes.
		phase != Open && (p.Input.PausedBy(ByReceiver|ByMemory) || p.Drain.Has(LetGo) && !p.Drain.Has(Told)):
		return true
	}
	return false
}

// passing names the states that never outlast the lock.
func (p *point) passing() bool {
	switch phase := p.Life.phase; {
	case phase == Flushing && !p.Output.Has(Pending|Reserved) && !p.Transport.Has(Handshaking|ReadingFile):
		return true // It goes on to Lingering.
	case phase == Open && p.Input.end != NotEnded && p.Input.end != CutEnd && p.Input.Has(PartialFrame) && !p.Transport.Has(Broken):
		return true // The frame is decoded once more, and rejected.
	}
	// After a failure the transport is readable until the input has ended.
	return p.Transport.Has(Broken) && p.Input.end == NotEnded && !p.signals.Has(Readable|Scheduled)
}

// walk calls visit with every point, and with the names of its choices.
func walk(p point, axes [][]choice, names []string, visit func(*point, []string)) {
	for _, c := range axes[0] {
		next := p
		c.set(&next)
		if next.impossible() {
			continue
		}
		if len(axes) > 1 {
			walk(next, axes[1:], append(names, c.name), visit)
		} else if !next.passing() {
			visit(&next, append(names, c.name))
		}
	}
}

// answers is what the package decides at one point.
type answers struct {
	*point
	step, afterTask Step
	timeout         Timeout
}

func (a *answers) takes(steps ...Step) bool {
	return slices.Contains(steps, a.step) || slices.Contains(steps, a.afterTask)
}

// moves reports whether wharf has something to do, or a limit that it waits under by default.
// A rate limit has a timer of its own.
func (a *answers) moves() bool {
	defaults := Limits{Frame: time.Second, Write: time.Second, Handshake: time.Second}
	return a.signals.Has(Scheduled) || a.NeedsChore(a.signals) || a.Limit(a.timeout, &defaults) != 0 || a.throttled()
}

func (a *answers) throttled() bool {
	return a.Transport.Has(Throttled) && a.Output.Has(Pending) || a.Input.PausedBy(ByRate)
}

// waitsForOthers reports whether somebody else is bound to change the state: the user's code,
// a worker, the other end of a Pipe or the memory ceiling.
func (a *answers) waitsForOthers() bool {
	return a.Tasks.Has(Working) || a.Output.Has(Reserved) || a.Transport.Has(ReadingFile) || a.Paused()
}

func (a *answers) held() bool { return a.Drain.Has(Reached) && !a.Drain.Has(LetGo) }

func (a *answers) unread() bool { return a.Input.Has(Undecoded) || a.Input.end == NotEnded }

// A rule holds at every point to which it applies.
var rules = []struct {
	name           string
	applies, holds func(*answers) bool
}{
	{
		"no state is stuck: something is due, a timeout runs, or somebody else must act",
		func(a *answers) bool { return a.Life.phase != Finished && !a.moves() },
		func(a *answers) bool { return a.timeout == ForMessage || a.waitsForOthers() || a.held() },
	}, {
		"a closing connection waits only for work or a file that is under way",
		func(a *answers) bool { return a.Closing() && a.Life.phase != Finished && !a.moves() },
		func(a *answers) bool { return a.Tasks.Has(Working) || a.Transport.Has(ReadingFile) },
	}, {
		"a connection whose peer has gone waits for no timeout that may be unset, and for no user's pause",
		func(a *answers) bool { return a.Transport.Has(Broken) && !a.Closing() && !a.moves() },
		func(a *answers) bool { return a.Input.PausedBy(ByReceiver | ByMemory) },
	}, {
		"a shutdown that has let go of a connection ends it, or tells its handler",
		func(a *answers) bool {
			return a.Drain.Has(LetGo) && !a.Drain.Has(Told) && a.Life.phase != Finished && !a.moves()
		},
		(*answers).waitsForOthers,
	}, {
		"a connection that only waits for the others does not hold them",
		func(a *answers) bool {
			return a.held() && !a.moves() && !a.waitsForOthers() && a.Life.phase != Finished
		},
		func(a *answers) bool { return !a.HoldsOthers(a.signals) },
	}, {
		"work that a shutdown waits for holds the others, and so does a message that is due",
		func(a *answers) bool {
			return a.Drain.Has(OwesWork) || a.Drain.Has(Reached) && !a.Receiver.Has(Streams) && a.takes(Decode, CallOpen, CallEOF, Finish)
		},
		func(a *answers) bool { return a.HoldsOthers(a.signals) },
	}, {
		"a step that is due has a turn, or asks a chore for one",
		func(a *answers) bool { return a.step != NoStep || a.afterTask != NoStep },
		func(a *answers) bool {
			return a.step != NoStep && a.afterTask != NoStep && (a.signals.Has(Scheduled) || a.NeedsChore(a.signals))
		},
	}, {
		"once closing has begun, OnClose is the only callback",
		func(a *answers) bool { return a.Closing() },
		func(a *answers) bool {
			return a.step == a.afterTask && (a.step == NoStep || a.step == Finish) && !a.TakesWrites()
		},
	}, {
		"OnClose comes after the transport has gone and all work has ended",
		func(a *answers) bool { return a.takes(Finish) },
		func(a *answers) bool { return a.Life.phase == Released && !a.Tasks.Has(Working) },
	}, {
		"nothing but the preamble comes before Open, and no callback during a handshake",
		func(a *answers) bool {
			return !a.Closing() && (a.Life.phase != Open || a.Transport.Has(Handshaking)) && a.step != NoStep
		},
		func(a *answers) bool {
			return !a.Transport.Has(Handshaking) && (a.step == CallOpen) == (a.Life.phase == Opening) && a.takes(CallOpen, ParseHeader, Read)
		},
	}, {
		"a pause or a rejection holds back messages",
		func(a *answers) bool { return a.Life.phase == Open && a.takes(Decode, Read, CallEOF) },
		func(a *answers) bool {
			if a.takes(Read) && a.Drain.Has(OwesUnread) && a.Input.pauses.bits == ByUser {
				// A shutdown looks whether any message is behind the pause, and reads no further.
				return !a.Input.Has(Undecoded) && !a.Life.Has(Rejected) && !a.Unhandled()
			}
			return !a.Input.PausedBy(ByUser|ByReceiver) && !a.Life.Has(Rejected) && !a.Unhandled() && (a.takes(Decode) || !a.Paused())
		},
	}, {
		"OnEOF comes once, after a whole stream and all its replies",
		func(a *answers) bool { return a.takes(CallEOF) },
		func(a *answers) bool {
			return !a.unread() && a.Input.end != CutEnd && !a.Input.Has(EOFHandled) && !a.Transport.Has(Broken) && !a.busy()
		},
	}, {
		"OnError waits for earlier replies while they can still leave",
		func(a *answers) bool { return a.takes(CallError) },
		func(a *answers) bool {
			return a.Life.Has(Rejected) && (!a.busy() || a.Timeouts.Has(Expired) || a.Transport.Has(Broken))
		},
	}, {
		"a healthy connection is closed for us only when no message and no reply is left",
		func(a *answers) bool { return a.takes(Close) && !a.Transport.Has(Broken) },
		func(a *answers) bool {
			return (!a.busy() || a.Drain.Has(LetGo) && !a.Drain.Has(OwesWork)) && (!a.Input.Has(Undecoded) || a.Unhandled() || a.DrainStopsInput())
		},
	}, {
		"only a shutdown that has let go closes a healthy connection whose input has not ended",
		func(a *answers) bool { return a.takes(Close) && a.Input.end == NotEnded && !a.Transport.Has(Broken) },
		func(a *answers) bool {
			return a.Drain.Has(LetGo) && !a.Receiver.Has(Streams) && (!a.Drain.Has(OwesInput) || a.Unhandled())
		},
	}, {
		"neither tasks nor input starve the other",
		func(a *answers) bool { return a.step == RunTask && a.inputStep(a.signals) != NoStep },
		func(a *answers) bool { return a.afterTask == a.inputStep(a.signals) },
	}, {
		"the peer is not timed while the delay is ours",
		func(a *answers) bool { return a.timeout == ForMessage || a.timeout == ForFrame },
		func(a *answers) bool {
			return !a.signals.Has(Scheduled) && !a.Paused() && !a.takes(Read, Decode) && (a.timeout == ForFrame) == a.InsideFrame()
		},
	}, {
		"output that is blocked is always timed",
		func(a *answers) bool { return a.Output.Has(Blocked) && !a.Transport.Has(ReadingFile) && !a.throttled() },
		func(a *answers) bool { return a.timeout == ForRoom && !a.CanSend() },
	}, {
		"Publish lets the loop skip the chore only if a turn is all that an event can need",
		func(a *answers) bool { return !a.Publish().Has(ChoreOnEvents) },
		func(a *answers) bool {
			event := a.signals | Readable | Writable
			return !a.ChoreReads(event) && a.NeedsFlush(event) == a.NeedsFlush(0) && !a.Input.Has(Awaited) && !a.HoldsOthers(event|Scheduled) &&
				(a.Input.end != NotEnded || a.Next(event, true) == Read || a.Next(event, true) == Decode)
		},
	}, {
		"Publish lets a turn go on without the lock only if Next would have it decode",
		func(a *answers) bool {
			return !a.Publish().Has(Interrupt) && a.Input.Has(Undecoded) && !a.DrainStopsInput()
		},
		func(a *answers) bool { return a.step == Decode },
	}, {
		"Publish says whether the connection is closing",
		func(*answers) bool { return true },
		func(a *answers) bool { return a.Publish().Has(Closing) == a.Closing() && !a.Publish().Has(^Published) },
	}, {
		"a connection that is described as idle has nothing to wait for",
		func(a *answers) bool { return a.Describe(a.signals, false) == "idle" },
		func(a *answers) bool {
			return !a.Closing() && !a.Paused() && !a.InsideFrame() && !a.Tasks.Has(Working) && !a.Output.Has(Blocked|Reserved)
		},
	},
}

func TestEveryStateKeepsEveryRule(t *testing.T) {
	var (
		applied, broken = make([]int, len(rules)), make([]int, len(rules))
		steps           [Finish + 1]int
		waits           [ForLinger + 1]int
		a               answers
		states          int
		seen            flagsSeen
	)
	check := func(p *point, names []string) {
		seen.add(p)
		a = answers{p, p.Next(p.signals, false), p.Next(p.signals, true), p.Timeout(p.signals)}
		states++
		steps[a.step]++
		waits[a.timeout]++
		for i, rule := range rules {
			if !rule.applies(&a) {
				continue
			}
			applied[i]++
			if !rule.holds(&a) {
				broken[i]++
				if broken[i] <= 5 {
					t.Errorf("%s\n\tbut not at: %s", rule.name, strings.Join(slices.DeleteFunc(slices.Clone(names), func(s string) bool { return s == "" }), "; "))
				}
			}
		}
	}
	rounds := 0
	walk(point{}, axes, make([]string, 0, len(axes)+1), func(p *point, names []string) {
		check(p, names)
		rounds++
		side := sidelines[rounds%len(sidelines)]
		side.set(p)
		if !p.impossible() && !p.passing() {
			check(p, append(names, side.name))
		}
	})
	seen.requireAll(t)
	t.Logf("%d states", states)
	for i, rule := range rules {
		require.NotZero(t, applied[i], "no state tests that %s", rule.name)
	}
	assert.NotContains(t, steps, 0, "the walk must reach every step")
	assert.NotContains(t, waits, 0, "the walk must reach every timeout")
}
