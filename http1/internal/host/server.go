// Package host stands in for an http.Server: it serves that one's listeners on a reactor, honours its fields, calls its
// hooks, and stops when it does. The Server of package http1 documents the behaviour.
package host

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
	"github.com/wharf/wharf/http1/internal/versions"
	"github.com/wharf/wharf/reactor"
)

// A Server serves for the http.Server in it.
type Server struct {
	*http.Server
	config *reactor.Config // read when serving begins

	noKeepAlives *atomic.Bool
	announced    atomic.Bool     // a stop has begun. It is set before the functions of RegisterOnShutdown run.
	stopping     chan struct{}   // closed by Shutdown or Close
	ended        context.Context // by Close, or by a shutdown that has finished
	end          context.CancelFunc

	// Fixed when serving first begins. These are the fields as the program set them, before an anchor changed them.
	connState func(net.Conn, http.ConnState)
	nextProto map[string]nextProtoFunc

	mu        sync.Mutex
	prepared  bool               // the fields above are set
	anchor    *anchor            // nil while it has no holders
	holders   int                // the reactors below, and the connections on any other
	reactor   *reactor.Reactor   // nil while nothing is served
	users     int                // of that: the calls that are serving, and the connections that Serve has accepted
	finishing []*reactor.Reactor // earlier ones, which may still be sending their last output
	listeners []func()           // each closes one
	conns     map[*conn]struct{} // from their first state to their last
}

// New wraps srv, which must not be serving.
func New(srv *http.Server, config *reactor.Config) *Server {
	s := &Server{Server: srv, config: config, noKeepAlives: keepAliveSwitch(srv)}
	s.stopping = make(chan struct{})
	s.conns = make(map[*conn]struct{})
	s.ended, s.end = context.WithCancel(context.Background())
	return s
}

// Listen serves on addr, with TLS unless secure is nil.
func (s *Server) Listen(addr string, secure *tls.Config) error {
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
		return s.Serve(l, secure)
	}
	// Nobody else has this listener or its connections, so the reactor can take the socket itself.
	closeListener := sync.OnceFunc(func() { _ = l.Close() })
	defer closeListener()
	r, srv, err := s.start(l, secure, closeListener)
	if err != nil {
		return err
	}
	defer s.dropUser()
	base := s.baseContext(l)
	_, err = r.Adopt(l, s.protocolFor(srv, func(*endpoint.Conn) context.Context { return base }, false))
	if err != nil {
		return s.unlessStopped(err)
	}
	<-s.stopping
	// Whoever has stopped the Server does this too, but the port must be free when this returns.
	if s.ended.Err() == nil {
		_ = r.Drain(endedContext())
	} else {
		_ = r.Close()
	}
	return http.ErrServerClosed
}

// Serve calls the listener's own Accept, which is how it learns that the caller has closed that.
func (s *Server) Serve(l net.Listener, secure *tls.Config) error {
	closeListener := sync.OnceFunc(func() { _ = l.Close() })
	defer closeListener()
	r, srv, err := s.start(l, secure, closeListener)
	if err != nil {
		return err
	}
	defer s.dropUser()
	base, p := s.baseContext(l), s.protocol(srv)
	p.TLS, p.NextProtos = p.TLSConfig(), nil // once for all connections
	for retry := time.Duration(0); ; {
		accepted, err := l.Accept()
		if err == nil {
			retry = 0
			s.accept(base, accepted, r, srv, p)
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
func (s *Server) accept(base context.Context, accepted net.Conn, r *reactor.Reactor, srv *versions.Server, p endpoint.Protocol) {
	if s.showsRealConns() && p.TLS != nil {
		accepted, p.TLS = tls.Server(accepted, p.TLS), nil
	}
	s.mu.Lock()
	s.users++
	s.mu.Unlock()
	opening, cancel := context.WithCancel(context.Background())
	h := &conn{host: s, cancelOpen: cancel}
	h.Accepted = accepted
	h.begin(base)
	p.HandshakeContext = func(*endpoint.Conn) context.Context { return h.Context }
	p.Open = func(c *endpoint.Conn) (endpoint.Handler, error) { return h.open(srv, c, true) }
	go func() {
		defer cancel()
		if h.handOverAccepted(opening) {
			return
		}
		if _, err := r.AdoptConn(opening, accepted, p); err != nil {
			if !errors.Is(err, context.Canceled) && !errors.Is(err, net.ErrClosed) {
				s.logf("http: TLS handshake error from %s: %v", accepted.RemoteAddr(), err)
			}
			h.connEnded()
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
func (s *Server) start(l net.Listener, secure *tls.Config, closeListener func()) (*reactor.Reactor, *versions.Server, error) {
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
	cfg := *s.config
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
	s.reactor, s.listeners = nil, nil
	s.finishing = append(s.finishing, r)
	go func() {
		_ = r.Shutdown(context.Background()) // It fails only when its context ends.
		s.mu.Lock()
		defer s.mu.Unlock()
		s.finishing = slices.DeleteFunc(s.finishing, func(other *reactor.Reactor) bool { return other == r })
		s.unhold()
	}()
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
