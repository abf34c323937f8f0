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
	"github.com/wharf/wharf/internal/ring"
	"github.com/wharf/wharf/internal/schedule"
	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/internal/socket"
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
	queue    *senderQueue // another sender's, once the Session has finished
	peer     Peer
	opened   chan error // for whoever dialed
	openedBy uint64     // the number of the datagram that it was opened for

	handler Handler // turn only

	closing    atomic.Bool // written under the server's lock
	errorWaits atomic.Bool // a task for OnError is queued

	// Under the server's lock.
	cause     error
	tasks     ring.Ring[task]
	timers    schedule.Heap[*scheduled]
	alarm     selector.Timer // rings for the first of timers
	rung      bool           // a task for the timers is queued
	idle      Timer
	lastHeard time.Duration
}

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
	s.post(f, s.server().engine.Awaited.HasCaller())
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
	defer s.leave()
	if server := s.server(); s == server.dialed {
		server.mu.Lock()
		server.release()
		server.mu.Unlock()
		server.close()
		s.tellDialer(cmp.Or(s.cause, errClosed))
	}
	if h, ok := s.handler.(CloseHandler); ok {
		h.OnClose(s, s.cause)
	}
	return nil
}

// leave lets the sender's next datagram open a new Session.
func (s *Session) leave() {
	q, server := s.queue, s.server()
	server.mu.Lock()
	defer server.mu.Unlock()
	if q.first != nil && q.first.number == s.openedBy { // It would open one Session after another.
		server.counts.Refused++
		q.release(q.pop())
	}
	q.session = nil
	s.handler = nil
	server.counts.Sessions--
	server.countMemory(-sessionMemory)
}

// The rest of this file needs the server's lock.

// admit opens a Session for the sender, or drops its datagrams.
func (q *senderQueue) admit() {
	server := q.server
	switch open := server.counts.Sessions; {
	case server.dialed != nil:
		q.dropAll(&server.counts.Dropped)
	case open >= server.protocol.MaxSessions || open > 0 && !server.engine.Memory.Fits(int64(open)*sessionMemory, sessionMemory):
		q.dropAll(&server.counts.Refused)
		server.warn("wharf: datagrams dropped, because MaxSessions or MaxBuffered allows no more sessions", slog.Int("max_sessions", server.protocol.MaxSessions))
	default:
		s := q.newSession(q.first.peer.path)
		s.openedBy = q.first.number
		q.perform(task{f: s.open})
	}
}

func (q *senderQueue) newSession(path socket.Path) *Session {
	server := q.server
	s := &Session{queue: q, peer: Peer{q.out, path}, lastHeard: server.set.Now()}
	q.session = s
	server.counts.Sessions++
	server.countMemory(sessionMemory)
	s.alarm.Change = (*alarm)(s)
	if timeout := server.protocol.IdleTimeout; timeout > 0 {
		s.idle = Timer{session: s, f: s.checkIdle}
		s.idle.set(timeout)
	}
	return s
}

// takesTasks is false from the time that nothing but OnShutdown or OnClose is left to do.
func (s *Session) takesTasks() bool {
	return !s.closing.Load() && (!s.server().released || s.queue.backlog > 0)
}

func (s *Session) post(f func() error, followUp bool) {
	server := s.server()
	s.tasks.Push(task{f: f, ticket: server.work.begin(followUp)})
	server.countMemory(taskMemory)
	s.queue.wake()
}

// reportError has OnError called, unless a call is due already.
func (s *Session) reportError(err error) {
	if s.errorWaits.Load() || !s.takesTasks() {
		return
	}
	s.errorWaits.Store(true)
	s.post(func() error {
		s.errorWaits.Store(false)
		if h, ok := s.handler.(ErrorHandler); ok {
			h.OnError(s, err)
		} else {
			s.server().warnAboutPeer("wharf: reading datagrams failed", s.peer.path.Remote, err)
		}
		return nil
	}, false)
}

// close leaves finish as the only task.
func (s *Session) close(cause error) {
	if s.closing.Swap(true) {
		return
	}
	server := s.server()
	s.cause = cause
	s.timers = schedule.Heap[*scheduled]{}
	server.set.Cancel(&s.alarm)
	followUp := server.engine.Awaited.HasCaller()
	for s.tasks.Len() > 0 {
		server.countMemory(-taskMemory)
		server.work.count(s.tasks.Pop().ticket, -1)
	}
	s.post(s.finish, followUp)
}
