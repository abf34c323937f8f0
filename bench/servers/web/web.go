// Package web runs the suite's HTTP handlers, in HTTP/1 and HTTP/2, with TLS if the options have a certificate.
package web

import (
	"context"
	"crypto/tls"
	"net/http"

	"github.com/wharf/wharf/bench/servers/work"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/reactor"
)

// OnWharf serves h with wharf's defaults.
func OnWharf(o work.Options, h http1.Handler) error {
	var config http1.Config
	if o.Cert != "" {
		cert, err := tls.LoadX509KeyPair(o.Cert, o.Key)
		if err != nil {
			return err
		}
		config.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	}
	return reactor.Run(context.Background(), o.Addr, config.Protocol(h))
}

// OnNetHTTP serves h with net/http's defaults.
func OnNetHTTP(o work.Options, h http.Handler) error {
	s := &http.Server{Addr: o.Addr, Handler: h, Protocols: new(http.Protocols)}
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetHTTP2(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	if o.Cert != "" {
		return s.ListenAndServeTLS(o.Cert, o.Key)
	}
	return s.ListenAndServe()
}
