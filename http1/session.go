package http1

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/http1/internal/h1"
	"github.com/wharf/wharf/http1/internal/h2"
)

const (
	// shutdownGrace is how long a shutdown waits for the first request of a new connection. A client retries when
	// a connection that it has used before closes, but not when a new one does.
	shutdownGrace = time.Second
	// maxBlankLines may come before a request. Without a bound they would hold a connection past every timeout.
	maxBlankLines = 16
)

// server is what the connections of one Protocol share.
type server struct {
	Config
	handler Handler
	limits  h1.Limits
	h2      *h2.Server
	// These are set if it stands for an http.Server.
	host             *Server
	handshakeTimeout time.Duration

	date       dateCache
	handshakes endpoint.Local[handshake]

	texts, streams sync.Pool // of exchanges
}

// handshake is what a connection's TLS handshake leaves for its Open.
type handshake struct {
	ours  bool       // false if there was none, or if another Protocol made it and then switched to this one
	hooks *connHooks // if the server stands for an http.Server
}

// A session is all that HTTP keeps for a connection between requests. In HTTP/1 it is also the codec and the handler.
type session struct {
	// These do not change once a request can be running.
	srv   *server
	conn  *endpoint.Conn
	hooks *connHooks // nil unless the server stands for an http.Server
	h2    *h2.Conn   // nil in HTTP/1

	// For the connection's callbacks only.
	current *textExchange   // from Decode to the callback that follows
	timer   *endpoint.Timer // runs while a head is unfinished
	remote  string          // the peer's address, once Std has needed it; from the start in HTTP/2

	blankLines uint8
	mayBeH2    bool // the first bytes may still be the preface of HTTP/2
	used       bool // a request has arrived
	serving    bool // a handler is running, and timers may run inside its reads
	released   bool // the connection has been upgraded or hijacked
	draining   bool // OnDrain has run, so the next response is the last
}

func (srv *server) open(c *endpoint.Conn) (endpoint.Handler, error) { return srv.openWith(c, nil) }

func (srv *server) openWith(c *endpoint.Conn, hooks *connHooks) (endpoint.Handler, error) {
	s := &session{srv: srv, conn: c, hooks: hooks}
	if hooks != nil {
		hooks.opened(s)
	}
	state, secure := c.TLSState()
	name := state.NegotiatedProtocol
	switch {
	case srv.host.takerOf(name) != nil:
		return nil, s.handOverTLS(srv.host.takerOf(name))
	case name == "h2" && srv.Protocols.HTTP2():
		return s.startHTTP2(false), nil
	case !meansHTTP1(name) && (srv.handshakes.Get(c).ours || hooks != nil && hooks.accepted != nil):
		return nil, c.Close() // The handshake was all that it came for, as with acme-tls/1.
	case srv.Protocols.HTTP1():
	case secure || !srv.Protocols.UnencryptedHTTP2():
		c.CloseWithCause(endpoint.ReasonBadInput, errVersion)
	case srv.host.takerOf(clearHTTP2) != nil:
		return nil, s.handOverAfterPreface()
	default:
		return s.startHTTP2(false), nil
	}
	s.mayBeH2 = !secure && srv.Protocols.UnencryptedHTTP2()
	c.SetCodec(s)
	return s, nil
}

func (s *session) startHTTP2(sawPreface bool) endpoint.Handler {
	s.remoteAddr()
	if s.hooks != nil {
		s.hooks.multiplexed.Store(true)
	}
	if s.srv.h2.WriteTimeout != s.srv.WriteTimeout {
		s.conn.SetWriteTimeout(s.srv.h2.WriteTimeout)
	}
	s.h2 = s.srv.h2.NewConn(s.conn, (*multiplexed)(s), sawPreface)
	return s.h2
}

func (s *session) remoteAddr() string {
	if s.remote == "" && s.h2 == nil {
		s.remote = s.conn.RemoteAddr().String()
	}
	return s.remote
}

func (s *session) tlsState() (tls.ConnectionState, bool) {
	state, ok := s.conn.TLSState()
	if !ok && s.hooks != nil {
		return s.hooks.tlsState()
	}
	return state, ok
}

// context returns the parent of each request's context.
func (s *session) context() context.Context {
	if s.hooks != nil {
		return s.hooks.ctx
	}
	return context.Background()
}

func (s *session) setState(state http.ConnState) {
	if s.hooks != nil {
		s.hooks.setState(state)
	}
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
	// The last request never reached OnMessage. If we went on, its body would pass for a request, and each later response
	// would answer the wrong one.
	if s.current != nil {
		s.conn.CloseWithCause(endpoint.ReasonHandler, errDropped)
		return nil, len(buf), nil
	}
	if s.mayBeH2 {
		n := min(len(buf), len(h2.Preface))
		if s.mayBeH2, scanned = string(buf[:n]) == h2.Preface[:n], 0; s.mayBeH2 && n == len(h2.Preface) {
			return buf[:n], n, nil
		} else if s.mayBeH2 {
			s.awaitHead()
			return nil, 0, nil
		}
	}
	if buf[0] == '\r' || buf[0] == '\n' {
		return s.skipBlankLine(buf)
	}
	if scanned > 0 && !h1.WorthParsing(buf, scanned, &s.srv.limits) {
		return nil, 0, nil
	}
	x := s.newText()
	n, err := x.parse(buf)
	if n == 0 && err == nil {
		x.release()
		s.awaitHead()
		return nil, 0, nil
	}
	// net/http gives the preface to the handler, and middleware that speaks HTTP/2 by itself relies on that.
	if x.req.head.Major == 2 && (!isStd(s.srv.handler) || len(x.req.head.Header.Spans) > 0) {
		n, err = 0, errVersion
	}
	s.current = x
	return buf[:n], n, err
}

