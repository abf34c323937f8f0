package stress

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"io"
	"runtime"
	"syscall"

	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/tests/testkit"
)

// speak sends the peer's messages, and ends as planned. Its writes may fail, since the server may close.
func (s *session) speak() {
	defer s.peer.Raw.Close()
	var unsent []byte
	whole := 0 // messages whose last byte is in unsent, or has left
	put := func(n int) {
		if _, err := s.peer.Write(unsent[:n]); err == nil && whole > 0 && s.allArrived() {
			s.handled[whole-1].arrived = s.now()
		}
		unsent = unsent[n:]
	}
	for _, m := range s.messages {
		start := len(unsent)
		unsent = append(unsent, s.frame(m.id, m.size)...)
		for _, a := range m.actions {
			if a.verb == read {
				unsent = append(unsent, s.body(a.id, a.size)...)
			}
		}
		if m.split > 0 {
			put(start + m.split%(len(unsent)-start))
			wait(m.gap)
		}
		whole++
	}
	if s.ending == truncate {
		unsent = append(unsent, s.frame(0, 10)[:headSize]...)
	}
	put(len(unsent))

	if s.ending == settle {
		s.awaitEverything()
	} else {
		wait(s.endDelay)
	}
	if s.ending != reset {
		if conn, ok := s.peer.Conn.(*tls.Conn); ok {
			_ = conn.CloseWrite()
		}
		_ = s.peer.Raw.(interface{ CloseWrite() error }).CloseWrite()
	}
	if s.resets() {
		wait(s.endDelay)
		s.peer.Reset()
	}
	<-s.drained
}

func (l *life) resets() bool { return l.ending == reset || l.ending == halfCloseReset }

func (s *session) allArrived() bool {
	if runtime.GOOS != "linux" {
		return false // It cannot be known.
	}
	untaken := 1
	if raw, err := s.peer.Raw.(syscall.Conn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { untaken = socket.Unacknowledged(fd) })
	}
	return untaken == 0 || s.Transport == testkit.Unix
}

// awaitEverything returns once all that was planned has happened, or the server has ended its output.
func (s *session) awaitEverything() {
	happened := func(event <-chan struct{}) bool {
		select {
		case <-event:
			return true
		case <-s.drained:
			return false
		}
	}
	var await func([]*action)
	await = func(actions []*action) {
		for _, a := range actions {
			switch r := &s.acted[a.id]; {
			case !happened(r.done) || r.err != nil || r.stopped || r.unsure:
			case a.writes():
				happened(r.received)
			case a.defers() && happened(r.thenDone):
				await(a.then)
			}
		}
	}
	await(s.open)
	for _, actions := range s.actors {
		await(actions)
	}
	for _, m := range s.messages {
		happened(s.handled[m.id].done)
		await(m.actions)
	}
}

func (a *action) defers() bool {
	return a.verb == do || a.verb == spawn || a.verb == timer || a.verb == stopTimer || a.verb == moveTimer
}

// listen reads until the stream ends, and checks each frame by itself.
func (s *session) listen() {
	defer close(s.drained)
	var head [headSize]byte
	for {
		if n := len(s.frames); n < len(s.stalls) {
			wait(s.stalls[n])
		}
		if _, s.readErr = io.ReadFull(s.peer, head[:]); s.readErr != nil {
			return
		}
		size, id := int(binary.BigEndian.Uint32(head[:]))-4, int(binary.BigEndian.Uint32(head[4:]))
		if id == chatterID && size <= largest {
			if s.readErr = s.skipChatter(size); s.readErr != nil {
				return
			}
			continue
		}
		if id < 0 || id >= len(s.actions) || !s.actions[id].writes() || s.actions[id].size != size || testkit.Ready(s.acted[id].received) {
			s.violated("the peer got a frame that nobody wrote, or got it twice: %x", head)
			return
		}
		body := make([]byte, size)
		n, err := io.ReadFull(s.peer, body)
		if !bytes.Equal(body[:n], s.body(id, n)) {
			s.violated("write #%d arrived with wrong bytes", id)
			return
		}
		s.readErr = err
		if err != nil {
			return
		}
		s.frames = append(s.frames, id)
		close(s.acted[id].received)
	}
}

func (s *session) skipChatter(size int) error {
	body := make([]byte, size)
	n, err := io.ReadFull(s.peer, body)
	if !bytes.Equal(body[:n], patterns[:n]) {
		s.violated("a broadcast to the room arrived with wrong bytes")
	}
	return err
}
