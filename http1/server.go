package http1

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

// A Server runs an [http.Server] on a reactor of its own. It has the same fields and methods, so a service moves over
// by wrapping the line that makes its server:
//
//	srv := http1.NewServer(&http.Server{Addr: ":8080", Handler: mux})
//
// Every field is honoured, or else the methods that serve return an error that names it. Call the methods of the
// Server, not those of the http.Server inside it, which has no connections to wait for.
//
// To watch a socket with epoll, the reactor takes it away from its net.Conn. Where other code may keep and use that,
// connections are served by goroutines instead. That is so if ConnContext is set, which is given the real connection,
// or if the first listener is not a [syscall.Conn], as a wrapper seldom is. ConnState alone is given a stand-in.
type Server struct {
	*http.Server

	noKeepAlives atomic.Bool
	busy         atomic.Int64  // connections that are new or active
	stopping     chan struct{} // closed by Shutdown or Close

	mu        sync.Mutex
	reactor   *reactor.Reactor   // nil while nothing is served
	users     int                // of that: the calls that are serving, and the connections that Serve has accepted
	finishing []*reactor.Reactor // earlier ones, which may still be sending their last output
	listeners []func()           // each closes one, and returns when its port is free
	sessions  map[*session]struct{}
}

// NewServer wraps srv, which must not be serving.
func NewServer(srv *http.Server) *Server {
	s := &Server{Server: srv, stopping: make(chan struct{}), sessions: make(map[*session]struct{})}
	// Whoever shuts srv down directly means this one, but cannot wait for it.
	srv.RegisterOnShutdown(func() {
		if reactors, first := s.stop(); first {
			_ = drainAll(reactors)
		}
	})
	return s
}

// ListenAndServe serves on Addr, and returns [http.ErrServerClosed] as soon as Shutdown or Close is called.
func (s *Server) ListenAndServe() error { return s.listen(cmp.Or(s.Addr, ":http"), nil) }

// ListenAndServeTLS is ListenAndServe with TLS. The files are needed only if TLSConfig has no certificate.
func (s *Server) ListenAndServeTLS(certFile, keyFile string) error {
	secure, err := s.tlsConfig(certFile, keyFile)
	if err != nil {
		return err
	}
	return s.listen(cmp.Or(s.Addr, ":https"), secure)
}

func (s *Server) listen(addr string, secure *tls.Config) error {
	if isClosed(s.stopping) {
		return http.ErrServerClosed
	}
	l, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	if s.ConnContext != nil {
		return s.serve(l, secure)
	}
	// Nobody else has this listener or its connections, so the reactor can take the socket itself.
	var connector *reactor.Connector
	var adopting sync.Mutex
	stopAccepting := func() {
		adopting.Lock()
		defer adopting.Unlock()
		if connector != nil {
			connector.StopAccepting()
		}
		_ = l.Close()
	}
	defer stopAccepting()
	r, srv, err := s.start(l, secure, stopAccepting)
	if err != nil {
		return err
	}
	defer s.dropUser()
	base := s.baseContext(l)
	adopting.Lock()
	connector, err = r.Adopt(l, srv.hosted(func(*endpoint.Conn) context.Context { return base }))
	adopting.Unlock()
	if err == nil {
		<-s.stopping
	}
	return s.unlessStopped(err)
}

// Serve is ListenAndServe on a listener, which it closes. If the listener fails or is closed, Serve returns that error,
// and the connections go on.
func (s *Server) Serve(l net.Listener) error { return s.serve(l, nil) }

// ServeTLS is Serve with TLS, as in ListenAndServeTLS.
func (s *Server) ServeTLS(l net.Listener, certFile, keyFile string) error {
	secure, err := s.tlsConfig(certFile, keyFile)
	if err != nil {
		return err
	}
	return s.serve(l, secure)
}

// serve calls the listener's own Accept, which is how it learns that the caller has closed that.
func (s *Server) serve(l net.Listener, secure *tls.Config) error {
	closeListener := sync.OnceFunc(func() { _ = l.Close() })
	defer closeListener()
	r, srv, err := s.start(l, secure, closeListener)
	if err != nil {
		return err
	}
	defer s.dropUser()
	base, p := s.baseContext(l), srv.protocol()
	p.TLS, p.NextProtos = p.TLSConfig(), nil // once for all connections
	for retry := time.Duration(0); ; {
		conn, err := l.Accept()
		if err == nil {
			retry = 0
			s.accept(base, conn, r, srv, p)
			continue
		}
		if passing, ok := errors.AsType[net.Error](err); !ok || !passing.Temporary() || isClosed(s.stopping) { //nolint:staticcheck // Accept has no other way to say it
			return s.unlessStopped(err)
		}
		retry = min(max(2*retry, 5*time.Millisecond), time.Second)
		s.logf("http: Accept error: %v; retrying in %v", err, retry)
		time.Sleep(retry)
	}
}

