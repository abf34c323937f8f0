package http1

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

// connHooks is what a [Server] keeps for a connection. It is also the stand-in for that as a net.Conn: it has the
// addresses and the socket's options, closes, and sets the deadlines of the current HTTP/1 request.
type connHooks struct {
	// Fixed before the connection opens.
	host       *Server
	ctx        context.Context
	accepted   net.Conn // what Serve accepted, which the reactor may since have replaced; nil if that accepted
	cancelOpen func()   // likewise
	borrowed   bool     // it is on a reactor of the caller's, and holds the anchor until its last state

	conn        atomic.Pointer[endpoint.Conn] // nil until it has opened
	closed      atomic.Bool                   // by Close
	multiplexed atomic.Bool                   // it speaks HTTP/2
	state       atomic.Int32                  // changes under mu. ConnState may call a method that reads it.
	writer      atomic.Pointer[stdWriter]     // of the current HTTP/1 request
	began       time.Time                     // for the callbacks only: see requestBegan

	mu      sync.Mutex // held while ConnState runs, to keep the states in order
	ended   bool       // connEnded has run
	lent    bool       // a function of TLSNextProto is serving it, so the end of the endpoint.Conn is not its end
	session *session
}

// shown returns the net.Conn that the hooks are given.
func (h *connHooks) shown() net.Conn {
	if h.accepted != nil && h.host.showsRealConns() {
		return h.accepted
	}
	return h
}

func (h *connHooks) begin(base context.Context) {
	h.ctx = base
	if h.host.ConnContext != nil {
		if h.ctx = h.host.ConnContext(base, h.shown()); h.ctx == nil {
			panic("http1: ConnContext returned nil")
		}
	}
	h.host.mu.Lock()
	h.host.live[h] = struct{}{}
	h.host.mu.Unlock()
	h.report(http.StateNew)
}

// watch is begin for a connection that a reactor has accepted by itself.
func (h *connHooks) watch(base context.Context, c *endpoint.Conn) {
	h.conn.Store(c)
	h.begin(base)
	if h.borrowed {
		h.host.mu.Lock()
		h.borrowed = h.host.hold() == nil
		h.host.mu.Unlock()
		if !h.borrowed {
			_ = c.Close() // The server has stopped, and the listener is not its own.
		}
	}
	h.endWith(c)
}

// endWith does not use OnClose, which would take the cause away from the log.
func (h *connHooks) endWith(c *endpoint.Conn) { context.AfterFunc(c.Context(), h.connEnded) }

func (h *connHooks) opened(s *session) {
	h.began = time.Now()
	if h.conn.Swap(s.conn) == nil {
		defer h.endWith(s.conn)
	}
	if h.closed.Load() || h.host.ended.Err() != nil {
		_ = s.conn.Close()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.ended {
		h.session = s
		h.host.mu.Lock()
		h.host.sessions[s] = struct{}{}
		h.host.mu.Unlock()
	}
}

// tlsState is for a listener whose connections bring TLS of another kind than crypto/tls.
func (h *connHooks) tlsState() (tls.ConnectionState, bool) {
	if secure, ok := h.accepted.(interface{ ConnectionState() tls.ConnectionState }); ok {
		return secure.ConnectionState(), true
	}
	return tls.ConnectionState{}, false
}

func (h *connHooks) setState(state http.ConnState) {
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
func (h *connHooks) connEnded() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ended || h.lent {
		return
	}
	h.ended = true
	if was := h.current(); was == http.StateNew || was == http.StateIdle || was == http.StateActive && h.multiplexed.Load() {
		h.report(http.StateClosed)
	}
	h.host.mu.Lock()
	delete(h.host.sessions, h.session)
	h.host.mu.Unlock()
	if h.accepted != nil {
		h.host.dropUser()
	}
}

func (h *connHooks) report(state http.ConnState) {
	h.state.Store(int32(state))
	if h.host.connState != nil {
		h.host.connState(h.shown(), state)
	}
	if state == http.StateClosed || state == http.StateHijacked {
		h.host.mu.Lock()
		defer h.host.mu.Unlock()
		delete(h.host.live, h)
		if h.borrowed {
			h.host.unhold()
		}
	}
}

func (h *connHooks) current() http.ConnState { return http.ConnState(h.state.Load()) }

// isBusy reports whether any connection is new or active. A count would be written by every request, on every core.
func (s *Server) isBusy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for h := range s.live {
		if state := h.current(); state == http.StateNew || state == http.StateActive {
			return true
		}
	}
	return false
}

