package transport

import (
	"errors"
	"io"
	"time"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/state"
)

const (
	// maxStreamRead is the largest single Read. One that follows a short one may wait for
	// long, and holds its buffer meanwhile, so it gets at most maxIdleRead.
	maxStreamRead, maxIdleRead = streamBuffer, 16 << 10
	// catchUpTime is how long a reader must have room before it counts as having all that arrived.
	catchUpTime = 20 * time.Millisecond
	// minWatch and maxWatch bound the intervals at which a socket that is not read is asked for a reset.
	minWatch, maxWatch = 5 * time.Millisecond, 500 * time.Millisecond
	// maxUnseen is the most that a net.Conn with no socket is taken to hold: an SSH channel's window.
	maxUnseen = 2 << 20
)

var errNoHalfClose = errors.New("the net.Conn has no CloseWrite, so ending the output has closed it")

// streamInput is the reader's part of a stream. It is under the stream's lock.
type streamInput struct {
	buf     *buffer.Buffer // read from conn, and not yet by the owner
	reads   uint32         // counts those that gave bytes
	frugal  bool           // memory was short at the last of them, so less is read ahead
	running bool
	err     error // what ended the reading, io.EOF included
	ended   bool  // and the owner may know that

	stalled   bool      // the reader waits for room, or has not run since there was some
	stalledAt time.Time // when the reader last stopped waiting for room
	behind    bool      // Arrived has counted input that is still in conn
}

func (in *streamInput) full() bool {
	return in.buf.Len() >= streamBuffer || in.frugal && in.buf.Len() >= maxIdleRead
}

// startReader needs mu.
func (s *stream) startReader() {
	if s.set != nil && !s.held && !s.closed && !s.in.running && s.in.err == nil {
		s.in.running = true
		go s.readAll()
	}
}

func (s *stream) readAll() {
	var (
		size    state.ReadSize
		scratch *buffer.Buffer
		most    = maxIdleRead
	)
	in, buffers := &s.in, s.shared.Buffers
	s.mu.Lock()
	defer s.mu.Unlock()
	for in.err == nil && !s.closed && !s.detached {
		if in.full() {
			in.stalled = true
			s.watchUntil(func() bool { return !in.full() })
			in.stalled, in.stalledAt = false, time.Now()
			continue
		}
		failed := s.err != nil
		s.mu.Unlock()
		if failed {
			s.boundLastRead()
		}
		if want := min(size.Bytes(), most); scratch.Cap() != want {
			buffers.Put(scratch)
			scratch = buffers.Get(want)
		}
		n, err := s.conn.Read(scratch.Spare())
		size.Note(n, n == scratch.Cap())
		frugal := buffers.Tight != nil && buffers.Tight()
		if n == scratch.Cap() && !frugal {
			most = maxStreamRead
		} else {
			most = maxIdleRead
		}
		s.mu.Lock()
		if n > 0 {
			scratch.Extend(n)
			if in.buf == nil && n > scratch.Cap()/2 {
				in.buf, scratch = scratch, nil
			} else {
				in.buf = buffers.Append(in.buf, scratch.Bytes())
				scratch.B = scratch.B[:0]
			}
			in.reads++
			in.frugal = frugal
			s.report(selector.Readable)
		}
		in.err = err
		if err != nil || in.full() {
			s.changed.Broadcast()
		}
	}
	buffers.Put(scratch)
	if !s.closed && !s.detached {
		s.endInput()
		if s.conn.socket != nil {
			s.watchUntil(func() bool { return s.err != nil })
		}
	}
	in.running = false
	s.changed.Broadcast()
}

// watchUntil waits for done, a Close or a Detach. With no Read to report a reset, it asks the
// socket for one, at growing intervals.
func (s *stream) watchUntil(done func() bool) {
	over := func() bool { return done() || s.closed || s.detached }
	for pause := minWatch; s.conn.socket != nil && s.err == nil && !s.await(pause, over); pause = min(2*pause, maxWatch) {
		if s.out.inCall {
			continue // That call will report it.
		}
		if err := s.conn.pendingError(); err != nil {
			s.fail(err)
		}
	}
	for !over() {
		s.changed.Wait()
	}
}

// boundLastRead is for a net.Conn whose Read goes on waiting after its Write has failed.
func (s *stream) boundLastRead() { _ = s.conn.SetReadDeadline(time.Now().Add(lastCallTime)) }

// endInput tells the owner how the input has ended. If the connection is dead, it first waits for
// the writer. Only then is it known how much was written, and whether this end was clean: a reset
// is reported once, and after a Write has taken it, Read returns io.EOF.
func (s *stream) endInput() {
	clean := s.in.err == io.EOF //nolint:errorlint // as io.Reader says
	if s.out.inCall && (!clean || s.conn.ask(socket.Disconnected) != 0) {
		s.await(lastCallTime, func() bool { return !s.out.inCall })
	}
	switch {
	case !clean:
		s.fail(s.in.err)
	case s.out.err != nil:
		s.fail(s.out.err)
	}
	s.in.ended = true
	s.report(selector.PeerClosed)
}

func (s *stream) read(p []byte) Received {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch in := &s.in; {
	case in.buf.Len() > 0:
		if in.full() {
			s.changed.Broadcast()
		}
		n := copy(p, in.buf.Bytes())
		in.buf.Off += n
		if in.buf.Len() == 0 {
			in.buf = s.shared.Buffers.Shrink(in.buf)
		}
		return gotBytes(n, len(p), in.buf != nil || in.ended)
	case !in.ended:
		return Received{}
	case s.err != nil:
		return gotEOF(state.CutEnd, s.failed())
	case in.err != io.EOF: //nolint:errorlint // as io.Reader says
		return gotEOF(state.CutEnd, &Error{Gone, errNoHalfClose})
	}
	return gotEOF(state.CleanEnd, nil)
}

func (s *stream) isReading() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.in.running && s.in.err == nil && !s.in.full()
}

func (s *stream) available() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.in.buf.Len()
}

// arrived follows Streams.CatchUp. A reader that is still behind has left an unknown amount in
// conn. Then the answer is an upper bound, and behind is true until the reader has caught up.
func (s *stream) arrived() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.in.behind {
		s.checkBehind()
	}
	if !s.in.behind {
		return s.in.buf.Len()
	}
	if s.conn.socket == nil {
		return s.in.buf.Len() + maxUnseen
	}
	return s.in.buf.Len() + maxStreamRead + s.conn.unread()
}

func (s *stream) behind() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.in.behind || s.in.buf.Len() > 0
}

// checkBehind needs mu.
func (s *stream) checkBehind() {
	in := &s.in
	in.behind = in.running && !in.ended && !s.closed && (in.full() || in.stalled || time.Since(in.stalledAt) < catchUpTime || s.conn.unread() > 0)
	if in.behind {
		time.AfterFunc(catchUpTime, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.checkBehind()
			if !in.behind {
				s.report(selector.Readable)
			}
		})
	}
}
