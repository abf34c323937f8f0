package stress

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
)

const headSize = 4 + 4 // a frame's length, and its id

const chatterID = math.MaxInt32

var errPlanned = errors.New("a planned failure")

// record is what became of one action or message. Times are since the scenario began, and 0 for never.
//
// Only the goroutine that does a thing writes its part, and order is judged by the
// clock. A shared log or counter would order everything for the race detector.
type record struct {
	began, ended      time.Duration
	err               error
	ran               time.Duration // the function that it was given
	unsure            bool          // it was a broadcast, and the connection closed at about that time
	stopped           bool          // Stop returned true
	resuming, resumed time.Duration
	arrived           time.Duration // by when the server's kernel had the message

	done, thenDone, received chan struct{}
}

func newRecords(n int) []record {
	records := make([]record, n)
	for i := range records {
		records[i] = record{done: make(chan struct{}), thenDone: make(chan struct{}), received: make(chan struct{})}
	}
	return records
}

// session is one life being played.
type session struct {
	*life
	*play
	pattern []byte
	conn    *endpoint.Conn
	peer    *testkit.Peer
	group   endpoint.Group

	acted, handled []record // by action, and by message
	opened, closed chan struct{}
	goroutines     sync.WaitGroup

	// Callbacks only, and with no lock: the race detector checks that they run in turn.
	reading         bool // a callback is in Read
	inside          bool
	delivered       int
	eofs, shutdowns int
	closedAt        time.Duration
	cause, rejected error

	// The peer's reader only.
	frames  []int
	readErr error
	drained chan struct{}

	mu         sync.Mutex
	violations []string
}

func (s *session) violated(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.violations = append(s.violations, fmt.Sprintf(format, args...))
}

func (s *session) body(id, size int) []byte { return s.pattern[id%1024:][:size] }

func (s *session) frame(id, size int) []byte {
	head := binary.BigEndian.AppendUint32(make([]byte, 0, headSize+size), uint32(4+size))
	return append(binary.BigEndian.AppendUint32(head, uint32(id)), s.body(id, size)...)
}

// callback checks that one begins in its turn, and returns what ends it.
func (s *session) callback(name string) (end func()) {
	wasInside := s.inside
	if s.inside && (!s.reading || !strings.HasPrefix(name, "AfterFunc")) { // A timer may run inside Read.
		s.violated("%s overlaps another callback", name)
	}
	if s.closedAt != 0 {
		s.violated("%s follows OnClose", name)
	}
	s.inside = true
	return func() { s.inside = wasInside }
}

func (s *session) onOpen(c *endpoint.Conn) (endpoint.Handler, error) {
	defer s.callback("Open")()
	s.conn = c
	s.group.Limit = math.MaxInt
	_, _ = s.group.Join(c), s.room.Join(c) // They fail if the Reactor has been closed.
	close(s.opened)
	_ = s.perform(s.open) // Nothing there fails.
	if !s.hooks {
		return s, nil
	}
	c.SetIdleTimeout(time.Millisecond)
	return hooked{s}, nil
}

func (s *session) OnMessage(_ *endpoint.Conn, msg []byte) error {
	began := s.now()
	defer s.callback("OnMessage")()
	if s.delivered == len(s.messages) || s.eofs > 0 {
		s.violated("a message of %d bytes came after the last", len(msg))
		return nil
	}
	m := s.messages[s.delivered]
	s.delivered++
	s.handled[m.id].began = began
	defer close(s.handled[m.id].done)
	want := s.frame(m.id, m.size)[4:]
	if !bytes.Equal(msg, want) {
		s.violated("message %d is wrong: %d bytes that begin %.8x", m.id, len(msg), msg)
		return nil
	}
	err := s.perform(m.actions)
	if !bytes.Equal(msg, want) {
		s.violated("message %d changed while it was handled", m.id)
	}
	return err
}

func (s *session) OnError(_ *endpoint.Conn, err error) {
	defer s.callback("OnError")()
	s.rejected = err
}

func (s *session) OnClose(c *endpoint.Conn, cause error) {
	defer s.callback("OnClose")()
	if c.Context().Err() == nil || !testkit.Ready(c.PeerDone()) {
		s.violated("Context or PeerDone is not done at OnClose")
	}
	if s.closedAt == 0 {
		s.closedAt, s.cause = s.now(), cause
		close(s.closed)
	}
}

type hooked struct{ *session }

func (h hooked) OnIdle(*endpoint.Conn) error {
	h.callback("OnIdle")()
	return nil
}

func (h hooked) OnEOF(*endpoint.Conn) error {
	defer h.callback("OnEOF")()
	h.eofs++
	return h.wrapUp(h.eofs, h.eof)
}

func (h hooked) OnShutdown(*endpoint.Conn) error {
	defer h.callback("OnShutdown")()
	h.shutdowns++
	return h.wrapUp(h.shutdowns, h.shutdown)
}