// requestBegan returns the time that an HTTP/1 request's timeouts count from: its first byte, or for a connection's
// first request the opening of that.
func (h *connHooks) requestBegan() time.Time {
	if h.began.IsZero() {
		h.began = time.Now()
	}
	return h.began
}

// setDeadlines applies ReadTimeout, which counts from a request's beginning, and WriteTimeout, from its header's end.
// A zero began means now.
func (h *connHooks) setDeadlines(x *exchange, began time.Time) {
	if d := h.host.ReadTimeout; d > 0 && !x.req.body.inline {
		if began.IsZero() {
			began = time.Now()
		}
		x.wire.SetReadDeadline(began.Add(d))
	}
	if d := h.host.WriteTimeout; d > 0 {
		x.wire.setWriteDeadline(time.Now().Add(d))
	}
}

// endKeepAlive closes the connection once it is idle. In HTTP/1, a request that is on its way sees to that.
func (s *session) endKeepAlive() error {
	if s.h2 != nil {
		s.h2.Drain()
	} else if s.used && !s.released && kit.Available(s.conn) == 0 {
		_ = s.conn.Close()
	}
	return nil
}

// closeSocket closes as net/http does, which leaves the rest of the output to the kernel.
func (s *session) closeSocket() error {
	if conn, _, err := kit.DetachBuffered(s.conn); err == nil { // Otherwise the reactor still has it, and aborts it.
		_ = conn.Close()
	}
	return nil
}

var errHooksConn = fmt.Errorf("http1: the stand-in for a connection neither reads nor writes: %w", errors.ErrUnsupported)

func (h *connHooks) Read([]byte) (int, error)  { return 0, errHooksConn }
func (h *connHooks) Write([]byte) (int, error) { return 0, errHooksConn }

func (h *connHooks) Close() error {
	h.closed.Store(true)
	if c := h.conn.Load(); c != nil {
		return c.Close()
	}
	h.cancelOpen()
	return nil
}

func (h *connHooks) LocalAddr() net.Addr {
	if h.accepted != nil {
		return h.accepted.LocalAddr()
	}
	return h.conn.Load().LocalAddr()
}

func (h *connHooks) RemoteAddr() net.Addr {
	if h.accepted != nil {
		return h.accepted.RemoteAddr()
	}
	return h.conn.Load().RemoteAddr()
}

func (h *connHooks) SyscallConn() (syscall.RawConn, error) {
	if c := h.conn.Load(); c != nil {
		return c.SyscallConn()
	}
	if socket, ok := h.accepted.(syscall.Conn); ok {
		return socket.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}

func (h *connHooks) ConnectionState() (state tls.ConnectionState) {
	if c := h.conn.Load(); c != nil {
		state, _ = c.TLSState()
	}
	return state
}

func (h *connHooks) SetDeadline(t time.Time) error {
	return errors.Join(h.SetReadDeadline(t), h.SetWriteDeadline(t))
}

func (h *connHooks) SetReadDeadline(t time.Time) error {
	return h.setDeadline((*stdWriter).SetReadDeadline, t)
}

func (h *connHooks) SetWriteDeadline(t time.Time) error {
	return h.setDeadline((*stdWriter).SetWriteDeadline, t)
}

func (h *connHooks) setDeadline(set func(*stdWriter, time.Time) error, t time.Time) error {
	if w := h.writer.Load(); w != nil {
		return set(w, t)
	}
	return fmt.Errorf("http1: a deadline needs a running HTTP/1 request: %w", errors.ErrUnsupported)
}

// addressOnly is what BaseContext gets where there is no listener to give.
type addressOnly struct{ addr net.Addr }

func (l addressOnly) Accept() (net.Conn, error) { return nil, errors.ErrUnsupported }
func (l addressOnly) Close() error              { return errors.ErrUnsupported }
func (l addressOnly) Addr() net.Addr            { return l.addr }
