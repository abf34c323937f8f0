package http1

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"path"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// connHooks is what a [Server] keeps for a connection. It is also the stand-in for that as a net.Conn: it has the
// addresses and the socket's options, closes, and sets the deadlines of the current HTTP/1 request.
type connHooks struct {
	// Fixed before the connection opens.
	host       *Server
	ctx        context.Context
	accepted   net.Conn // what Serve accepted, which the reactor may since have replaced; nil if that accepted
	cancelOpen func()   // likewise

	conn        atomic.Pointer[endpoint.Conn] // nil until it has opened
	closed      atomic.Bool                   // by Close
	multiplexed atomic.Bool                   // it speaks HTTP/2
	idle        atomic.Bool                   // state is StateIdle. ConnState may call a method that asks, under mu.
	writer      atomic.Pointer[stdWriter]     // of the current HTTP/1 request
	began       time.Time                     // for the callbacks only: see requestBegan

	mu      sync.Mutex // held while ConnState runs, to keep the states in order
	state   http.ConnState
	ended   bool // connEnded has run
	session *session
}

// shown returns the net.Conn that the hooks are given.
func (h *connHooks) shown() net.Conn {
	if h.accepted != nil && h.host.ConnContext != nil {
		return h.accepted
	}
	return h
}

func (h *connHooks) begin(base context.Context) {
	if h.ctx = base; h.host.ConnContext != nil {
		if h.ctx = h.host.ConnContext(base, h.shown()); h.ctx == nil {
			panic("http1: ConnContext returned nil")
		}
	}
	h.host.busy.Add(1)
	h.report(http.StateNew)
}

func (h *connHooks) opened(s *session) {
	h.began = time.Now()
	if h.conn.Store(s.conn); h.closed.Load() {
		_ = s.conn.Close()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.ended {
		h.session = s
		h.host.mu.Lock()
		h.host.sessions[s] = struct{}{}
		h.host.mu.Unlock()
		context.AfterFunc(s.conn.Context(), h.connEnded) // OnClose would take the cause away from the log.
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
	if state != h.state && h.state != http.StateClosed && h.state != http.StateHijacked {
		h.report(state)
	}
}

// connEnded follows the connection's end, also if it never opened, or was upgraded. As in net/http, an HTTP/1
// connection whose handler is running reports its end when that returns.
func (h *connHooks) connEnded() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ended {
		return
	}
	h.ended = true
	if h.state == http.StateNew || h.state == http.StateIdle || h.state == http.StateActive && h.multiplexed.Load() {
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
	if was, is := isBusy(h.state), isBusy(state); is && !was {
		h.host.busy.Add(1)
	} else if was && !is {
		h.host.busy.Add(-1)
	}
	h.state = state
	h.idle.Store(state == http.StateIdle)
	if h.host.ConnState != nil {
		h.host.ConnState(h.shown(), state)
	}
}

func isBusy(state http.ConnState) bool { return state == http.StateNew || state == http.StateActive }

// requestBegan returns the time that an HTTP/1 request's timeouts count from: its first byte, or for a connection's
// first request the opening of that.
func (h *connHooks) requestBegan() time.Time {
	if h.began.IsZero() {
		h.began = time.Now()
	}
	return h.began
}

// setDeadlines applies ReadTimeout, which counts from a request's beginning, and WriteTimeout, from its header's end.
func (h *connHooks) setDeadlines(x *exchange) {
	var began time.Time
	if x.stream == nil {
		began, h.began = h.began, time.Time{}
	}
	if d := h.host.ReadTimeout; d > 0 && !x.req.body.inline {
		if began.IsZero() {
			began = time.Now()
		}
		x.setReadDeadline(began.Add(d))
	}
	if d := h.host.WriteTimeout; d > 0 {
		x.setWriteDeadline(time.Now().Add(d))
	}
}

// endKeepAlive closes the connection once it is idle. In HTTP/1, a request that is on its way sees to that.
func (s *session) endKeepAlive() error {
	if s.h2 != nil {
		s.h2.Drain()
	} else if s.used && !s.released && s.conn.Available() == 0 {
		_ = s.conn.Close()
	}
	return nil
}

// closeSocket closes as net/http does, which leaves the rest of the output to the kernel.
func (s *session) closeSocket() error {
	if conn, _, err := s.conn.DetachBuffered(); err == nil { // Otherwise the reactor still has it, and aborts it.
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

// logMisuse reports a call on a ResponseWriter that has no effect, in net/http's words. Without a Server it is silent.
func (s *Server) logMisuse(what string) {
	if s == nil {
		return
	}
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers[:])])
	frame, more := frames.Next()
	for ours := strings.TrimSuffix(frame.Function, "(*Server).logMisuse"); more &&
		(strings.HasPrefix(frame.Function, ours) || strings.HasPrefix(frame.Function, "net/http.")); {
		frame, more = frames.Next()
	}
	s.logf("http: %s from %s (%s:%d)", what, frame.Function, path.Base(frame.File), frame.Line)
}

func (s *Server) logf(format string, args ...any) {
	cmp.Or(s.ErrorLog, log.Default()).Printf(format, args...)
}

// errorLogger sends a reactor's warnings and errors to an ErrorLog, which adds the time by itself.
func errorLogger(to *log.Logger) *slog.Logger {
	if to == nil {
		return nil
	}
	return slog.New(slog.NewTextHandler(logWriter{to}, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	}))
}

type logWriter struct{ to *log.Logger }

func (w logWriter) Write(line []byte) (int, error) { return len(line), w.to.Output(1, string(line)) }
