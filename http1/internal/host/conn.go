package host

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/std"
	"github.com/wharf/wharf/http1/internal/versions"
)

// A conn is the [exchange.Host] of one connection.
type conn struct {
	// Fixed before the connection opens.
	std.Conn
	host       *Server
	cancelOpen func() // if Serve has accepted it
	borrowed   bool   // it is on a reactor of the caller's

	holds bool // under the host's lock: a borrowed connection holds the anchor until its last state

	conn    atomic.Pointer[endpoint.Conn]    // nil until a reactor has it
	session atomic.Pointer[exchange.Session] // nil until it has opened
	closed  atomic.Bool                      // by Close
	state   atomic.Int32                     // changes under mu. ConnState may call a method that reads it.
	began   time.Time                        // for the callbacks only: see RequestBegan

	mu    sync.Mutex // held while ConnState runs, to keep the states in order
	ended bool       // connEnded has run
	lent  bool       // a function of TLSNextProto is serving it, so the end of the endpoint.Conn is not its end
}

// shown returns the net.Conn that the hooks are given.
func (h *conn) shown() net.Conn {
	if h.Accepted != nil && h.host.showsRealConns() {
		return h.Accepted
	}
	return h
}

func (h *conn) begin(base context.Context) {
	h.Context = base
	if h.host.ConnContext != nil {
		h.Context = h.host.ConnContext(base, h.shown())
		if h.Context == nil {
			panic("http1: ConnContext returned nil")
		}
	}
	h.host.mu.Lock()
	h.host.conns[h] = struct{}{}
	h.host.mu.Unlock()
	h.report(http.StateNew)
}

// watch is begin for a connection that a reactor has accepted by itself.
func (s *Server) watch(base context.Context, c *endpoint.Conn, borrowed bool) *conn {
	h := &conn{host: s, borrowed: borrowed}
	h.conn.Store(c)
	h.begin(base)
	if h.borrowed {
		h.host.mu.Lock()
		err := h.host.hold()
		h.holds = err == nil
		h.host.mu.Unlock()
		if err != nil {
			_ = c.Close() // The server has stopped, and the listener is not its own.
		}
	}
	h.endWith(c)
	return h
}

// endWith does not use OnClose, which would take the cause away from the log.
func (h *conn) endWith(c *endpoint.Conn) { context.AfterFunc(c.Context(), h.connEnded) }

// open is the connection's Open. shookHands says that any TLS on it is the server's own.
func (h *conn) open(srv *versions.Server, c *endpoint.Conn, shookHands bool) (endpoint.Handler, error) {
	h.began = time.Now()
	if h.conn.Swap(c) == nil {
		h.endWith(c)
	}
	if h.closed.Load() || h.host.ended.Err() != nil {
		return nil, c.Close()
	}
	state, _ := c.TLSState()
	if take := h.host.takerOf(state.NegotiatedProtocol); take != nil {
		return nil, h.handOverTLS(c, take)
	}
	return srv.Open(c, h, shookHands)
}

// Opened also tells a session of a stop that came before it.
func (h *conn) Opened(s exchange.Session) {
	h.session.Store(&s)
	if h.Stopping() {
		h.drain()
	}
}

// drain does the reactor's part in a shutdown, if that reactor is the caller's and goes on.
func (h *conn) drain() {
	if h.borrowed {
		h.tell(func(session exchange.Session) error { return session.OnDrain(h.conn.Load()) })
	}
}

func (h *conn) KeepsAlive() bool { return !h.host.noKeepAlives.Load() }
func (h *conn) Stopping() bool   { return h.host.announced.Load() }

// tell runs f as a callback of the connection, if that has opened and is not closing.
func (h *conn) tell(f func(exchange.Session) error) {
	if h.session.Load() != nil {
		_ = h.conn.Load().Do(func() error { return f(*h.session.Load()) })
	}
}

// isShared reports whether the connection's requests begin and end apart from it.
func (h *conn) isShared() bool {
	session := h.session.Load()
	return session != nil && (*session).Dialect().SharesConn
}

func (h *conn) SetState(state http.ConnState) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if state == http.StateIdle && h.conn.Load().Context().Err() != nil {
		state = http.StateClosed
	}
	if was := h.current(); state != was && was != http.StateClosed && was != http.StateHijacked {
		h.report(state)
	}
}

// connEnded follows the connection's end, also if it never opened, or was upgraded. As in net/http, an HTTP/1
// connection whose handler is running reports its end when that returns.
func (h *conn) connEnded() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ended || h.lent {
		return
	}
	h.ended = true
	if was := h.current(); was == http.StateNew || was == http.StateIdle || was == http.StateActive && h.isShared() {
		h.report(http.StateClosed)
	}
	if h.Accepted != nil {
		h.host.dropUser()
	}
}

func (h *conn) report(state http.ConnState) {
	h.state.Store(int32(state))
	if h.host.connState != nil {
		h.host.connState(h.shown(), state)
	}
	if state == http.StateClosed || state == http.StateHijacked {
		h.host.mu.Lock()
		defer h.host.mu.Unlock()
		delete(h.host.conns, h)
		if h.holds {
			h.host.unhold()
		}
	}
}

func (h *conn) current() http.ConnState { return http.ConnState(h.state.Load()) }

// isBusy reports whether any connection is new or active. A count would be written by every request, on every core.
func (s *Server) isBusy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for h := range s.conns {
		if state := h.current(); state == http.StateNew || state == http.StateActive {
			return true
		}
	}
	return false
}

// RequestBegan returns the time that an HTTP/1 request's timeouts count from: its first byte, or for a connection's
// first request the opening of that.
func (h *conn) RequestBegan() time.Time {
	if h.began.IsZero() {
		h.began = time.Now()
	}
	return h.began
}

// Serve applies ReadTimeout, which counts from a request's beginning, and WriteTimeout, from its header's end.
func (h *conn) Serve(x *exchange.Exchange) {
	var began time.Time
	if !x.Dialect.SharesConn {
		began, h.began = h.began, time.Time{}
	}
	if d := h.host.ReadTimeout; d > 0 && !x.Body.Inline {
		x.Wire.SetReadDeadline(cmp.Or(began, time.Now()).Add(d))
	}
	if d := h.host.WriteTimeout; d > 0 {
		x.Wire.SetWriteDeadline(time.Now().Add(d))
	}
	std.Serve(h.host.Server, &h.Conn, x)
}
