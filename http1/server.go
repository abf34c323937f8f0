package http1

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/fault"
	"github.com/wharf/wharf/reactor"
)

// A Server runs an [http.Server] on a reactor of its own. It has the same fields and methods, so a service moves over
// by wrapping the line that makes its server:
//
//	srv := http1.NewServer(&http.Server{Addr: ":8080", Handler: mux})
//
// Every field is honoured. Code that holds the http.Server itself may call its Shutdown and Close.
//
// To watch a socket with epoll, the reactor takes it away from its net.Conn. Where other code may keep and use that,
// connections are served by goroutines instead. That is so if ConnContext is set, which is given the real connection,
// or if the first listener is not a [syscall.Conn], as a wrapper seldom is. ConnState alone is given a stand-in.
type Server struct {
	*http.Server

	// Reactor configures the reactor that the Server runs, for example its MaxBuffered. Set it before serving.
	// Without a Logger, the log goes to ErrorLog. [Server.Protocol] does not use it.
	Reactor reactor.Config

	noKeepAlives atomic.Bool
	announced    atomic.Bool     // a stop has begun. It is set before the functions of RegisterOnShutdown run.
	stopping     chan struct{}   // closed by Shutdown or Close
	ended        context.Context // by Close, or by a shutdown that has finished
	end          context.CancelFunc

	// Fixed when serving first begins. These are the fields as the program set them, before an anchor changed them.
	connState func(net.Conn, http.ConnState)
	nextProto map[string]nextProtoFunc

	mu        fault.SharedMutex
	prepared  bool               // the fields above are set
	anchor    *anchor            // nil while it has no holders
	holders   int                // the reactors below, and the connections on any other
	reactor   *reactor.Reactor   // nil while nothing is served
	users     int                // of that: the calls that are serving, and the connections that Serve has accepted
	finishing []*reactor.Reactor // earlier ones, which may still be sending their last output
	listeners []func()           // each closes one, and returns when its port is free
	sessions  map[*session]struct{}
	live      map[*connHooks]struct{} // from their first state to their last
}

// NewServer wraps srv, which must not be serving.
func NewServer(srv *http.Server) *Server {
	s := &Server{Server: srv, stopping: make(chan struct{}), sessions: make(map[*session]struct{}), live: make(map[*connHooks]struct{})}
	s.ended, s.end = context.WithCancel(context.Background())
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
	s.mu.Lock()
	s.prepare()
	s.mu.Unlock()
	if s.showsRealConns() {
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
	connector, err = r.Adopt(l, srv.hosted(func(*endpoint.Conn) context.Context { return base }, false))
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
	if s.showsRealConns() && p.TLS != nil {
		conn, p.TLS = tls.Server(conn, p.TLS), nil
	}
	s.mu.Lock()
	s.users++
	s.mu.Unlock()
	opening, cancel := context.WithCancel(context.Background())
	hooks := &connHooks{host: s, accepted: conn, cancelOpen: cancel}
	hooks.begin(base)
	p.HandshakeContext = func(*endpoint.Conn) context.Context { return hooks.ctx }
	p.Open = func(c *endpoint.Conn) (endpoint.Handler, error) { return srv.openWith(c, hooks) }
	go func() {
		defer cancel()
		if srv.handOverAccepted(opening, hooks) {
			return
		}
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
	srv := s.configure(secure)
	if s.reactor == nil {
		if err := s.startReactor(l); err != nil {
			return nil, nil, err
		}
	}
	s.users++
	s.listeners = append(s.listeners, closeListener)
	return s.reactor, srv, nil
}

// startReactor needs mu.
func (s *Server) startReactor(l net.Listener) (err error) {
	if err := s.hold(); err != nil {
		return err
	}
	_, isSocket := l.(syscall.Conn)
	cfg := s.Reactor
	cfg.Logger = cmp.Or(cfg.Logger, errorLogger(s.ErrorLog))
	cfg.Portable = cfg.Portable || s.showsRealConns() || !isSocket
	s.reactor, err = reactor.New(cfg)
	if err != nil {
		s.unhold()
	}
	return err
}

// dropUser ends the reactor with its last user, since a program may close its listener and never call Shutdown.
func (s *Server) dropUser() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users--
	if s.users > 0 || isClosed(s.stopping) {
		return
	}
	r := s.reactor
	s.reactor, s.listeners, s.finishing = nil, nil, append(s.finishing, r)
	go func() {
		_ = r.Shutdown(context.Background()) // It fails only when its context ends.
		s.mu.Lock()
		defer s.mu.Unlock()
		s.finishing = slices.DeleteFunc(s.finishing, func(other *reactor.Reactor) bool { return other == r })
		s.unhold()
	}()
}