// accept hands a connection to the reactor on a goroutine, since a wrapped one may block even to give its address.
func (s *Server) accept(base context.Context, conn net.Conn, r *reactor.Reactor, srv *server, p endpoint.Protocol) {
	if s.ConnContext != nil && p.TLS != nil {
		conn, p.TLS = tls.Server(conn, p.TLS), nil
	}
	s.mu.Lock()
	s.users++
	s.mu.Unlock()
	opening, cancel := context.WithCancel(context.Background())
	hooks := &connHooks{host: s, accepted: conn, cancelOpen: cancel}
	hooks.begin(base)
	p.Open = func(c *endpoint.Conn) (endpoint.Handler, error) { return srv.openWith(c, hooks) }
	go func() {
		defer cancel()
		if _, err := r.AdoptConn(opening, conn, p); err != nil {
			if !errors.Is(err, context.Canceled) && !errors.Is(err, net.ErrClosed) {
				s.logf("http: TLS handshake error from %s: %v", conn.RemoteAddr(), err)
			}
			hooks.connEnded()
		}
	}()
}

func (s *Server) unlessStopped(err error) error {
	if isClosed(s.stopping) {
		return http.ErrServerClosed
	}
	return err
}

// start returns the reactor, and what its connections share. If it succeeds, dropUser must follow.
func (s *Server) start(l net.Listener, secure *tls.Config, closeListener func()) (*reactor.Reactor, *server, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if isClosed(s.stopping) {
		return nil, nil, http.ErrServerClosed
	}
	srv, err := s.configure(secure)
	if err == nil && s.reactor == nil {
		_, isSocket := l.(syscall.Conn)
		s.reactor, err = reactor.New(reactor.Config{Logger: errorLogger(s.ErrorLog), Portable: s.ConnContext != nil || !isSocket})
	}
	if err != nil {
		return nil, nil, err
	}
	s.users++
	s.listeners = append(s.listeners, closeListener)
	return s.reactor, srv, nil
}

// dropUser ends the reactor with its last user, since a program may close its listener and never call Shutdown.
func (s *Server) dropUser() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users--; s.users > 0 || isClosed(s.stopping) {
		return
	}
	r := s.reactor
	s.reactor, s.listeners, s.finishing = nil, nil, append(s.finishing, r)
	go func() {
		_ = r.Shutdown(context.Background()) // It fails only when its context ends.
		s.mu.Lock()
		defer s.mu.Unlock()
		s.finishing = slices.DeleteFunc(s.finishing, func(other *reactor.Reactor) bool { return other == r })
	}()
}

// stop ends serving, and reports whether this call was the first to.
func (s *Server) stop() (reactors []*reactor.Reactor, first bool) {
	s.mu.Lock()
	if first = !isClosed(s.stopping); first {
		close(s.stopping)
	}
	if reactors = slices.Clone(s.finishing); s.reactor != nil {
		reactors = append(reactors, s.reactor)
	}
	listeners := s.listeners
	s.mu.Unlock()
	for _, closeListener := range listeners {
		closeListener()
	}
	return reactors, first
}

func drainAll(reactors []*reactor.Reactor) (err error) {
	for _, r := range slices.Backward(reactors) {
		err = errors.Join(err, r.Shutdown(context.Background()))
	}
	return err
}

// Shutdown starts the functions given to RegisterOnShutdown, and drains the connections as [reactor.Reactor.Shutdown]
// does. If ctx ends first it returns ctx's error, and as in net/http the requests go on until they end or Close is called.
// If there are none, it returns nil. Called from a handler, it begins the shutdown, and returns an error instead of
// waiting for itself.
func (s *Server) Shutdown(ctx context.Context) error {
	reactors, _ := s.stop()
	drained := make(chan error, 1)
	go func() { drained <- drainAll(reactors) }()
	_ = s.Server.Shutdown(ctx) // It has nothing to wait for.
	if slices.ContainsFunc(reactors, (*reactor.Reactor).InCallback) {
		return errShutdownInHandler
	}
	select {
	case err := <-drained:
		return err
	case <-ctx.Done():
	}
	// Programs often pass the context whose end has told them to stop, and net/http then fails only if it has to wait.
	if s.busy.Load() > 0 || slices.ContainsFunc(reactors, holdsOutput) {
		return ctx.Err()
	}
	return nil
}

// holdsOutput reports whether a response would be cut if the program ended now.
func holdsOutput(r *reactor.Reactor) bool {
	return slices.ContainsFunc(r.Conns(), func(c endpoint.ConnInfo) bool { return c.Pending > 0 })
}

// Close closes the listeners and the idle connections, and aborts the others.
func (s *Server) Close() error {
	reactors, _ := s.stop()
	if len(reactors) > 0 {
		s.closeIdle()
	}
	for _, r := range reactors {
		_ = r.Close() // It always returns nil.
	}
	return nil
}

// closeIdle takes the idle connections away from the reactor, and closes them. An abort would reset them, and so
// destroy what the kernel has yet to deliver of a finished response.
func (s *Server) closeIdle() {
	s.mu.Lock()
	sessions := slices.Collect(maps.Keys(s.sessions))
	s.mu.Unlock()
	sessions = slices.DeleteFunc(sessions, func(session *session) bool {
		return !session.hooks.idle.Load() || session.conn.Pending() > 0 || session.conn.Do(session.closeSocket) != nil
	})
	// The wait has a limit, because a request may have come first.
	patience, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	for _, session := range sessions {
		select {
		case <-session.conn.Context().Done():
		case <-patience.Done():
		}
	}
}

// SetKeepAlivesEnabled with false closes the idle connections, and makes each response its connection's last.
func (s *Server) SetKeepAlivesEnabled(on bool) {
	if s.noKeepAlives.Store(!on); on {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for session := range s.sessions {
		_ = session.conn.Do(session.endKeepAlive) // If it is closing, there is nothing to do.
	}
}
