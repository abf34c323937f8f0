package stress

import (
	"fmt"
	"time"

	"pgregory.net/rapid"

	"github.com/wharf/wharf/internal/tests/testkit"
)

// startTLS is TCP that turns to TLS after a greeting in the clear.
const startTLS testkit.Transport = "starttls"

// joint is when and how a proxy makes its Pipe.
type joint string

const (
	atOpen      joint = "in Open"
	atMessage   joint = "in OnMessage, after the client's first byte"
	fromOutside joint = "from a goroutine"
	afterDetach joint = "after Detach and AdoptConn"
)

// A parting is how a peer of the proxy ends its stream.
type parting string

const (
	finish     parting = "half-close"
	finishLast parting = "half-close after the other has"
	bare       parting = "half-close with no close_notify"
	drop       parting = "reset"
	dropDeaf   parting = "reset, having read nothing"
)

// An upset is what happens to the proxy, at any step.
type upset string

const (
	undisturbed   upset = ""
	shutdown      upset = "Shutdown"
	hastyShutdown upset = "Shutdown with too little time"
	closeReactor  upset = "Close"
	abortFront    upset = "Abort of the client's end"
	abortBack     upset = "Abort of the backend's end"
	failFront     upset = "a failure of the client's end"
	failBack      upset = "a failure of the backend's end"
)

type chunk struct {
	size int
	gap  time.Duration
}

// sidePlan is one side of a proxy: a peer, and what the proxy itself writes to it before the Pipe.
type sidePlan struct {
	transport testkit.Transport
	preface   verb // nothing, write, sendFile or reserve
	ahead     int  // the size of the preface
	chunks    []chunk
	stalls    []time.Duration // before each of the peer's first reads
	parting   parting
	delay     time.Duration // before the parting, or before a reserved preface is sent
}

func (s *sidePlan) size() (n int) {
	for _, c := range s.chunks {
		n += c.size
	}
	return n
}

func (s *sidePlan) drops() bool { return s.parting == drop || s.parting == dropDeaf }

type proxyPlan struct {
	testkit.Case
	sets, workers, outputLimit int
	maxBuffered                int64
	front, back                sidePlan
	joint                      joint
	jointDelay                 time.Duration
	upset                      upset
	upsetDelay                 time.Duration
	upsetEarly                 bool // its delay counts from the client's connecting, not from the Pipe
	middleware, watched        bool
}

func (p proxyPlan) String() string {
	return fmt.Sprintf("%v, %d set(s), %d worker(s), output limit %d, MaxBuffered %d, middleware %v\nPipe %s, after %v; upset %q after %v, early %v\nclient  %+v\nbackend %+v",
		p.Case, p.sets, p.workers, p.outputLimit, p.maxBuffered, p.middleware, p.joint, p.jointDelay, p.upset, p.upsetDelay, p.upsetEarly, p.front, p.back)
}

func drawProxy(t *rapid.T, front, back testkit.Transport) proxyPlan {
	return rapid.Custom(func(t *rapid.T) proxyPlan {
		listens := front
		if front == startTLS {
			listens = testkit.TCP
		}
		p := proxyPlan{
			Case: oneOf(t, "case", testkit.Cases(testkit.Accepted, testkit.Over(listens))...),
			sets: oneOf(t, "sets", 1, 2), workers: oneOf(t, "workers", 0, 1), outputLimit: oneOf(t, "output limit", 64<<10, 1, 1<<20),
			maxBuffered: oneOf[int64](t, "MaxBuffered", 0, 128<<10, 0, 1<<20),
			front:       drawSide(t, front), back: drawSide(t, back),
			joint: oneOf(t, "joint", atOpen, atMessage, fromOutside, afterDetach), jointDelay: drawDelay(t),
			upset:      oneOf(t, "upset", undisturbed, shutdown, undisturbed, shutdown, hastyShutdown, closeReactor, abortFront, abortBack, failFront, failBack),
			upsetDelay: drawDelay(t), upsetEarly: oneOf(t, "early", false, false, true),
			middleware: oneOf(t, "middleware", false, false, true), watched: oneOf(t, "watched", false, false, true),
		}
		if p.front.parting == finishLast && p.back.parting == finishLast {
			p.back.parting = finish
		}
		return p
	}).Draw(t, "proxy")
}

func drawSide(t *rapid.T, transport testkit.Transport) sidePlan {
	sizes := life{sizeCap: oneOf(t, "size cap", 5<<10, largest, 100, largest)}
	s := sidePlan{
		transport: transport, preface: oneOf(t, "preface", nothing, write, sendFile, reserve), delay: drawDelay(t),
		parting: oneOf(t, "parting", finish, finishLast, finish, bare, finishLast, drop, dropDeaf),
	}
	if s.preface != nothing {
		s.ahead = sizes.drawSize(t)
	}
	for range rapid.IntRange(0, 6).Draw(t, "chunks") {
		s.chunks = append(s.chunks, chunk{sizes.drawSize(t), drawDelay(t)})
	}
	for range rapid.IntRange(0, 4).Draw(t, "stalls") {
		s.stalls = append(s.stalls, 3*drawDelay(t))
	}
	return s
}