func (s *session) skipBlankLine(buf []byte) ([]byte, int, error) {
	n, err := h1.LineEnd(buf, 0, "stray CR before the request line")
	if n > 0 {
		s.blankLines++
		if s.blankLines > maxBlankLines {
			return nil, 0, blame(h1.OverLimit(http.StatusBadRequest, "too many blank lines before the request", maxBlankLines))
		}
	}
	return nil, n, blame(err)
}

// awaitHead starts the clock on a head that arrives in pieces. Most arrive whole, and never pay for a timer.
func (s *session) awaitHead() {
	timeout := s.srv.HeaderTimeout
	if s.hooks != nil {
		timeout -= time.Since(s.hooks.requestBegan())
	}
	if s.timer != nil || s.srv.HeaderTimeout < 0 {
		return
	}
	if s.srv.headOutlastsStall() {
		s.conn.SetFrameTimeout(-1)
	}
	s.timer = s.conn.AfterFunc(timeout, func() error {
		if kit.AwaitsMemory(s.conn) {
			s.timer.Reset(s.srv.HeaderTimeout)
			return nil
		}
		err := tooSlow("the header took too long to arrive", os.ErrDeadlineExceeded)
		if s.hooks == nil { // An http.Server's own timeout closes without a word.
			s.OnError(s.conn, err)
		}
		closeFor(s.conn, err)
		return nil
	})
}

// headOutlastsStall reports whether an http.Server allows a head more time than the default gives each silence in it.
func (srv *server) headOutlastsStall() bool {
	return srv.host != nil && srv.HeaderTimeout > srv.StallTimeout
}

// OnMessage serves the request that Decode has just parsed, or turns to HTTP/2 after its preface.
func (s *session) OnMessage(c *endpoint.Conn, _ []byte) error {
	x := s.current
	s.current, s.blankLines = nil, 0
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
		if s.srv.headOutlastsStall() {
			c.SetFrameTimeout(s.srv.StallTimeout)
		}
	}
	if s.mayBeH2 {
		if s.srv.host.takerOf(clearHTTP2) != nil {
			return s.handOverClear()
		}
		s.released = true
		return c.SetHandler(s.startHTTP2(true))
	}
	if !s.used {
		s.used = true
		if s.srv.IdleTimeout != s.srv.firstByteTimeout() {
			c.SetIdleTimeout(s.srv.IdleTimeout)
		}
	}
	if err := x.reserveHead(len(x.req.head.Header.Buf), len(x.req.head.Header.Spans)); err != nil {
		x.release()
		return err
	}
	s.setState(http.StateActive)

	returned := false
	defer func() {
		if returned {
			return
		}
		// The connection would log the panic and close by itself, but ErrorLog must have it before StateClosed.
		if s.hooks != nil {
			if cause := recover(); cause != nil {
				defer c.CloseWithCause(endpoint.ReasonPanic, c.ReportPanic(cause))
			}
		}
		x.endContext()
		x.res.abandon(errHandlerFailed)
		x.release()
		s.setState(http.StateClosed)
	}()
	s.serving = true
	x.run()
	s.serving, returned = false, true
	x.endContext()
	if !x.res.released {
		x.finish()
		if s.hooks != nil && s.srv.host.connState != nil {
			x.flush() // Programs close the connections that ConnState calls idle.
		}
	}
	x.release()
	s.setState(http.StateIdle)
	return nil
}

// release notes that the connection now carries something else.
func (s *session) release() {
	s.released = true
	s.setState(http.StateHijacked)
}

// OnError answers a request that never reached the handler. The connection then closes.
func (s *session) OnError(_ *endpoint.Conn, err error) {
	x := s.current
	s.current = nil
	if fault, ok := errors.AsType[*Error](blame(err)); ok && !s.released {
		s.setState(http.StateActive)
		if x == nil {
			x = s.newText()
		}
		x.res.abandon(fault)
		x.release()
		s.setState(http.StateClosed)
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
	case kit.Available(s.conn) == 0:
		_ = s.conn.Close()
	default:
		s.conn.AfterFunc(shutdownGrace, s.endIfIdle)
	}
	return nil
}

func (s *session) keepsAlive() bool { return s.hooks == nil || !s.srv.host.noKeepAlives.Load() }

// takesNoMore reports whether the current response is the last for the server's own reasons. In a shutdown, requests
// pipelined behind it are served first, until OnDrain marks the end of those that came in time.
func (s *session) takesNoMore() bool {
	// The functions given to RegisterOnShutdown may release a handler before the reactor has heard of the shutdown.
	stopping := s.conn.ShuttingDown() || s.hooks != nil && s.srv.host.announced.Load()
	return !s.keepsAlive() || stopping && (s.draining || kit.Available(s.conn) == 0)
}
