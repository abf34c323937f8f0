package transport

import (
	"errors"
	"io"
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/internal/socket"
)

const (
	// A Write shows no progress until it returns. If there is no socket to ask, it is given
	// at most maxBlindWrite bytes, so that a slow reader does not look stalled.
	maxBlindWrite = 16 << 10
	// A net.Conn that cannot half-close is closed once its peer has been silent for
	// silentTime, or has kept sending for maxNoisyTime.
	silentTime, maxNoisyTime = 50 * time.Millisecond, 5 * time.Second
	// closeNotifyTime is how long crypto/tls waits to write its close_notify.
	closeNotifyTime = 5 * time.Second
)

// streamOutput is the writer's part of a stream. It is under the stream's lock.
type streamOutput struct {
	buf      *buffer.Buffer // not yet taken by the writer
	inFlight int            // taken, and not yet written
	running  bool
	inCall   bool  // the writer is inside conn's Write or CloseWrite
	err      error // of that call
	refused  bool  // a write found no room, and an event is owed
	whole    bool  // the owner has ended the output in the orderly way
	endDue   bool
	bareEnd  bool // it is to go beneath the TLS that conn brings
}

func (out *streamOutput) size() int { return out.buf.Len() + out.inFlight }

func (s *stream) write(pieces [][]byte) (sent Sent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.err != nil:
		return Sent{Err: s.failed()}
	case s.held:
		return Sent{}
	}
	room := streamBuffer - s.out.size()
	if room <= 0 {
		s.out.refused = true
		return Sent{Blocked: true}
	}
	for _, p := range pieces {
		if n := min(len(p), room-sent.Wire); n > 0 {
			s.out.buf = s.shared.Buffers.Append(s.out.buf, p[:n])
			sent.Wire += n
		}
	}
	s.startWriter()
	return sent
}

// writeNothing is the owner's write while it awaits the earlier ones.
func (s *stream) writeNothing() Sent {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.awaited = s.out.size() > 0; s.awaited && s.err != nil {
		return Sent{Err: s.failed()}
	}
	s.out.refused = s.awaited
	return Sent{Blocked: s.awaited}
}

func (s *stream) closeWrite(bare bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.out.whole = true
	s.out.endDue, s.out.bareEnd = true, bare
	s.startWriter()
}

// startWriter needs mu.
func (s *stream) startWriter() {
	if !s.out.running && s.out.err == nil {
		s.out.running = true
		go s.writeGo()
	}
}

func (s *stream) writeAll() {
	out := &s.out
	s.mu.Lock()
	defer s.mu.Unlock()
	for out.buf != nil && out.err == nil && !s.shut {
		b := out.buf
		out.buf, out.inFlight = nil, b.Len()
		s.writeBuffer(b)
		s.shared.Buffers.Put(b)
	}
	if out.endDue && out.err == nil && !s.shut {
		out.endDue = false
		s.endOutput()
	}
	if out.err != nil {
		s.writeFailed()
	}
	out.running = false
	if s.closed || s.detached {
		s.changed.Broadcast()
	}
}

func (s *stream) writeBuffer(b *buffer.Buffer) {
	most := streamBuffer
	if s.conn.socket == nil {
		most = maxBlindWrite
	}
	for out := &s.out; b.Len() > 0 && out.err == nil; {
		out.inCall = true
		s.mu.Unlock()
		n, err := s.conn.Write(b.Bytes()[:min(b.Len(), most)])
		s.mu.Lock()
		b.Off, out.inFlight = b.Off+n, out.inFlight-n
		s.callReturned(err)
		if out.refused && err == nil {
			out.refused = false
			s.report(selector.Writable)
		}
	}
}

func (s *stream) callReturned(err error) {
	s.out.inCall, s.out.err = false, err
	if s.in.err != nil {
		s.changed.Broadcast()
	}
}

// writeFailed tells the owner. If the reader has met the same failure, its error is the one that
// names the cause, since a Write that follows says only that the pipe is broken.
func (s *stream) writeFailed() {
	if in := &s.in; in.running && in.err == nil && !s.closed {
		s.unlocked(s.boundLastRead)
		s.await(lastCallTime/2, func() bool { return in.err != nil || in.full() || s.closed })
	}
	if errors.Is(socket.Named(s.in.err), syscall.ECONNRESET) {
		s.fail(s.in.err)
	}
	s.fail(s.out.err)
}

// endOutput half-closes. A connection that cannot is closed, or its peer would never see the end.
func (s *stream) endOutput() {
	err := errors.ErrUnsupported
	conn, ok := s.conn.Conn.(halfCloser)
	if base, found := s.conn.base.(halfCloser); found && s.out.bareEnd {
		conn, ok = base, true
	}
	if ok && !s.held {
		s.out.inCall = true
		extending := s.keepExtendingDeadline()
		s.unlocked(func() { err = socket.Named(conn.CloseWrite()) })
		extending.Stop()
		if errors.Is(err, syscall.ECONNRESET) {
			s.callReturned(err)
		} else {
			s.callReturned(nil) // If the peer has gone, the reader learns how.
		}
	}
	if errors.Is(err, errors.ErrUnsupported) {
		s.awaitSilence()
		if !s.closed {
			s.shutConn(false)
		}
	}
}

// keepExtendingDeadline needs mu, and works until the stream is closed or the writer's call returns.
// A tls.Conn's CloseWrite sets a deadline of its own, and would never send the end to a peer
// that is slower than that to read.
func (s *stream) keepExtendingDeadline() (timer *time.Timer) {
	timer = time.AfterFunc(closeNotifyTime/5, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.out.inCall && !s.closed {
			timer.Reset(closeNotifyTime / 5)
			_ = s.conn.SetWriteDeadline(time.Now().Add(closeNotifyTime))
		}
	})
	return timer
}

// awaitSilence comes before a close. Input that arrives after that makes the system reset the
// connection, which can cost the peer output that it has not read yet.
func (s *stream) awaitSilence() {
	over := func() bool { return s.closed || s.err != nil || s.in.err != nil && s.in.err != io.EOF } //nolint:errorlint // as io.Reader says
	for began := time.Now(); ; {
		reads := s.in.reads
		if s.await(silentTime, func() bool { return over() || s.in.err != nil && s.conn.untaken() == 0 }) {
			return
		}
		if s.conn.untaken() == 0 && (s.in.reads == reads || time.Since(began) >= maxNoisyTime) {
			return
		}
	}
}
