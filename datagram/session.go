package datagram

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/internal/ring"
	"github.com/wharf/wharf/internal/schedule"
	"github.com/wharf/wharf/internal/selector"
)

const (
	// sessionMemory is about what a Session takes, with its senderQueue and its places in the map and the loop.
	sessionMemory = 640
	// taskMemory is about what a queued function takes, with a small closure.
	taskMemory = 128
	// taskLimit is how many calls of Do may wait for a blocked handler.
	taskLimit = 1 << 20
)

var errClosed = fmt.Errorf("datagram: %w", net.ErrClosed)

// Session is the exchange with one peer: a sender for which [Protocol.Open] has been called, or an
// address that was dialed. Its callbacks run one at a time, so their state needs no lock. An error or
// a panic in one closes the Session, and is the cause. Any goroutine may call any method.
type Session struct {
	// Fixed.
	queue  *senderQueue // another sender's, once the Session has finished
	peer   Peer
	opened chan error // for whoever dialed

	// Turn only.
	handler  Handler
	running  origin // of the task that is running
	finished bool   // OnClose has been called

	closing atomic.Bool // written under the server's lock

	// Under the server's lock.
	cause      error
	tasks      ring.Ring[task]
	popped     uint64 // how many of the sender's datagrams have left the queue
	errorWaits bool   // a task for OnError is queued
	timers     schedule.Heap[*scheduled]
	alarm      selector.Timer // rings for the first of timers
	rung       bool           // a task for the timers is queued
	idle       Timer
	lastHeard  time.Duration
}

// A task is a callback other than a datagram's.
type task struct {
	f      func() error
	after  uint64 // the value of popped once the datagrams that were ahead of it have been handled
	origin origin
}

// origin says whether a shutdown waits for a piece of work, and why.
type origin uint8

const (
	unawaited origin = iota
	begun            // it, or its datagram, came before the shutdown
	followUp         // work that the shutdown waits for may have posted it
	originCount
)

// RemoteAddr returns the peer's address.
func (s *Session) RemoteAddr() netip.AddrPort { return s.peer.Addr() }

// LocalAddr returns the address that Send sends from: see [Packet.LocalAddr].
func (s *Session) LocalAddr() netip.AddrPort { return s.peer.localAddr() }

// Send is [Peer.Send]. It fails with [net.ErrClosed] once the Session has begun to close.
func (s *Session) Send(data []byte) error {
	if s.closing.Load() {
		return sendError(s.RemoteAddr(), net.ErrClosed)
	}
	return s.peer.Send(data)
}

// Do runs f as one of the Session's callbacks, in order with the others, so f may use the handler's
// state. It does not wait for f, which never runs if the Session begins to close first. It returns
// [endpoint.ErrFull] if a million calls are waiting.
func (s *Session) Do(f func() error) error {
	s.server().mu.Lock()
	defer s.server().mu.Unlock()
	if !s.takesTasks() {
		return errClosed
	}
	if s.tasks.Len() >= taskLimit {
		return fmt.Errorf("%w: %d calls of Do are waiting", endpoint.ErrFull, taskLimit)
	}
	s.post(f, s.server().originOfNewWork())
	return nil
}

// Close ends the Session. What was sent before it still leaves, and OnClose follows. A dialed
// Session's socket closes with it. Otherwise the sender's next datagram opens a new Session.
// It never waits, and may be repeated.
func (s *Session) Close() error {
	s.server().mu.Lock()
	defer s.server().mu.Unlock()
	s.close(nil)
	return nil
}

func (s *Session) server() *server { return s.peer.out.server }

// reportError has OnError called, unless a call is due already.
func (s *Session) reportError(err error) {
	server := s.server()
	server.mu.Lock()
	defer server.mu.Unlock()
	if s.errorWaits || s.queue.session != s || !s.takesTasks() {
		return
	}
	s.errorWaits = true
	s.post(func() error {
		server.mu.Lock()
		s.errorWaits = false
		server.mu.Unlock()
		if h, ok := s.handler.(ErrorHandler); ok {
			h.OnError(s, err)
		} else {
			server.warnAboutPeer("wharf: reading datagrams failed", s.peer.path.Remote, err)
		}
		return nil
	}, unawaited)
}

// sessionStep is step for a server that has Sessions.
func (q *senderQueue) sessionStep() error {
	server := q.server
	server.mu.Lock()
	s := q.session
	if s == nil {
		admitted := q.admit()
		server.mu.Unlock()
		if !admitted {
			server.warn("wharf: datagrams dropped, because MaxSessions or MaxBuffered allows no more sessions", slog.Int("max_sessions", server.protocol.MaxSessions))
		}
		return nil
	}
	step := s.nextStep()
	var next task
	if step == stepTask {
		next = s.tasks.Pop()
		s.running = next.origin
		server.countMemory(-taskMemory)
	}
	server.mu.Unlock()

	switch step {
	case stepTask:
		return server.runTask(next)
	case stepDatagram:
		return q.handleFirst(s.handler)
	case stepShutdown:
		return s.shutDown()
	}
	return nil
}

