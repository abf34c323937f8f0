// Package std runs an http.Handler on an exchange, with the Request and the ResponseWriter that net/http would give it.
package std

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/http1/internal/exchange"
)

// A Conn is what the requests of one connection take from the http.Server that has accepted it.
type Conn struct {
	Context  context.Context
	Accepted net.Conn               // what Serve accepted, which the reactor may since have replaced; nil if that accepted
	current  atomic.Pointer[writer] // of the running request, if that has the connection to itself
}

// SetReadDeadline sets that of the running request.
func (c *Conn) SetReadDeadline(t time.Time) error { return c.setDeadline((*writer).SetReadDeadline, t) }

// SetWriteDeadline sets that of the running request.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	return c.setDeadline((*writer).SetWriteDeadline, t)
}

func (c *Conn) setDeadline(set func(*writer, time.Time) error, t time.Time) error {
	if w := c.current.Load(); w != nil {
		return set(w, t)
	}
	return fmt.Errorf("http1: a deadline needs a running HTTP/1 request: %w", errors.ErrUnsupported)
}

// call gathers what one request needs into one allocation. It is not pooled, because handlers written for
// net/http may keep any part of it.
type call struct {
	request Request
	writer  writer
	ctx     exchange.Context
}

// HandlerFor returns the server's handler for a request. OPTIONS * asks about the server, and reaches no handler.
func HandlerFor(server *http.Server, r *http.Request) http.Handler {
	if r.RequestURI == "*" && r.Method == http.MethodOptions && !server.DisableGeneralOptionsHandler {
		return http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	}
	return cmp.Or[http.Handler](server.Handler, http.DefaultServeMux)
}

// Serve runs the server's handler. conn is nil if that server is only a holder for it.
func Serve(server *http.Server, conn *Conn, x *exchange.Exchange) {
	c, parent := new(call), context.Background()
	w, r := &c.writer, &c.request.Request
	if conn != nil {
		parent = conn.Context
		w.log = cmp.Or(server.ErrorLog, log.Default())
	}
	x.Adopt(parent, (*adapter)(w), server, &c.ctx)
	w.x, w.res, w.ctx = x, &x.Response, &c.ctx
	r.TLS = tlsState(conn, x)
	r.RemoteAddr = x.Remote()
	w.body = c.request.Fill(&c.ctx, x)

	var shown http.ResponseWriter = streamWriter{w}
	if _, owns := x.Wire.(exchange.Owner); owns {
		shown = connWriter{w}
		if conn != nil {
			conn.current.Store(w)
			defer conn.current.Store(nil)
		}
	}
	returned := false
	defer func() {
		cause := recover()
		w.end()
		if r.MultipartForm != nil {
			_ = r.MultipartForm.RemoveAll()
		}
		if cause == http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
			x.Response.Abandon(nil) // the one panic that is not a failure, and is not to be logged
		} else if cause != nil {
			panic(cause)
		} else if !returned {
			x.Response.Abandon(exchange.ErrHandlerFailed) // runtime.Goexit, or panic(nil) under GODEBUG=panicnil=1
		}
	}()
	HandlerFor(server, r).ServeHTTP(shown, r)
	returned = true
}

func tlsState(conn *Conn, x *exchange.Exchange) *tls.ConnectionState {
	if state, ok := x.Conn.TLSState(); ok {
		return new(state)
	}
	if conn == nil {
		return nil
	}
	// A listener's connections may bring TLS of another kind than crypto/tls.
	if secure, ok := conn.Accepted.(interface{ ConnectionState() tls.ConnectionState }); ok {
		return new(secure.ConnectionState())
	}
	return nil
}

// adapter is a writer as its exchange sees it.
type adapter writer

func (a *adapter) FixHeader()         { (*writer)(a).exportHeader() }
func (a *adapter) Answered() bool     { return a.answered }
func (a *adapter) ReadsOn() bool      { return a.fullDuplex }
func (a *adapter) StoppedShort() bool { return a.body.stoppedShort.Load() }
func (a *adapter) StopReading()       { a.body.stop() }