func (h hooked) wrapUp(calls int, actions []*action) error {
	if calls > 1 {
		h.violated("OnEOF or OnShutdown came twice")
		return nil
	}
	h.conn.AfterFunc(h.endDelay, h.conn.Close)
	return h.perform(actions)
}

// perform stops at an action that ends its callback.
func (s *session) perform(actions []*action) error {
	for _, a := range actions {
		r := &s.acted[a.id]
		s.act(a, r)
		if a.verb != reserve {
			close(r.done)
		}
		switch {
		case a.verb == fail:
			return errPlanned
		case a.verb == crash:
			panic(errPlanned)
		case a.verb == exit:
			runtime.Goexit()
		case a.verb == read && r.err != nil:
			return r.err // The rest of the body is no message.
		}
	}
	return nil
}

func (s *session) act(a *action, r *record) {
	c := s.conn
	var frame []byte
	if a.writes() {
		frame = s.frame(a.id, a.size)
		defer s.wrote(frame)
	}
	then := func() error {
		r.ran = s.now()
		defer close(r.thenDone)
		if a.verb != spawn {
			defer s.callback(string(a.verb))()
		}
		return s.perform(a.then)
	}

	r.began = s.now()
	switch a.verb {
	case sleep:
		wait(a.delay)
	case write:
		_, r.err = c.Write(frame)
	case writev:
		r.err = c.Writev(frame[:3], nil, frame[3:headSize+a.size/2], frame[headSize+a.size/2:])
	case send:
		r.err = c.Send(frame[4:])
	case trySend:
		r.err = c.TrySend(frame[4:])
	case sendFile:
		r.err = sendAsFile(c, frame)
	case reserve:
		reply, msg := c.Reserve(), bytes.Clone(frame[4:])
		r.ended = s.now() // Its place in the output is settled.
		s.goroutines.Go(func() {
			defer close(r.done)
			wait(a.delay)
			r.err = reply.Send(msg)
		})
		return
	case broadcast:
		r.err = s.group.Broadcast(frame[4:])
		r.unsure = errors.Is(c.TryWrite(), net.ErrClosed)
	case chatter:
		r.err = s.room.Broadcast(append(binary.BigEndian.AppendUint32(nil, chatterID), patterns[:a.size]...))
	case flush:
		r.err = c.Flush(context.Background())
	case read:
		got := make([]byte, a.size)
		s.reading = true
		_, r.err = io.ReadFull(c, got)
		s.reading = false
		if r.err == nil && !bytes.Equal(got, s.body(a.id, a.size)) {
			s.violated("Read #%d took wrong bytes", a.id)
		}
	case pause:
		c.PauseReading()
		s.goroutines.Go(func() {
			wait(a.delay)
			r.resuming = s.now()
			c.ResumeReading()
			r.resumed = s.now()
		})
	case do:
		r.err = c.Do(then)
	case spawn:
		r.err = c.Go(then)
	case timer:
		c.AfterFunc(a.delay, then)
	case stopTimer:
		t := c.AfterFunc(a.delay, then)
		wait(a.delay)
		r.stopped = t.Stop()
	case moveTimer:
		c.AfterFunc(time.Hour, then).Reset(a.delay)
	case closeWrite:
		r.err = c.CloseWrite()
	case closeConn:
		r.err = c.Close()
	case abort:
		c.Abort(nil)
	}
	r.ended = s.now()
}

func (a *action) writes() bool {
	return a.verb == write || a.verb == writev || a.verb == send || a.verb == trySend || a.verb == sendFile || a.verb == reserve || a.verb == broadcast
}

// wrote reuses the caller's slice, as it may, and checks the bound on pending output.
func (s *session) wrote(frame []byte) {
	clear(frame)
	biggest := 0
	for _, a := range s.actions {
		if a.writes() {
			biggest = max(biggest, a.size)
		}
	}
	const recordOverhead, ownAllowance = 4 << 10, 4 << 10
	if pending := s.conn.Pending(); pending > int64(s.outputLimit+biggest+recordOverhead+ownAllowance+s.unlimited()) {
		s.violated("%d bytes are pending, which is more than the limit and one write", pending)
	}
}

// unlimited is the size of all the writes that never wait for room.
func (p *play) unlimited() (size int) {
	for _, l := range p.lives {
		for _, a := range l.actions {
			if a.verb == reserve || a.verb == broadcast || a.verb == chatter {
				size += headSize + a.size
			}
		}
	}
	return size
}

func sendAsFile(c *endpoint.Conn, data []byte) error {
	const offset = 5
	f, err := testkit.ScratchFile()
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.WriteAt(data, offset); err != nil {
		return err
	}
	return c.SendFile(f, offset, int64(len(data)))
}

// wait yields through a delay that is too short for a timer to keep.
func wait(d time.Duration) {
	if d >= 200*time.Microsecond {
		time.Sleep(d)
		return
	}
	for began := time.Now(); time.Since(began) < d; {
		runtime.Gosched()
	}
}
