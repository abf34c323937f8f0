package stress

import (
	"time"

	"pgregory.net/rapid"
)

// verb is something that a program does with a Conn.
type verb string

const (
	nothing verb = "nothing"
	sleep   verb = "sleep"

	write    verb = "Write"
	writev   verb = "Writev"
	send     verb = "Send"
	trySend  verb = "TrySend"
	sendFile verb = "SendFile"

	reserve   verb = "Reserve"               // and a goroutine sends the reply after the delay
	broadcast verb = "Broadcast"             // to a group of one
	chatter   verb = "Broadcast to the room" // to every connection, in a frame that no peer waits for

	flush verb = "Flush"
	pause verb = "PauseReading" // and ResumeReading after the delay
	read  verb = "Read"         // a body that follows the message

	do        verb = "Do"
	spawn     verb = "Go"
	timer     verb = "AfterFunc"
	stopTimer verb = "AfterFunc and Stop"
	moveTimer verb = "AfterFunc and Reset"

	closeWrite verb = "CloseWrite"
	closeConn  verb = "Close"
	abort      verb = "Abort"
	fail       verb = "return an error"
	crash      verb = "panic"
	exit       verb = "Goexit"
)

// place is where an action runs.
type place string

const (
	inOpen     place = "Open"
	inMessage  place = "OnMessage"
	inCallback place = "a callback"
	inWork     place = "work"
	outside    place = "a goroutine"
)

func (p place) inTurn() bool { return p != inWork && p != outside }

// An action runs at most once, so its id also names its bytes and its record.
type action struct {
	id    int
	verb  verb
	place place
	size  int
	delay time.Duration
	then  []*action // what the function given to Do, Go or AfterFunc does
}

// message is a frame from the peer, and what its handler does.
type message struct {
	id, size int
	actions  []*action
	split    int           // if not 0, the peer's write ends this far into the frame, modulo its length
	gap      time.Duration // and it waits this long
}

// ending is how the peer finishes.
type ending string

const (
	settle         ending = "wait for everything, then half-close" // so no FIN makes up for a lost wake-up
	halfClose      ending = "half-close"
	truncate       ending = "half-close inside a frame"
	reset          ending = "reset"
	halfCloseReset ending = "half-close, then reset"
)

// life is the plan for one connection.
type life struct {
	open, eof, shutdown []*action
	actors              [][]*action
	messages            []*message
	stalls              []time.Duration // the peer's, before each of its first frames
	ending              ending
	endDelay            time.Duration
	hooks               bool          // the handler has OnEOF, OnIdle and OnShutdown
	patience            time.Duration // the frame and write timeouts, if not 0

	sizeCap int       // Small lives are quick, so more of them run.
	actions []*action // all of them, by id
}

type scenario struct {
	sets, workers, outputLimit, goLimit int
	maxBuffered                         int64
	lives                               []*life
	stop                                string // "Shutdown" or "Close" while they run, if anything
	stopDelay                           time.Duration
	middleware                          bool
	// watched samples the memory. Only some scenarios do, since a look at a connection makes up for a lost wake-up.
	watched bool
}

const largest = 600 << 10 // more than a socket's buffers hold

func oneOf[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

func (l *life) drawSize(t *rapid.T) int {
	most := min(l.sizeCap, oneOf(t, "magnitude", 100, 5<<10, 100, 70<<10, 5<<10, 100, 70<<10, largest))
	return most - rapid.IntRange(0, most).Draw(t, "less")
}

func drawDelay(t *rapid.T) time.Duration {
	return oneOf[time.Duration](t, "delay", 0, 20, 200, 0, 60, 1000, 1200, 4000) * time.Microsecond
}

// drawScenario is one draw, since rapid logs each of a failed check's.
func drawScenario(t *rapid.T) scenario { return rapid.Custom(newScenario).Draw(t, "scenario") }

func newScenario(t *rapid.T) scenario {
	s := scenario{
		sets: oneOf(t, "sets", 1, 2), workers: oneOf(t, "workers", 0, 1, 2),
		outputLimit: oneOf(t, "output limit", 64<<10, 1, 4<<10, 1<<20), goLimit: oneOf(t, "Go limit", 0, 1, 2),
		stop: oneOf(t, "stop", "", "", "Shutdown", "", "Shutdown", "Close"), stopDelay: drawDelay(t),
		middleware: oneOf(t, "middleware", false, false, true), watched: oneOf(t, "watched", false, false, true),
		maxBuffered: oneOf[int64](t, "MaxBuffered", 0, 128<<10, 0, 1<<20),
	}
	for range rapid.IntRange(1, 4).Draw(t, "connections") {
		s.lives = append(s.lives, drawLife(t))
	}
	return s
}

func drawLife(t *rapid.T) *life {
	l := &life{
		ending: oneOf(t, "ending", settle, halfClose, reset, settle, truncate, halfCloseReset), endDelay: drawDelay(t),
		hooks: rapid.Bool().Draw(t, "hooks"), patience: oneOf(t, "patience", 0, 0, 0, 0, 0, 2*time.Millisecond),
		sizeCap: oneOf(t, "size cap", 5<<10, largest, 100),
	}
	// Most lives have at most one way to end early, so that the checks can be strict.
	endings := oneOf(t, "early endings", nil, []verb{closeConn}, nil, []verb{closeWrite}, []verb{abort}, []verb{fail, crash, exit},
		[]verb{closeConn, closeWrite, abort, fail, crash})
	l.open = l.drawActions(t, inOpen, nil, 2)
	if l.hooks {
		l.eof, l.shutdown = l.drawActions(t, inCallback, endings, 2), l.drawActions(t, inCallback, endings, 2)
	}
	for range rapid.IntRange(0, 3).Draw(t, "actors") {
		l.actors = append(l.actors, l.drawActions(t, outside, endings, 12))
	}
	for id := range oneOf(t, "messages", 3, 8, 1, 24, 0) {
		m := &message{id: id, size: l.drawSize(t), actions: l.drawActions(t, inMessage, endings, 3)}
		if rapid.Bool().Draw(t, "split") {
			m.split, m.gap = rapid.IntRange(1, largest).Draw(t, "at"), drawDelay(t)
		}
		l.messages = append(l.messages, m)
	}
	for range rapid.IntRange(0, 4).Draw(t, "stalls") {
		l.stalls = append(l.stalls, 2*drawDelay(t))
	}
	return l
}

func (l *life) drawActions(t *rapid.T, where place, endings []verb, most int) (actions []*action) {
	verbs := []verb{send, write, do, sleep, writev, spawn, timer, pause, trySend, flush, sendFile, stopTimer, moveTimer, reserve, broadcast, chatter}
	if where == inMessage {
		verbs = append(verbs, read, read)
	}
	for range most - rapid.IntRange(0, most).Draw(t, "fewer") {
		a := &action{id: len(l.actions), verb: oneOf(t, "verb", verbs...), place: where, size: l.drawSize(t), delay: drawDelay(t)}
		if len(endings) > 0 && rapid.IntRange(0, 15).Draw(t, "ends") == 5 {
			a.verb = oneOf(t, "how", endings...)
		}
		l.actions, actions = append(l.actions, a), append(actions, a)
		switch a.verb {
		case do, timer, stopTimer, moveTimer:
			a.then = l.drawActions(t, inCallback, endings, min(most-1, 2))
		case spawn:
			a.then = l.drawActions(t, inWork, endings, min(most-1, 2))
		case fail, crash, exit:
			if where == outside {
				a.verb = nothing
			}
		}
	}
	return actions
}