// runTask lets originOfNewWork recognize a follow-up. That takes too long to do for all work.
func (s *server) runTask(t task) error {
	if t.origin == followUp {
		worker := goroutine.Plain()
		s.engine.Awaited.Add(worker)
		defer s.engine.Awaited.Remove(worker)
	}
	return t.f()
}

// open is a Session's first task.
func (s *Session) open() (err error) {
	p := &s.server().protocol
	h := p.Handler
	if p.Open != nil {
		h, err = p.Open(s)
	}
	if err == nil && h != nil {
		err = sessionSignatures.Check(h)
	}
	if err == nil {
		s.handler = h
		s.tellDialer(nil)
	}
	return err
}

// tellDialer passes on the first outcome, if the Session was dialed.
func (s *Session) tellDialer(err error) {
	select {
	case s.opened <- err:
	default:
	}
}

func (s *Session) shutDown() (err error) {
	if h, ok := s.handler.(ShutdownHandler); ok {
		err = h.OnShutdown(s)
	}
	if err != nil {
		return err
	}
	return s.Close()
}

// finish is a Session's last task.
func (s *Session) finish() error {
	s.finished = true
	if server := s.server(); s == server.dialed {
		server.close()
		server.releaseSenders()
		s.tellDialer(cmp.Or(s.cause, errClosed))
	}
	if h, ok := s.handler.(CloseHandler); ok {
		h.OnClose(s, s.cause)
	}
	return nil
}

// The rest of this file needs the server's lock.

// admit gives the sender a Session, or drops its datagrams. It reports false if a limit was the reason.
func (q *senderQueue) admit() bool {
	server := q.server
	if server.aborted.Load() || server.dialed != nil {
		q.dropAll()
		return true
	}
	open := server.counts.Sessions
	if open >= server.protocol.MaxSessions || open > 0 && !server.engine.Memory.Fits(int64(open)*sessionMemory, sessionMemory) {
		for q.first != nil {
			q.dropFirst(&server.counts.Refused)
		}
		return false
	}
	s := &Session{queue: q, peer: q.first.peer}
	s.begin()
	return true
}

// begin makes s its sender's Session.
func (s *Session) begin() {
	server := s.server()
	s.queue.session = s
	server.counts.Sessions++
	server.countMemory(sessionMemory)
	s.post(s.open, begun)
	s.tasks.At(0).after = 0 // ahead of the datagram that caused it
	s.startTimers()
}

type step uint8

const (
	stepNone step = iota
	stepTask
	stepDatagram
	stepShutdown
)

// nextStep decides the order of the callbacks. Tasks and datagrams go in the order in which they
// came, except that no task waits for a datagram that is held up by GoLimit.
func (s *Session) nextStep() step {
	q := s.queue
	switch {
	case s.closing.Load() && q.calls > 0:
		return stepNone
	case s.closing.Load(), s.tasks.Len() > 0 && (s.tasks.At(0).after <= s.popped || !q.hasDatagram()):
		return stepTask
	case q.hasDatagram():
		return stepDatagram
	case q.server.released && q.backlog == 0:
		return stepShutdown
	}
	return stepNone
}

func (s *Session) endStep(err error) {
	q := s.queue
	server := q.server
	if err != nil {
		s.close(err)
	}
	if s.running != unawaited {
		server.work[s.running]--
		s.running = unawaited
	}
	if !s.finished {
		return
	}
	if s.popped == 0 && q.first != nil {
		q.dropFirst(&server.counts.Refused) // or it would open one Session after another
	}
	q.session = nil
	s.handler = nil
	server.counts.Sessions--
	server.countMemory(-sessionMemory)
}

// takesTasks is false from the time that nothing but OnShutdown or OnClose is left to do.
func (s *Session) takesTasks() bool {
	return !s.closing.Load() && (!s.server().released || s.queue.backlog > 0)
}

// originOfNewWork is for a task that is posted now. Work that had begun cannot be recognized, so any
// caller counts as that until it is done. After that, calls from outside cannot prolong a shutdown.
func (s *server) originOfNewWork() origin {
	switch {
	case !s.draining:
		return begun
	case s.work[begun] > 0 || s.engine.Awaited.HasCaller():
		return followUp
	}
	return unawaited
}

func (s *Session) post(f func() error, origin origin) {
	q := s.queue
	s.tasks.Push(task{f: f, after: s.popped + uint64(q.length), origin: origin})
	q.server.countMemory(taskMemory)
	if origin != unawaited {
		q.server.work[origin]++
	}
	q.wake()
}

// close leaves finish as the only task.
func (s *Session) close(cause error) {
	if s.closing.Swap(true) {
		return
	}
	server := s.server()
	s.cause = cause
	s.stopTimers()
	origin := server.originOfNewWork()
	for s.tasks.Len() > 0 {
		server.countMemory(-taskMemory)
		if dropped := s.tasks.Pop(); dropped.origin != unawaited {
			server.work[dropped.origin]--
		}
	}
	s.post(s.finish, origin)
}
