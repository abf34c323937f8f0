// Package web runs the suite's HTTP handlers, in HTTP/1 and HTTP/2.
package web

import (
	"context"
	"net/http"

	"github.com/wharf/wharf/bench/servers/work"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/reactor"
)

// OnWharf serves h with wharf's defaults.
func OnWharf(o work.Options, h http1.Handler) error {
	return reactor.Run(context.Background(), o.Addr, http1.Protocol(h))
}

// OnNetHTTP serves h with net/http's defaults.
func OnNetHTTP(o work.Options, h http.Handler) error {
	s := &http.Server{Addr: o.Addr, Handler: h, Protocols: new(http.Protocols)}
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	return s.ListenAndServe()
}
