package host

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/http1/internal/std"
	"github.com/wharf/wharf/http1/internal/versions"
)

// This file hands connections to the functions of an http.Server's TLSNextProto. Those that http2.ConfigureServer adds
// keep their settings to themselves, so only they can honour them.

type nextProtoFunc = func(*http.Server, *tls.Conn, http.Handler)

// clearHTTP2 is the key of the function that serves HTTP/2 without TLS, as net/http and x/net agree.
const clearHTTP2 = "unencrypted_http2"

var errReadAhead = errors.New("http1: TLSNextProto needs Protocol.TLS, or else the Server's own Serve")

// takerOf returns the function that serves a protocol, or nil.
func (s *Server) takerOf(name string) nextProtoFunc {
	if versions.MeansHTTP1(name) {
		return nil
	}
	return s.nextProto[name]
}

// handOverAccepted serves a *tls.Conn that Serve has accepted, if it turns out to be for TLSNextProto. That comes before
// the reactor has it, which would read ahead. A failed handshake fails again there, and is reported then.
func (h *conn) handOverAccepted(opening context.Context) (served bool) {
	conn, secure := h.Accepted.(*tls.Conn)
	if !secure || len(h.host.nextProto) == 0 {
		return false
	}
	defer func() {
		if cause := recover(); cause != nil {
			h.host.logf("http: panic serving %v: %v\n%s", conn.RemoteAddr(), cause, debug.Stack())
			served = true
		}
		if served {
			_ = conn.Close()
			h.connEnded()
		}
	}()
	const defaultTimeout = 10 * time.Second // as for the reactor's own handshakes
	_ = conn.SetDeadline(time.Now().Add(cmp.Or(h.host.handshakeTimeout(), defaultTimeout)))
	ctx, cancel := context.WithCancel(h.Context)
	defer cancel()
	defer context.AfterFunc(opening, cancel)()
	defer context.AfterFunc(h.host.ended, cancel)()
	if conn.HandshakeContext(ctx) != nil {
		return false
	}
	_ = conn.SetDeadline(time.Time{})
	take := h.host.takerOf(conn.ConnectionState().NegotiatedProtocol)
	if take != nil {
		h.serveWith(take, conn, conn)
	}
	return take != nil
}

func (h *conn) handOverTLS(c *endpoint.Conn, take nextProtoFunc) error {
	defer h.lend()()
	conn, early, err := kit.DetachBuffered(c)
	if err != nil {
		return err
	}
	defer conn.Close()
	secure, ok := conn.(*tls.Conn)
	if !ok || len(early) > 0 {
		h.host.logf("%v", errReadAhead)
		return errReadAhead
	}
	_ = kit.Disown(c) // It fails only outside a callback.
	h.serveWith(take, secure, conn)
	return nil
}

// handOverClear follows the preface.
func (h *conn) handOverClear(c *endpoint.Conn) error {
	defer h.lend()()
	conn, err := c.Detach()
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = kit.Disown(c) // It fails only outside a callback.
	h.serveWith(h.host.takerOf(clearHTTP2), tls.Client(clearConn{plain: lentConn{conn, h.shown()}}, nil), conn)
	return nil
}

// clearConn is how a plain connection passes through a function that takes a *tls.Conn.
type clearConn struct {
	net.Conn // nil, so that nothing can use the *tls.Conn by mistake
	plain    net.Conn
}

func (c clearConn) UnencryptedNetConn() net.Conn { return c.plain }

// lentConn is a detached connection, with the one that ConnState knows it by.
type lentConn struct {
	net.Conn
	shown net.Conn
}

// lend keeps the connection counted as busy after it has left the reactor, until the result is called.
func (h *conn) lend() (ended func()) {
	set := func(lent bool) {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.lent = lent
	}
	set(true)
	return func() {
		set(false)
		h.connEnded()
	}
}

// serveWith calls a function of TLSNextProto. The Server's Close closes conn.
func (h *conn) serveWith(take nextProtoFunc, secure *tls.Conn, conn net.Conn) {
	defer context.AfterFunc(h.host.ended, func() { _ = conn.Close() })()
	take(h.host.Server, secure, nextProtoHandler{h.host.Server, conn, context.WithValue(h.Context, http.LocalAddrContextKey, conn.LocalAddr())})
}

// nextProtoHandler fills in what a function of TLSNextProto may leave out of a request, as [http.Server] promises.
type nextProtoHandler struct {
	server *http.Server
	conn   net.Conn
	ctx    context.Context
}

// BaseContext is where x/net looks for the parent of its requests' contexts.
func (h nextProtoHandler) BaseContext() context.Context { return h.ctx }

func (h nextProtoHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if secure, ok := h.conn.(*tls.Conn); ok && r.TLS == nil {
		r.TLS = new(secure.ConnectionState())
	}
	if r.Body == nil {
		r.Body = http.NoBody
	}
	if r.RemoteAddr == "" {
		r.RemoteAddr = h.conn.RemoteAddr().String()
	}
	std.HandlerFor(h.server, r).ServeHTTP(w, r)
}
