package http1

import (
	"cmp"
	"context"
	"net"
	"net/http"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1/internal/host"
	"github.com/wharf/wharf/reactor"
)

// A Server runs an [http.Server] on a reactor of its own. It has the same fields and methods, so a service moves over
// by wrapping the line that makes its server:
//
//	srv := http1.NewServer(&http.Server{Addr: ":8080", Handler: mux})
//
// Every field is honoured. Code that holds the http.Server itself may call its Shutdown, Close and SetKeepAlivesEnabled.
//
// To watch a socket with epoll, the reactor takes it away from its net.Conn. ConnState is then given a stand-in, which has
// the addresses, Close, SyscallConn and ConnectionState, but cannot read or write. Where other code may keep and use the
// real connection, a goroutine serves each one instead. That is so if ConnContext is set, if ConnState is set together
// with TLSNextProto, or if the first listener is a wrapper that has no SyscallConn method.
type Server struct {
	*http.Server

	// Reactor configures the reactor that the Server runs, for example its MaxBuffered. Set it before serving.
	// Without a Logger, the log goes to ErrorLog. [Server.Protocol] does not use it.
	Reactor reactor.Config

	host *host.Server
}

// NewServer wraps srv, which must not be serving.
func NewServer(srv *http.Server) *Server {
	s := &Server{Server: srv}
	s.host = host.New(srv, &s.Reactor)
	return s
}

// ListenAndServe serves on Addr, and returns [http.ErrServerClosed] as soon as Shutdown or Close is called.
func (s *Server) ListenAndServe() error { return s.host.Listen(cmp.Or(s.Addr, ":http"), nil) }

// ListenAndServeTLS is ListenAndServe with TLS. The files are needed only if TLSConfig has no certificate.
func (s *Server) ListenAndServeTLS(certFile, keyFile string) error {
	secure, err := s.host.LoadTLS(certFile, keyFile)
	if err != nil {
		return err
	}
	return s.host.Listen(cmp.Or(s.Addr, ":https"), secure)
}

// Serve is ListenAndServe on a listener, which it closes. If the listener fails or is closed, Serve returns that error,
// and the connections go on.
func (s *Server) Serve(l net.Listener) error { return s.host.Serve(l, nil) }

// ServeTLS is Serve with TLS, as in ListenAndServeTLS.
func (s *Server) ServeTLS(l net.Listener, certFile, keyFile string) error {
	secure, err := s.host.LoadTLS(certFile, keyFile)
	if err != nil {
		return err
	}
	return s.host.Serve(l, secure)
}

// Protocol returns the server as a protocol, for a reactor of the caller's. It speaks TLS if TLSConfig has a
// certificate. That reactor owns the listener and the log, and its Shutdown stops everything. The Server's Shutdown and
// Close end its HTTP connections, and refuse new ones. [ShutdownStarted] follows only that reactor, so a handler hears
// of the Server's Shutdown through RegisterOnShutdown. ConnContext gets a stand-in too, and BaseContext a listener that
// has only an address.
func (s *Server) Protocol() (endpoint.Protocol, error) { return s.host.Protocol() }

// Shutdown starts the functions given to RegisterOnShutdown, and drains the connections as [reactor.Reactor.Shutdown]
// does. If ctx ends while a request is unfinished, it returns ctx's error, and as in net/http the requests go on until
// they end or Close is called. Called from a handler, it begins the shutdown, and returns an error instead of waiting
// for itself.
func (s *Server) Shutdown(ctx context.Context) error { return s.host.Shutdown(ctx) }

// Close closes the listeners and the idle connections, and aborts the others.
func (s *Server) Close() error { return s.host.Close() }

// SetKeepAlivesEnabled with false closes the idle connections, and makes each response its connection's last.
func (s *Server) SetKeepAlivesEnabled(on bool) { s.host.SetKeepAlivesEnabled(on) }
