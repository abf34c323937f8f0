package host

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/versions"
)

// This file reads an http.Server's settings.

// Protocol is for a reactor of the caller's.
func (s *Server) Protocol() (endpoint.Protocol, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prepare()
	secure := s.TLSConfig
	if !hasCertificate(secure) {
		// http2.ConfigureServer makes a TLSConfig, even for a server that is to speak in the clear.
		if secure != nil && s.nextProto["h2"] == nil {
			return endpoint.Protocol{}, errors.New("http1: http.Server.TLSConfig has no certificate")
		}
		secure = nil
	}
	srv := s.configure(secure)
	// The first anchor changes the http.Server, which is safer now than when a client connects.
	if err := s.hold(); err != nil {
		return endpoint.Protocol{}, err
	}
	s.unhold()
	var once sync.Once
	var base context.Context
	return s.protocolFor(srv, func(c *endpoint.Conn) context.Context {
		once.Do(func() { base = s.baseContext(versions.AddressOnly{Address: c.LocalAddr()}) })
		return base
	}, true), nil
}

// protocol lacks the callbacks that find a connection's conn.
func (s *Server) protocol(srv *versions.Server) endpoint.Protocol {
	p := srv.Protocol()
	p.HandshakeTimeout = s.handshakeTimeout()
	return p
}

// protocolFor is for connections that a reactor accepts by itself. A borrowed reactor is the caller's.
func (s *Server) protocolFor(srv *versions.Server, base func(*endpoint.Conn) context.Context, borrowed bool) endpoint.Protocol {
	var shookHands endpoint.Local[*conn]
	p := s.protocol(srv)
	p.HandshakeContext = func(c *endpoint.Conn) context.Context {
		h := s.watch(base(c), c, borrowed)
		shookHands.Set(c, h)
		return h.Context
	}
	p.Open = func(c *endpoint.Conn) (endpoint.Handler, error) {
		if h := shookHands.Get(c); h != nil {
			return h.open(srv, c, true)
		}
		return s.watch(base(c), c, borrowed).open(srv, c, false)
	}
	return p
}

// showsRealConns reports whether the hooks need the net.Conn itself. The functions of TLSNextProto pass that to
// ConnState, which must be given the same one throughout.
func (s *Server) showsRealConns() bool {
	return s.ConnContext != nil || s.connState != nil && len(s.nextProto) > 0
}

func (s *Server) baseContext(l net.Listener) context.Context {
	base := context.Background()
	if s.BaseContext != nil {
		base = s.BaseContext(l)
	}
	return context.WithValue(base, http.ServerContextKey, s.Server)
}

// configure needs mu.
func (s *Server) configure(secure *tls.Config) *versions.Server {
	s.prepare()
	cfg := exchange.Config{
		HeaderTimeout: cmp.Or(s.ReadHeaderTimeout, s.ReadTimeout),
		IdleTimeout:   cmp.Or(s.IdleTimeout, s.ReadTimeout, -1),
		StallTimeout:  stallUnder(s.ReadTimeout),
		WriteTimeout:  stallUnder(s.WriteTimeout),
		TLS:           secure,
		Protocols:     s.served(),
		HTTP2:         s.HTTP2,
	}
	if s.MaxHeaderBytes > 0 {
		cfg.MaxHeaderBytes = max(s.MaxHeaderBytes, s.MaxHeaderBytes+versions.HeaderSlack)
	}
	srv := versions.NewServer(cfg, nil)
	srv.H1.FirstByteTimeout = srv.HeaderTimeout // IdleTimeout has no say in that.
	srv.H1.PassesPreface = true
	srv.H1.FlushesBeforeIdle = s.connState != nil
	srv.H2.WriteTimeout = cmp.Or(srv.HTTP2.WriteByteTimeout, srv.WriteTimeout)
	if s.nextProto[clearHTTP2] != nil {
		srv.H1.OnPreface = func(link *exchange.Link) error { return link.Host.(*conn).handOverClear(link.Conn) }
	}
	return srv
}

// handshakeTimeout is the shortest that is set, or 0.
func (s *Server) handshakeTimeout() (shortest time.Duration) {
	for _, d := range []time.Duration{s.ReadHeaderTimeout, s.ReadTimeout, s.WriteTimeout} {
		if d > 0 {
			shortest = min(cmp.Or(shortest, d), d)
		}
	}
	return shortest
}

// stallUnder returns how long a client may stall under a timeout for a whole request or response. The default must not
// cut a longer one short. A shorter one is enforced as a deadline, and does not cover what the kernel has taken.
func stallUnder(whole time.Duration) time.Duration {
	if whole < 0 {
		return whole
	}
	return max(whole, versions.DefaultStall)
}

// served returns the versions that net/http would serve.
func (s *Server) served() *http.Protocols {
	var served http.Protocols
	_, configured := s.nextProto["h2"]
	if s.Protocols != nil {
		served = *s.Protocols
	} else {
		served.SetHTTP1(true)
		served.SetHTTP2(s.nextProto == nil || configured) // A map without it is how net/http is told to leave it out.
	}
	if !configured && !versions.HTTP2Allowed() {
		served.SetHTTP2(false)
		served.SetUnencryptedHTTP2(false)
	}
	return &served
}

// LoadTLS returns a copy of TLSConfig that has a certificate.
func (s *Server) LoadTLS(certFile, keyFile string) (*tls.Config, error) {
	s.mu.Lock() // Another call may be setting up an anchor.
	config := cmp.Or(s.TLSConfig.Clone(), new(tls.Config))
	s.mu.Unlock()
	if !hasCertificate(config) || certFile != "" || keyFile != "" {
		certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, err
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

func hasCertificate(cfg *tls.Config) bool {
	return cfg != nil && (len(cfg.Certificates) > 0 || cfg.GetCertificate != nil || cfg.GetConfigForClient != nil)
}
