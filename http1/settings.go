package http1

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// This file reads an http.Server's settings.

// Protocol returns the server as a protocol, for a reactor of the caller's. It speaks TLS if TLSConfig is set. That
// reactor's Shutdown and Logger then apply. ConnContext gets a stand-in too, and BaseContext a listener that has only
// an address.
func (s *Server) Protocol() (endpoint.Protocol, error) {
	if s.TLSConfig != nil && !hasCertificate(s.TLSConfig) {
		return endpoint.Protocol{}, errors.New("http1: http.Server.TLSConfig has no certificate")
	}
	srv, err := s.configure(s.TLSConfig)
	if err != nil {
		return endpoint.Protocol{}, err
	}
	var once sync.Once
	var base context.Context
	return srv.hosted(func(c *endpoint.Conn) context.Context {
		once.Do(func() { base = s.baseContext(addressOnly{c.LocalAddr()}) })
		return base
	}), nil
}

// hosted returns the protocol for connections that a reactor accepts by itself.
func (srv *server) hosted(base func(*endpoint.Conn) context.Context) endpoint.Protocol {
	p := srv.protocol()
	p.Open = func(c *endpoint.Conn) (endpoint.Handler, error) {
		hooks := &connHooks{host: srv.host}
		hooks.conn.Store(c)
		hooks.begin(base(c))
		return srv.openWith(c, hooks)
	}
	return p
}

func (s *Server) baseContext(l net.Listener) context.Context {
	base := context.Background()
	if s.BaseContext != nil {
		base = s.BaseContext(l)
	}
	return context.WithValue(base, http.ServerContextKey, s.Server)
}

func (s *Server) configure(secure *tls.Config) (*server, error) {
	if len(s.TLSNextProto) > 0 {
		return nil, fmt.Errorf("http1: http.Server.TLSNextProto cannot be honoured, and has %q; "+
			"HTTP/2 needs no entry there, and takes its settings from the HTTP2 field", slices.Sorted(maps.Keys(s.TLSNextProto)))
	}
	cfg := Config{
		HeaderTimeout: cmp.Or(s.ReadHeaderTimeout, s.ReadTimeout),
		IdleTimeout:   cmp.Or(s.IdleTimeout, s.ReadTimeout, -1),
		StallTimeout:  min(s.ReadTimeout, 0),
		WriteTimeout:  min(s.WriteTimeout, 0),
		TLS:           secure,
		Protocols:     s.Protocols,
		HTTP2:         s.HTTP2,
	}
	if s.MaxHeaderBytes > 0 {
		cfg.MaxHeaderBytes = max(s.MaxHeaderBytes, s.MaxHeaderBytes+headerSlack)
	}
	if cfg.Protocols == nil {
		cfg.Protocols = new(http.Protocols)
		cfg.Protocols.SetHTTP1(true)
		cfg.Protocols.SetHTTP2(s.TLSNextProto == nil) // an empty map is how net/http is told to leave it out
	}
	srv := newServer(cfg, &stdHandler{server: s.Server})
	srv.host = s
	for _, d := range []time.Duration{s.ReadHeaderTimeout, s.ReadTimeout, s.WriteTimeout} {
		if d > 0 {
			srv.handshakeTimeout = min(cmp.Or(srv.handshakeTimeout, d), d)
		}
	}
	return srv, nil
}

func (s *Server) tlsConfig(certFile, keyFile string) (*tls.Config, error) {
	config := cmp.Or(s.TLSConfig.Clone(), new(tls.Config))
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
