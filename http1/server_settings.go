package http1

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
)

// This file reads an http.Server's settings.

// Protocol returns the server as a protocol, for a reactor of the caller's. It speaks TLS if TLSConfig has a
// certificate. That reactor owns the listener and the log, and its Shutdown stops everything. The Server's Shutdown and
// Close end its HTTP connections, and refuse new ones. ConnContext gets a stand-in too, and BaseContext a listener that
// has only an address.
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
	return srv.hosted(func(c *endpoint.Conn) context.Context {
		once.Do(func() { base = s.baseContext(addressOnly{c.LocalAddr()}) })
		return base
	}, true), nil
}

// hosted returns the protocol for connections that a reactor accepts by itself. A borrowed reactor is the caller's.
func (srv *server) hosted(base func(*endpoint.Conn) context.Context, borrowed bool) endpoint.Protocol {
	begin := func(c *endpoint.Conn) *connHooks {
		hooks := &connHooks{host: srv.host, borrowed: borrowed}
		hooks.watch(base(c), c)
		return hooks
	}
	p := srv.protocol()
	p.HandshakeContext = func(c *endpoint.Conn) context.Context {
		hooks := begin(c)
		srv.handshakes.Set(c, handshake{ours: true, hooks: hooks})
		return hooks.ctx
	}
	p.Open = func(c *endpoint.Conn) (endpoint.Handler, error) {
		hooks := srv.handshakes.Get(c).hooks
		if hooks == nil {
			hooks = begin(c)
		}
		return srv.openWith(c, hooks)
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
func (s *Server) configure(secure *tls.Config) *server {
	s.prepare()
	cfg := Config{
		HeaderTimeout: cmp.Or(s.ReadHeaderTimeout, s.ReadTimeout),
		IdleTimeout:   cmp.Or(s.IdleTimeout, s.ReadTimeout, -1),
		StallTimeout:  stallUnder(s.ReadTimeout),
		WriteTimeout:  stallUnder(s.WriteTimeout),
		TLS:           secure,
		Protocols:     s.versions(),
		HTTP2:         s.HTTP2,
	}
	if s.MaxHeaderBytes > 0 {
		cfg.MaxHeaderBytes = max(s.MaxHeaderBytes, s.MaxHeaderBytes+headerSlack)
	}
	srv := newServer(cfg, &stdHandler{server: s.Server})
	srv.host = s
	srv.h2.WriteTimeout = cmp.Or(srv.HTTP2.WriteByteTimeout, srv.WriteTimeout)
	for _, d := range []time.Duration{s.ReadHeaderTimeout, s.ReadTimeout, s.WriteTimeout} {
		if d > 0 {
			srv.handshakeTimeout = min(cmp.Or(srv.handshakeTimeout, d), d)
		}
	}
	return srv
}

// stallUnder returns how long a client may stall under a timeout for a whole request or response. The default must not
// cut a longer one short. A shorter one is enforced as a deadline, and does not cover what the kernel has taken.
func stallUnder(whole time.Duration) time.Duration {
	if whole < 0 {
		return whole
	}
	return max(whole, defaultStall)
}

// versions returns those that net/http would serve.
func (s *Server) versions() *http.Protocols {
	var served http.Protocols
	_, configured := s.nextProto["h2"]
	if s.Protocols != nil {
		served = *s.Protocols
	} else {
		served.SetHTTP1(true)
		served.SetHTTP2(s.nextProto == nil || configured) // A map without it is how net/http is told to leave it out.
	}
	if !configured && !http2Allowed() {
		served.SetHTTP2(false)
		served.SetUnencryptedHTTP2(false)
	}
	return &served
}

// http2Allowed is false under GODEBUG=http2server=0. That may also be set in go.mod or by a directive, so net/http is
// asked: a server sets HTTP/2 up before it finds that it has been closed.
func http2Allowed() bool {
	var probe http.Server
	_ = probe.Close()
	_ = probe.Serve(addressOnly{})
	return probe.TLSNextProto["h2"] != nil
}

func (s *Server) tlsConfig(certFile, keyFile string) (*tls.Config, error) {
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
