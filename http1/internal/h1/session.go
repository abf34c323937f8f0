package h1

import (
	"errors"
	"net/http"
	"os"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/syntax"
)

const (
	// shutdownGrace is how long a shutdown waits for the first request of a new connection. A client retries when
	// a connection that it has used before closes, but not when a new one does.
	shutdownGrace = time.Second
	// maxBlankLines may come before a request. Without a bound they would hold a connection past every timeout.
	maxBlankLines = 16
)

var errDropped = errors.New("http1: a middleware has dropped a request")

// A session is the codec and the handler of a connection. Only its callbacks touch it.
type session struct {
	exchange.Link
	srv     *Server
	current *wire           // from Decode to the callback that follows
	timer   *endpoint.Timer // runs while a head is unfinished

	blankLines uint8
	mayBeH2    bool // the first bytes may still be the preface of HTTP/2
	used       bool // a request has arrived
	serving    bool // a handler is running, and timers may run inside its reads
	released   bool // the connection now carries something else
	draining   bool // OnDrain has run, so the next response is the last
}

func (s *session) Dialect() exchange.Dialect { return dialect(true) }

// MaxFrame tells the connection that Decode enforces its own limit.
func (s *session) MaxFrame() int { return s.srv.MaxHeaderBytes }

// Encode refuses, since bytes sent beside the Response would be taken for part of it.
func (s *session) Encode(dst, _ []byte) ([]byte, error) { return dst, exchange.ErrNoFraming }

// Decode parses a head, in a single pass if it arrives whole.
func (s *session) Decode(buf []byte, scanned int, _ bool) ([]byte, int, error) {
	if len(buf) == 0 {
		return nil, 0, nil
	}
	// The last request never reached OnMessage. If we went on, its body would pass for a request, and each later response
	// would answer the wrong one.
	if s.current != nil {
		s.Conn.CloseWithCause(endpoint.ReasonHandler, errDropped)
		return nil, len(buf), nil
	}
	if s.mayBeH2 {
		n := min(len(buf), len(syntax.Preface))
		switch string(buf[:n]) {
		case syntax.Preface:
			return buf[:n], n, nil
		case syntax.Preface[:n]:
			s.awaitHead()
			return nil, 0, nil
		}
		s.mayBeH2, scanned = false, 0
	}
	if !s.srv.Protocols.HTTP1() {
		s.Conn.CloseWithCause(endpoint.ReasonBadInput, exchange.ErrVersion)
		return nil, len(buf), nil
	}
	if buf[0] == '\r' || buf[0] == '\n' {
		return s.skipBlankLine(buf)
	}
	if scanned > 0 && !worthParsing(buf, scanned, &s.srv.Config) {
		return nil, 0, nil
	}
	x := s.newWire()
	n, err := x.parse(buf)
	if n == 0 && err == nil {
		x.release()
		s.awaitHead()
		return nil, 0, nil
	}
	if x.Head.Major == 2 && (!s.srv.PassesPreface || len(x.Head.Header.Spans) > 0) {
		n, err = 0, exchange.ErrVersion
	}
	s.current = x
	return buf[:n], n, err
}

func (s *session) skipBlankLine(buf []byte) ([]byte, int, error) {
	n, err := lineEnd(buf, 0, "stray CR before the request line")
	if n > 0 {
		s.blankLines++
		if s.blankLines > maxBlankLines {
			return nil, 0, exchange.OverLimit(http.StatusBadRequest, "too many blank lines before the request", maxBlankLines)
		}
	}
	return nil, n, err
}

// awaitHead starts the clock on a head that arrives in pieces. Most arrive whole, and never pay for a timer.
func (s *session) awaitHead() {
	timeout := s.srv.HeaderTimeout
	if s.Host != nil {
		timeout -= time.Since(s.Host.RequestBegan())
	}
	if s.timer != nil || s.srv.HeaderTimeout < 0 {
		return
	}
	if s.headOutlastsStall() {
		s.Conn.SetFrameTimeout(-1)
	}
	s.timer = exchange.HeadTimer(s.Conn, timeout, func() {
		err := exchange.TooSlow("the header took too long to arrive", os.ErrDeadlineExceeded)
		if s.Host == nil { // An http.Server's own timeout closes without a word.
			s.OnError(s.Conn, err)
		}
		closeFor(s.Conn, err)
	})
}

