package h2

import (
	"errors"
	"time"

	"golang.org/x/net/http2/hpack"

	"github.com/wharf/wharf/endpoint/kit"
)

const (
	// lingerTime is how long a request may go on after its response has ended. Most clients finish or give up by
	// then, and curl 7.88 throws away a response if it reads the reset together with it.
	lingerTime = 250 * time.Millisecond
	// A recycled Stream keeps no more memory than this.
	keptFields, keptChunks, keptBytes = 64, 128, 16 << 10
)

// stage is how far a stream's handler has come.
type stage uint8

const (
	opened   stage = iota // by the frames at hand, which may yet reset it
	waiting               // for its place
	running               // it owns the Stream
	returned              // the Stream lingers, or has been recycled
)

var errUnfinished = errors.New("http2: the response was abandoned")

// A Stream is one request and its response. One goroutine may read while another sends, and any may call the other
// methods.
type Stream struct {
	request // does not change once the handler runs
	streamState

	// Kept from one use to the next.
	run            func() error // serve, bound once
	body           chunkQueue   // under the Conn's lock, and empty between uses
	reader, writer kit.Cond
	frames         []byte // the sender's, for what surrounds the data of one write
}

// streamState is the part of a Stream that is zeroed for its next use. All but conn and id are under the Conn's lock.
type streamState struct {
	conn *Conn
	id   uint32
	next *Stream // in the list of those to start

	stage                       stage
	requestEnded, responseEnded bool
	endedEarly                  bool   // see Part.Early
	orphaned                    bool   // it is closed, and is in Conn.streams only for its handler
	err                         error  // why the stream was reset or lost
	onGone                      func() // see Watch
	headerBytes                 int

	received     int64
	recvWindow   int
	buffer       int       // what the window and the unread body may add up to; 0 until the handler reads
	refilled     time.Time // when that was last decided
	readErr      error     // the body cannot be read, though the stream lives on
	readDeadline time.Time
	trailer      []hpack.HeaderField

	sendWindow int
	queued     bool // in Conn.senders
	sentData   bool

	patientReader, patientWriter bool // StallTimeout and WriteTimeout do not apply

	delay delay // fixed once the handler has started
}

func (c *Conn) newStream(id uint32) *Stream {
	s, ok := c.srv.streams.Get().(*Stream)
	if !ok {
		s = new(Stream)
		s.run = s.serve
	}
	s.conn, s.id, s.sendWindow, s.recvWindow = c, id, c.peerWindow, c.firstWindow
	s.noteArrival()
	return s
}

func (s *Stream) recycle() {
	srv, fields := s.conn.srv, s.Fields
	clear(fields)
	if cap(fields) > keptFields {
		fields = nil
	}
	if cap(s.frames) > keptBytes {
		s.frames = nil
	}
	if cap(s.body.chunks) > keptChunks {
		s.body = chunkQueue{}
	}
	s.request, s.streamState = request{Fields: fields[:0]}, streamState{}
	srv.streams.Put(s)
}

func (s *Stream) serve() error {
	c, exited := s.conn, true
	defer func() {
		// The endpoint closes the connection once runtime.Goexit reaches it, so let the other streams finish first.
		s.handlerReturned()
		if exited {
			c.EndKeepAlive()
			<-c.conn.Context().Done()
		}
	}()
	s.noteStart()
	c.handler.ServeStream(s)
	exited = false
	return nil
}

func (s *Stream) handlerReturned() {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	switch {
	case s.err != nil:
	case !s.responseEnded:
		s.reset(InternalError, errUnfinished)
	case !s.requestEnded:
		s.dropBody()
		s.stage, s.onGone = returned, nil
		c.linger(s.id)
		return
	}
	s.stage = returned
	s.close()
}

func (c *Conn) linger(id uint32) {
	c.watchConn()
	c.conn.AfterFunc(lingerTime, func() error {
		c.mu.Lock()
		defer c.unlock()
		if s := c.find(id); s != nil {
			s.reset(NoError, errUnfinished)
		}
		return nil
	})
}

// close lets go of a stream that no handler has.
func (s *Stream) close() {
	s.dropBody()
	s.conn.remove(s)
	s.recycle()
}

// Reset abandons the stream. Sends fail with err from now on, also one that is waiting, and so do reads of a body that
// has not arrived whole.
func (s *Stream) Reset(code Code, err error) {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	s.reset(code, err)
}

func (s *Stream) reset(code Code, err error) {
	if s.err == nil && (!s.requestEnded || !s.responseEnded) {
		s.conn.sendReset(s.id, code)
		s.end(err)
	}
}

// end makes the stream fail. Unless its handler is running, the Stream is recycled and must not be used again.
func (s *Stream) end(err error) {
	if s.stage != running {
		s.close()
		return
	}
	if s.err == nil {
		s.err = err
		s.orphan()
		if !s.requestEnded {
			s.dropBody()
		}
		s.tellGone()
	}
}

// orphan stops counting a stream as open, as the client has, though its handler is still running.
func (s *Stream) orphan() {
	if !s.orphaned {
		s.orphaned = true
		s.conn.orphans++
		s.conn.headerBytes -= s.headerBytes // The handler counts what it has made of them.
		s.headerBytes = 0
	}
}

// tellGone tells the handler that the client has gone, or will send no more.
func (s *Stream) tellGone() {
	if s.onGone != nil {
		s.onGone()
		s.onGone = nil
	}
	s.reader.Wake()
	s.writer.Wake()
}

// Watch has gone called once the stream is reset, or the client has left or half-closed. That may be at once.
// It is called under the Conn's lock, so it must neither block nor call the Stream.
func (s *Stream) Watch(gone func()) {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	s.conn.watchConn()
	s.onGone = gone
	if s.err != nil || s.endedEarly || s.conn.inputEnded {
		s.tellGone()
	}
}

// wait gives up the lock until the stream changes or the deadline, if any, passes.
func (c *Conn) wait(changed *kit.Cond, deadline time.Time) {
	if changed.WaitForPeer(c.conn, (*locker)(c), deadline) != nil && c.conn.Context().Err() != nil {
		c.loseAll()
	}
}

// locker is a Conn's lock, with what follows from releasing it.
type locker Conn

func (l *locker) Lock()   { l.mu.Lock() }
func (l *locker) Unlock() { (*Conn)(l).unlock() }

// after returns when a timeout that began at start ends, or the zero time if there is no timeout.
func after(start time.Time, timeout time.Duration) time.Time {
	if timeout <= 0 {
		return time.Time{}
	}
	return start.Add(timeout)
}

func passed(deadline time.Time) bool { return !deadline.IsZero() && time.Until(deadline) <= 0 }
