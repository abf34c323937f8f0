package http1

import (
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/wharf/wharf/endpoint"
)

const (
	// shutdownGrace is how long a shutdown waits for the first request of a new connection. A client retries when
	// a connection that it has used before closes, but not when a new one does.
	shutdownGrace = time.Second
	// lastLook follows HeaderTimeout. A timer goes ahead of input, so a head that came in time may still be unread
	// if its turn had to wait for a worker.
	lastLook = 20 * time.Millisecond
	// maxBlankLines may come before a request. Without a bound they would hold a connection past every timeout.
	maxBlankLines = 16
)

// server is what the connections of one Protocol share.
type server struct {
	Config
	handler Handler
	date    dateCache

	exchanges, copyBuffers sync.Pool
	largeBodies            lender
}

// An exchange is the state of one request and its response. It belongs to a turn, not to a connection.
type exchange struct {
	req Request
	res Response
}

// A session is the codec and the handler of one connection, and all that HTTP keeps for it between requests.
// Only the connection's callbacks touch it.
type session struct {
	srv     *server
	conn    *endpoint.Conn
	current *exchange       // from Decode to the callback that follows
	timer   *endpoint.Timer // runs while a head is unfinished
	remote  string          // the peer's address, once Std has needed it

	blankLines uint8
	used       bool // a request has arrived
	upgraded   bool // the connection speaks another protocol now
	draining   bool // OnDrain has run, so the next response is the last
}

func (srv *server) open(c *endpoint.Conn) (endpoint.Handler, error) {
	s := &session{srv: srv, conn: c}
	c.SetCodec(s)
	return s, nil
}

func (s *session) acquire() *exchange {
	x, ok := s.srv.exchanges.Get().(*exchange)
	if !ok {
		x = new(exchange)
		x.req.response, x.res.req = &x.res, &x.req
		x.req.body.lender = &s.srv.largeBodies
	}
	x.req.body.src = s.conn
	x.res.session, x.res.conn = s, s.conn
	x.res.clear()
	return x
}

func (s *session) release(x *exchange) {
	x.req.reset()
	x.res.responseState = responseState{}
	s.srv.exchanges.Put(x)
}

// MaxFrame tells the connection that Decode enforces its own limit.
func (s *session) MaxFrame() int { return s.srv.MaxHeaderBytes }

// Encode refuses, since bytes sent beside the Response would be taken for part of it.
func (s *session) Encode(dst, _ []byte) ([]byte, error) { return dst, errNoFraming }

// Decode parses a head, in a single pass if it arrives whole.
func (s *session) Decode(buf []byte, scanned int, _ bool) ([]byte, int, error) {
	if len(buf) == 0 {
		return nil, 0, nil
	}
	if buf[0] == '\r' || buf[0] == '\n' {
		return s.skipBlankLine(buf)
	}
	if scanned > 0 && !worthParsing(buf, scanned, &s.srv.Config) {
		return nil, 0, nil
	}
	x := s.acquire()
	n, err := x.req.parse(buf, &s.srv.Config)
	if n == 0 && err == nil {
		s.release(x)
		s.awaitHead()
		return nil, 0, nil
	}
	s.current = x
	return buf[:n], n, err
}

func (s *session) skipBlankLine(buf []byte) ([]byte, int, error) {
	n, err := lineEnd(buf, 0, "stray CR before the request line")
	if n > 0 {
		if s.blankLines++; s.blankLines > maxBlankLines {
			return nil, 0, overLimit(http.StatusBadRequest, "too many blank lines before the request", maxBlankLines)
		}
	}
	return nil, n, err
}

// awaitHead starts the clock on a head that arrives in pieces. Most arrive whole, and never pay for a timer.
func (s *session) awaitHead() {
	if s.timer != nil || s.srv.HeaderTimeout < 0 {
		return
	}
	overdue := false
	s.timer = s.conn.AfterFunc(s.srv.HeaderTimeout, func() error {
		if !overdue {
			overdue = true
			s.timer.Reset(lastLook)
			return nil
		}
		err := &Error{Status: http.StatusRequestTimeout, Reason: "the header took too long to arrive"}
		s.OnError(s.conn, err)
		return err
	})
}

// OnMessage serves the request that Decode has just parsed.
func (s *session) OnMessage(c *endpoint.Conn, _ []byte) error {
	x := s.current
	s.current, s.blankLines = nil, 0
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
	if !s.used {
		s.used = true
		if s.srv.IdleTimeout != s.srv.firstByteTimeout() {
			c.SetIdleTimeout(s.srv.IdleTimeout)
		}
	}

	returned := false
	defer func() {
		// Nothing is recovered: the connection logs the panic with its stack, and closes.
		if !returned {
			x.res.abandon(&Error{Status: http.StatusInternalServerError, Reason: "the handler failed"})
		}
	}()
	s.srv.handler.ServeHTTP1(&x.res, &x.req)
	returned = true

	last := x.res.finish()
	s.release(x)
	if last {
		return s.end()
	}
	return nil
}

// OnError answers a request that never reached the handler. The connection then closes.
func (s *session) OnError(_ *endpoint.Conn, err error) {
	x := s.current
	s.current = nil
	if fault, ok := errors.AsType[*Error](blame(err)); ok {
		if x == nil {
			x = s.acquire()
		}
		x.res.abandon(fault)
		s.release(x)
	}
}

// OnDrain closes the connection unless a request is on its way, in which case its response does.
func (s *session) OnDrain(c *endpoint.Conn) error {
	s.draining = true
	if s.used && c.Available() == 0 {
		return s.end()
	}
	c.AfterFunc(shutdownGrace, s.endIfIdle)
	return nil
}

// endIfIdle spares a request that has begun, or that is in the socket because its turn had to wait for a worker.
func (s *session) endIfIdle() error {
	switch {
	case s.upgraded:
	case s.conn.Available() == 0:
		return s.end()
	default:
		s.conn.AfterFunc(shutdownGrace, s.endIfIdle)
	}
	return nil
}

// end closes the connection once its output has left. That it was closed already is no fault.
func (s *session) end() error {
	_ = s.conn.Close()
	return nil
}

// lastBeforeShutdown reports whether a shutdown makes the current response the connection's last.
// Requests pipelined behind it are served first, until OnDrain marks the end of those that came in time.
func (s *session) lastBeforeShutdown() bool {
	return s.conn.ShuttingDown() && (s.draining || s.conn.Available() == 0)
}