// headOutlastsStall reports whether an http.Server allows a head more time than the default gives each silence in it.
func (s *session) headOutlastsStall() bool {
	return s.Host != nil && s.srv.HeaderTimeout > s.srv.StallTimeout
}

// OnMessage serves the request that Decode has just parsed, or turns to HTTP/2 after its preface.
func (s *session) OnMessage(c *endpoint.Conn, _ []byte) error {
	x := s.current
	s.current, s.blankLines = nil, 0
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
		if s.headOutlastsStall() {
			c.SetFrameTimeout(s.srv.StallTimeout)
		}
	}
	if s.mayBeH2 {
		s.released = true
		return s.srv.OnPreface(&s.Link)
	}
	if !s.used {
		s.used = true
		if s.srv.IdleTimeout != s.srv.FirstByteTimeout {
			c.SetIdleTimeout(s.srv.IdleTimeout)
		}
	}
	if err := x.ReserveHead(len(x.Head.Header.Buf), len(x.Head.Header.Spans)); err != nil {
		x.release()
		return err
	}
	s.SetState(http.StateActive)

	returned := false
	defer func() {
		if returned {
			return
		}
		// The connection would log the panic and close by itself, but ErrorLog must have it before StateClosed.
		if s.Host != nil {
			if cause := recover(); cause != nil {
				defer c.CloseWithCause(endpoint.ReasonPanic, c.ReportPanic(cause))
			}
		}
		x.Response.Abandon(exchange.ErrHandlerFailed)
		x.release()
		s.SetState(http.StateClosed)
	}()
	s.serving = true
	x.Run()
	s.serving, returned = false, true
	if !x.Response.Released {
		x.finish()
		if s.srv.FlushesBeforeIdle {
			x.Flush()
		}
	}
	x.release()
	s.SetState(http.StateIdle)
	return nil
}

// OnError answers a request that never reached the handler. The connection then closes.
func (s *session) OnError(_ *endpoint.Conn, err error) {
	x := s.current
	s.current = nil
	if fault, ok := errors.AsType[*exchange.Error](exchange.Blame(err)); ok && !s.released {
		s.SetState(http.StateActive)
		if x == nil {
			x = s.newWire()
		}
		x.Response.Abandon(fault)
		x.release()
		s.SetState(http.StateClosed)
	}
}

// OnDrain closes the connection unless a request is on its way, in which case its response does.
func (s *session) OnDrain(c *endpoint.Conn) error {
	s.draining = true
	if s.used {
		return s.endIfIdle()
	}
	c.AfterFunc(shutdownGrace, s.endIfIdle)
	return nil
}

// endIfIdle spares a request that has begun, or that is in the socket because its turn had to wait for a worker.
func (s *session) endIfIdle() error {
	switch {
	case s.released, s.serving:
	case kit.Available(s.Conn) == 0:
		_ = s.Conn.Close()
	default:
		s.Conn.AfterFunc(shutdownGrace, s.endIfIdle)
	}
	return nil
}

// takesNoMore reports whether the current response is the last for the server's own reasons. In a shutdown, requests
// pipelined behind it are served first, until OnDrain marks the end of those that came in time.
func (s *session) takesNoMore() bool {
	// The functions given to RegisterOnShutdown may release a handler before the reactor has heard of the shutdown.
	stopping := s.Conn.ShuttingDown() || s.Host != nil && s.Host.Stopping()
	return !s.KeepsAlive() || stopping && (s.draining || kit.Available(s.Conn) == 0)
}

// EndKeepAlive leaves the closing to a request that is on its way.
func (s *session) EndKeepAlive() {
	if s.used && !s.released && kit.Available(s.Conn) == 0 {
		_ = s.Conn.Close()
	}
}
