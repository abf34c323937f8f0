package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/selector"
)

const (
	// streamBuffer is how much a stream holds in each direction, in the role of the kernel's buffers.
	streamBuffer = 128 << 10
	// streamWrite is the largest single Write, so that a slow reader's progress shows.
	streamWrite = 64 << 10
	// lastReadTime is how long input is waited for after a write has failed.
	lastReadTime = 100 * time.Millisecond
	// lastWriteTime bounds what is left to write when a stream is closed.
	lastWriteTime = time.Second
)

// Streams is what all of a Reactor's streams share.
type Streams struct {
	// Always makes a stream of every connection, even of a socket that epoll could watch.
	Always  bool
	Buffers *buffer.Pool
	// Running counts their goroutines.
	Running sync.WaitGroup
}

var errNoHalfClose = errors.New("the net.Conn has no CloseWrite, so ending the output has closed it")

type halfCloser interface{ CloseWrite() error }

// stream makes a net.Conn behave like a non-blocking socket. One goroutine blocks in its
// Read. Another blocks in its Write, for as long as there is output.
type stream struct {
	// Fixed.
	conn   net.Conn
	shared *Streams

	established bool // under the owner's lock: the TLS that conn brings has had its handshake

	events atomic.Uint32 // for the loop; not 0 while the stream is in its changes queue

	mu      sync.Mutex
	changed sync.Cond // for the reader, and for those who wait for the goroutines
	set     *selector.SelectSet
	handler selector.Handler

	in       *buffer.Buffer // read from conn, and not yet by the owner
	reading  bool           // the reader is running
	inEnded  bool
	inCut    bool           // and not by the peer's end of stream
	out      *buffer.Buffer // not yet given to the writer
	inFlight int            // given to the writer, and not yet written
	writing  bool           // the writer is running
	refused  bool           // a write found no room, and an event is owed
	endDue   bool           // the output is to end
	outEnded bool
	err      error // the first failure in either direction

	closed, shut, detached bool // by the owner; conn by us; conn is the user's again
}

func newStream(conn net.Conn, shared *Streams) *stream {
	s := &stream{conn: conn, shared: shared}
	s.changed.L = &s.mu
	return s
}

// start begins to read, and to report events to h. Like a socket, it reports at once how it stands.
func (s *stream) start(set *selector.SelectSet, h selector.Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set, s.handler, s.reading = set, h, true
	s.shared.Running.Go(s.readAll)
	if s.report(selector.Writable); s.err != nil {
		s.report(selector.Failed)
	}
}

// report needs mu.
func (s *stream) report(events selector.Events) {
	if s.set != nil && !s.closed && s.events.Or(uint32(events)) == 0 {
		s.set.Submit(s)
	}
}

// Apply passes the events on, on the loop.
func (s *stream) Apply() { s.handler.Ready(selector.Events(s.events.Swap(0))) }

func (s *stream) fail(err error) {
	if s.err == nil && !s.shut {
		s.err = err
		s.report(selector.Failed)
	}
}

func (s *stream) failure() *Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failed()
}

func (s *stream) failed() *Error {
	if s.err == nil {
		return nil
	}
	return &Error{Reset, s.err}
}

func (s *stream) readAll() {
	buffers := s.shared.Buffers
	var (
		size    state.ReadSize
		scratch *buffer.Buffer
	)
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.inEnded && !s.closed && !s.detached {
		if s.in.Len() >= streamBuffer {
			s.changed.Wait()
			continue
		}
		if s.err != nil {
			_ = s.conn.SetReadDeadline(time.Now().Add(lastReadTime))
		}
		s.mu.Unlock()
		if want := min(size.Bytes(), streamBuffer/2); scratch.Cap() != want {
			buffers.Put(scratch)
			scratch = buffers.Get(want)
		}
		n, err := s.conn.Read(scratch.Spare())
		size.Note(n, n == scratch.Cap())
		s.mu.Lock()
		s.received(scratch.Spare()[:n], err)
	}
	buffers.Put(scratch)
	s.reading = false
	s.changed.Broadcast()
}

func (s *stream) received(p []byte, err error) {
	if len(p) > 0 {
		s.in = s.shared.Buffers.Append(s.in, p)
		s.report(selector.Readable)
	}
	if err != nil && !s.detached {
		if err != io.EOF { //nolint:errorlint // as io.Reader says
			s.fail(err)
			s.inCut = true
		}
		s.inEnded = true
		s.report(selector.PeerClosed)
	}
}

func (s *stream) read(p []byte) Received {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.in.Len() > 0:
		n := copy(p, s.in.Bytes())
		if s.in.Off += n; s.in.Len() == 0 {
			s.in = s.shared.Buffers.Shrink(s.in)
		}
		s.changed.Broadcast()
		return gotBytes(n, len(p), s.in != nil || s.inEnded)
	case s.inEnded && s.err != nil:
		return gotEOF(state.CutEnd, s.failed())
	case s.inCut:
		return gotEOF(state.CutEnd, &Error{Gone, errNoHalfClose})
	case s.inEnded:
		return gotEOF(state.CleanEnd, nil)
	}
	return Received{}
}

