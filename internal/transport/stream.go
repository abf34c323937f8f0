package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/internal/socket"
)

const (
	// streamBuffer is how much a stream holds in each direction, in the role of the kernel's buffers.
	streamBuffer = 128 << 10
	// lastCallTime bounds the wait for a Read or a Write that should return at once, because
	// the connection has failed or is being closed.
	lastCallTime = time.Second
)

// Streams is what all of a Reactor's streams share.
type Streams struct {
	// Always makes a stream of every connection, even of a socket that epoll could watch.
	Always  bool
	Buffers *buffer.Pool

	mu   sync.Mutex
	live int           // those that are open, or still have a goroutine
	none chan struct{} // closed when live next becomes 0
}

func (s *Streams) add(delta int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.live == 0 {
		s.none = make(chan struct{})
	}
	if s.live += delta; s.live == 0 {
		close(s.none)
	}
}

// Wait returns when every stream has been closed, and its goroutines have ended.
func (s *Streams) Wait() { s.wait(context.Background()) }

// CatchUp gives the readers a moment to take in what has arrived, so that Arrived counts it.
func (s *Streams) CatchUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, catchUpTime)
	defer cancel()
	s.wait(ctx)
}

func (s *Streams) wait(ctx context.Context) {
	s.mu.Lock()
	live, none := s.live, s.none
	s.mu.Unlock()
	if live > 0 {
		select {
		case <-none:
		case <-ctx.Done():
		}
	}
}

// stream makes a net.Conn behave like a non-blocking socket. The reader is a goroutine that
// blocks in its Read. The writer is one that blocks in its Write, for as long as there is output.
// The owner is whoever calls the Transport.
type stream struct {
	// Fixed.
	conn    wrappedConn
	shared  *Streams
	writeGo func() // s.writeAll, bound once so that starting it does not allocate

	// Under the owner's lock.
	established bool // the TLS that conn brings has had its handshake
	awaited     bool // see AwaitWritten

	events atomic.Uint32 // for the loop; not 0 while the stream is in its changes queue

	mu      sync.Mutex // taken after the owner's lock, and never held in conn's Read, Write or Close
	changed sync.Cond
	set     *selector.SelectSet // with handler, fixed by start
	handler selector.Handler
	in      streamInput
	out     streamOutput
	err     error // the first failure in either direction

	held     bool // neither goroutine may run until conn's own handshake is over
	closed   bool // by the owner
	shut     bool // conn has been closed, so its errors mean nothing
	detached bool // conn is the user's again
}

func newStream(conn net.Conn, shared *Streams) *stream {
	_ = conn.SetDeadline(time.Time{}) // An adopted one may have come with a deadline.
	s := &stream{conn: unwrap(conn), shared: shared}
	s.changed.L, s.writeGo = &s.mu, s.writeAll
	shared.add(1)
	return s
}

// start begins to read, and to report events to h. Like a socket, it reports at once how it stands.
func (s *stream) start(set *selector.SelectSet, h selector.Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set, s.handler = set, h
	s.startReader()
	s.report(selector.Writable)
	if s.err != nil {
		s.report(selector.Failed)
	}
}

// hold keeps the stream from using conn, or lets it again.
func (s *stream) hold(held bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = held
	s.startReader()
}

// footprint counts the output only while an event is owed for it. Otherwise it leaves unannounced,
// and an idle connection would stay counted.
func (s *stream) footprint() (input, output int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.detached {
		return 0, 0
	}
	if s.out.refused && s.err == nil { // What can no longer leave must keep no other writer waiting.
		output = int64(s.out.buf.Cap() + s.out.inFlight)
	}
	return int64(s.in.buf.Cap()), output
}

// report needs mu.
func (s *stream) report(events selector.Events) {
	if s.set != nil && !s.closed && s.events.Or(uint32(events)) == 0 {
		s.set.Submit(s)
	}
}

// Apply passes the events on, on the loop.
func (s *stream) Apply() { s.handler.Ready(selector.Events(s.events.Swap(0))) }

// await needs mu. It waits until done, or for at most limit, and reports which.
func (s *stream) await(limit time.Duration, done func() bool) bool {
	if done() {
		return true
	}
	expired := false
	defer time.AfterFunc(limit, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		expired = true
		s.changed.Broadcast()
	}).Stop()
	for !done() && !expired {
		s.changed.Wait()
	}
	return done()
}

// fail needs mu.
func (s *stream) fail(err error) {
	if s.err == nil && !s.shut {
		s.err = socket.Named(err)
		s.report(selector.Failed)
		s.changed.Broadcast()
	}
}

func (s *stream) failure() *Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failed()
}

func (s *stream) failed() *Error {
	switch {
	case s.err == nil:
		return nil
	case errors.Is(s.err, syscall.ECONNRESET):
		return &Error{Reset, s.err}
	}
	return &Error{Gone, s.err}
}

// close never waits, since closing a wrapped net.Conn may.
func (s *stream) close(reset bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.changed.Broadcast()
	if s.set == nil && !s.out.running && isSocket(s.conn.Conn) {
		s.shutConn(reset) // Here and now, or a burst of refusals would use up the descriptors.
	}
	go s.finish(reset)
}

func (s *stream) finish(reset bool) {
	defer s.shared.add(-1)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.detached {
		return
	}
	if !reset && s.err != nil && !s.out.whole {
		// A QUIC stream fails in one direction only. In the other, Close would pass for the end of the data.
		s.unlocked(s.conn.resetStream)
	}
	if !reset {
		// The owner has waited for its output. This is for the end, or for a refusal.
		s.await(lastCallTime, func() bool { return !s.out.running })
	}
	// Not every Close interrupts the calls that are under way. It may write, so that deadline comes last.
	s.unlocked(func() { _ = s.conn.SetReadDeadline(longAgo) })
	s.shutConn(reset)
	s.unlocked(func() { _ = s.conn.SetWriteDeadline(longAgo) })
	for s.in.running || s.out.running {
		s.changed.Wait()
	}
	s.shared.Buffers.Put(s.in.buf)
	s.shared.Buffers.Put(s.out.buf)
	s.in.buf, s.out.buf = nil, nil
}

// shutConn closes conn, once.
func (s *stream) shutConn(reset bool) {
	if !s.shut {
		s.shut = true
		s.unlocked(func() { s.conn.close(reset) })
	}
}

// unlocked releases mu around a call that may block.
func (s *stream) unlocked(call func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	call()
}

// stopReading interrupts the reader, for Detach.
func (s *stream) stopReading() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	if err := s.conn.SetReadDeadline(longAgo); err != nil {
		return fmt.Errorf("the connection has no deadlines, so its Read cannot be interrupted: %w", err)
	}
	s.detached = true
	s.changed.Broadcast()
	return nil
}

// surrender follows stopReading. It returns conn, and what was read from it and not used.
func (s *stream) surrender() (net.Conn, []byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.in.running || s.out.running {
		s.changed.Wait()
	}
	_ = s.conn.SetReadDeadline(time.Time{})
	ahead := bytes.Clone(s.in.buf.Bytes())
	s.shared.Buffers.Put(s.in.buf)
	s.in.buf = nil
	// A reset is reported once. If the last Read has taken it, the new owner would see a clean end.
	if err := s.in.err; err != nil && err != io.EOF && !errors.Is(err, os.ErrDeadlineExceeded) { //nolint:errorlint // as io.Reader says
		s.fail(err)
	}
	if s.err != nil {
		s.shutConn(true)
		return nil, nil, s.err
	}
	return s.conn.Conn, ahead, nil
}
