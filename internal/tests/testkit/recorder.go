package testkit

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

// maxEvents keeps a flood from being recorded whole.
const maxEvents = 4096

// Script is a server's settings and callbacks. Any may be left out: the handler
// has OnEOF, OnIdle and OnShutdown only if the script does.
type Script struct {
	Config   reactor.Config
	Protocol endpoint.Protocol // without Handler or Open

	Open     func(c *endpoint.Conn) error
	Message  func(c *endpoint.Conn, msg []byte) error
	EOF      func(c *endpoint.Conn) error
	Idle     func(c *endpoint.Conn) error
	Shutdown func(c *endpoint.Conn) error
	Error    func(c *endpoint.Conn, err error)
	Close    func(c *endpoint.Conn, cause error)
}

// Echo sends each message back.
func Echo(c *endpoint.Conn, msg []byte) error { return c.Send(msg) }

// Server is a Rig that runs a Script, and records each connection's callbacks. It
// fails the test if two of them overlap, or one follows OnClose.
type Server struct {
	*Rig
	opened chan *Session
}

// Serve starts a Server that runs until the test ends.
func (k Case) Serve(t testing.TB, script Script) *Server {
	t.Helper()
	s := &Server{opened: make(chan *Session, 256)}
	p := script.Protocol
	p.Open = func(c *endpoint.Conn) (endpoint.Handler, error) {
		session := &Session{Conn: c, t: t, script: &script, closed: make(chan struct{})}
		defer func() {
			select {
			case s.opened <- session:
			default: // The test does not ask for them.
			}
		}()
		return session.handler(), session.run("open", script.Open)
	}
	s.Rig = k.Start(t, script.Config, p)
	return s
}

// Connect makes a connection, and returns both ends once the script's Open has run.
func (s *Server) Connect() (*Peer, *Session) {
	s.t.Helper()
	return s.Peer(), s.Next()
}

// Next waits for the script's Open to have run on one more connection.
func (s *Server) Next() *Session {
	s.t.Helper()
	return Receive(s.t, s.opened, "Open")
}

// Session is a Conn and the record of its callbacks.
type Session struct {
	*endpoint.Conn

	t        testing.TB
	script   *Script
	running  atomic.Int32
	received atomic.Int64
	closed   chan struct{}
	cause    error // set before closed is closed

	mu     sync.Mutex
	events []string
}

// Events lists the callbacks that have begun: "open", "message " and the first 64
// bytes of it, "eof", "idle", "shutdown", "error" and "close".
func (s *Session) Events() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.events)
}

// Await waits for an event to be among Events.
func (s *Session) Await(event string) {
	s.t.Helper()
	Until(s.t, fmt.Sprintf("event %q", event), func() bool { return slices.Contains(s.Events(), event) })
}

// Received returns the total length of the messages so far.
func (s *Session) Received() int { return int(s.received.Load()) }

// Closed reports whether OnClose has run.
func (s *Session) Closed() bool { return Ready(s.closed) }

// Cause waits for OnClose, and returns what that was given.
func (s *Session) Cause() error {
	s.t.Helper()
	Receive(s.t, s.closed, "OnClose")
	return s.cause
}

// Task makes f a recorded and checked callback, for Do and AfterFunc. f may be nil.
func (s *Session) Task(event string, f func(*endpoint.Conn) error) func() error {
	return func() error { return s.run(event, f) }
}

func (s *Session) run(event string, f func(*endpoint.Conn) error) error {
	defer s.running.Add(-1)
	if s.running.Add(1) != 1 {
		s.t.Errorf("%q overlaps another callback, after %q", event, s.Events())
	}
	if s.Closed() {
		s.t.Errorf("%q follows OnClose", event)
	}
	s.mu.Lock()
	if len(s.events) < maxEvents {
		s.events = append(s.events, event)
	}
	s.mu.Unlock()
	if f == nil {
		return nil
	}
	return f(s.Conn)
}

type (
	core       struct{ s *Session }
	onEOF      struct{ s *Session }
	onIdle     struct{ s *Session }
	onShutdown struct{ s *Session }
)

func (h onEOF) OnEOF(*endpoint.Conn) error   { return h.s.run("eof", h.s.script.EOF) }
func (h onIdle) OnIdle(*endpoint.Conn) error { return h.s.run("idle", h.s.script.Idle) }
func (h onShutdown) OnShutdown(*endpoint.Conn) error {
	return h.s.run("shutdown", h.s.script.Shutdown)
}

func (h core) OnMessage(_ *endpoint.Conn, msg []byte) error {
	return h.s.run("message "+string(msg[:min(len(msg), 64)]), func(c *endpoint.Conn) error {
		h.s.received.Add(int64(len(msg)))
		if h.s.script.Message == nil {
			return nil
		}
		return h.s.script.Message(c, msg)
	})
}

func (h core) OnError(_ *endpoint.Conn, err error) { h.report("error", h.s.script.Error, err) }

func (h core) OnClose(_ *endpoint.Conn, cause error) {
	if !h.s.Closed() {
		h.s.cause = cause
		defer close(h.s.closed)
	}
	h.report("close", h.s.script.Close, cause)
}

func (h core) report(event string, f func(*endpoint.Conn, error), err error) {
	_ = h.s.run(event, func(c *endpoint.Conn) error {
		if f != nil {
			f(c, err)
		}
		return nil
	})
}

// handler has just the optional methods that the script has, since having one
// changes what a Conn does.
func (s *Session) handler() endpoint.Handler {
	c, e, i, d := core{s}, onEOF{s}, onIdle{s}, onShutdown{s}
	switch [3]bool{s.script.EOF != nil, s.script.Idle != nil, s.script.Shutdown != nil} {
	case [3]bool{}:
		return c
	case [3]bool{true, false, false}:
		return struct {
			core
			onEOF
		}{c, e}
	case [3]bool{false, true, false}:
		return struct {
			core
			onIdle
		}{c, i}
	case [3]bool{false, false, true}:
		return struct {
			core
			onShutdown
		}{c, d}
	case [3]bool{true, true, true}:
		return struct {
			core
			onEOF
			onIdle
			onShutdown
		}{c, e, i, d}
	}
	panic("testkit: a Script has none, one or all of EOF, Idle and Shutdown")
}