func (s *stream) available() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.in.Len()
}

func (s *stream) write(pieces [][]byte) (sent Sent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return Sent{Err: s.failed()}
	}
	room := streamBuffer - s.out.Len() - s.inFlight
	for _, p := range pieces {
		if n := min(len(p), room-sent.Wire); n > 0 {
			s.out = s.shared.Buffers.Append(s.out, p[:n])
			sent.Wire += n
		}
	}
	if sent.Blocked = room <= 0; sent.Blocked {
		s.refused = true
	}
	s.startWriter()
	return sent
}

func (s *stream) closeWrite() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endDue = true
	s.startWriter()
}

func (s *stream) startWriter() {
	if !s.writing {
		s.writing = true
		s.shared.Running.Go(s.writeAll)
	}
}

func (s *stream) writeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.out != nil && s.err == nil && !s.shut {
		b := s.out
		s.out, s.inFlight = nil, b.Len()
		s.writeBuffer(b)
		s.shared.Buffers.Put(b)
	}
	if s.endDue && !s.outEnded && s.err == nil && !s.shut {
		s.outEnded = true
		s.endOutput()
	}
	s.writing = false
	s.changed.Broadcast()
}

func (s *stream) writeBuffer(b *buffer.Buffer) {
	for b.Len() > 0 {
		s.mu.Unlock()
		n, err := s.conn.Write(b.Bytes()[:min(b.Len(), streamWrite)])
		s.mu.Lock()
		if b.Off, s.inFlight = b.Off+n, s.inFlight-n; err != nil {
			s.fail(err)
			_ = s.conn.SetReadDeadline(time.Now().Add(lastReadTime))
			return
		}
		if s.refused {
			s.refused = false
			s.report(selector.Writable)
		}
	}
}

// endOutput half-closes. A connection that cannot is closed, or its peer would never see the end.
func (s *stream) endOutput() {
	if conn, ok := s.conn.(halfCloser); ok {
		s.mu.Unlock()
		_ = conn.CloseWrite() // If the peer has gone, the reader learns how.
		s.mu.Lock()
	} else {
		s.shutConn(false)
	}
	s.report(selector.Writable)
}

func (s *stream) untaken() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.out.Len() + s.inFlight
}

// AwaitWritten returns a call that waits until a stream has given all its output to its
// net.Conn, or nil if there is nothing to wait for. The call needs no lock.
func (t *Transport) AwaitWritten() func(context.Context) error {
	if s := t.stream(); s != nil {
		return s.awaitWritten
	}
	return nil
}

func (s *stream) awaitWritten(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changed.Broadcast()
	})()
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.writing && ctx.Err() == nil {
		s.changed.Wait()
	}
	switch {
	case s.out.Len()+s.inFlight == 0:
		return nil
	case s.writing:
		return ctx.Err()
	case s.err != nil:
		return fmt.Errorf("%w: %w", net.ErrClosed, s.err)
	}
	return net.ErrClosed
}

// close never waits, since closing a net.Conn may.
func (s *stream) close(reset bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.changed.Broadcast()
	if s.detached {
		return
	}
	s.shared.Running.Go(func() {
		if !reset {
			ctx, cancel := context.WithTimeout(context.Background(), lastWriteTime)
			defer cancel()
			_ = s.awaitWritten(ctx)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.shutConn(reset)
	})
}

// shutConn closes conn, once. It releases mu meanwhile.
func (s *stream) shutConn(reset bool) {
	if s.shut {
		return
	}
	s.shut = true
	s.mu.Unlock()
	defer s.mu.Lock()
	if reset {
		// From the bottom, or a layer such as TLS would send an orderly end first.
		if conn, ok := s.innermost().(interface{ SetLinger(int) error }); ok && conn.SetLinger(0) == nil {
			_ = s.innermost().Close()
		}
	}
	_ = s.conn.Close()
}

// innermost looks through the layers that say what they are on top of.
func (s *stream) innermost() net.Conn {
	for conn := s.conn; ; {
		layer, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			return conn
		}
		conn = layer.NetConn()
	}
}

// stopReading interrupts the reader, for Detach.
func (s *stream) stopReading() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.conn.SetReadDeadline(time.Unix(1, 0)); err != nil {
		return fmt.Errorf("a %T cannot be interrupted in Read: %w", s.conn, err)
	}
	s.detached = true
	s.changed.Broadcast()
	return nil
}

// surrender follows stopReading. It returns conn, and what was read from it and not used.
func (s *stream) surrender() (net.Conn, []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.reading || s.writing {
		s.changed.Wait()
	}
	_ = s.conn.SetReadDeadline(time.Time{})
	return s.conn, bytes.Clone(s.in.Bytes())
}
