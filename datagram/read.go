package datagram

import (
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/transport"
)

// readRetry keeps a socket whose reads all fail from taking a whole core.
const readRetry = 10 * time.Millisecond

// read is the socket's goroutine. It reads even while handlers are blocked, because in the
// kernel's queue a blocked sender's datagrams would hold up everybody else's.
func (s *server) read() {
	defer close(s.readEnded)
	for failing := false; ; {
		err := s.socket.Read()
		switch {
		case err == nil:
		case s.readEnding.Load(): // A wrapped socket may have an error of its own for the deadline.
			s.socket.ReadLast()
			return
		case !s.readFailed(err):
			return
		case failing:
			time.Sleep(readRetry)
		}
		failing = err != nil
	}
}

// readFailed reports an error of the socket, and says whether the reading goes on.
func (s *server) readFailed(err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.released:
		return false
	case s.dialed != nil:
		s.dialed.reportError(err)
	default:
		s.warn("wharf: reading datagrams failed", slog.Any("err", err))
	}
	return !errors.Is(err, net.ErrClosed)
}

// endReading returns once the datagrams that have arrived are in the backlog.
func (s *server) endReading() {
	if !s.readEnding.Swap(true) {
		_ = s.socket.SetReadDeadline(time.Now())
	}
	var giveUp <-chan time.Time
	if s.wrapped { // It may have no deadlines, and then only Close ends the read.
		giveUp = time.After(transport.LastReadTime)
	}
	select {
	case <-s.readEnded:
	case <-giveUp:
	}
}

// receive moves datagrams to the backlog, and starts their senders' turns.
func (s *server) receive(batch []socket.Datagram, last bool) {
	s.mu.Lock()
	dropped := 0
	for i := range batch {
		if !s.enqueue(&batch[i], last) {
			dropped++
		}
	}
	s.counts.Dropped += uint64(dropped)
	if dropped > 0 && !s.released {
		s.warn("wharf: datagrams dropped, because the backlog is full", slog.Int("count", dropped))
	}
	s.mu.Unlock()
	for _, q := range s.woken {
		s.turns.Submit(q)
	}
	s.woken = s.woken[:0]
}
