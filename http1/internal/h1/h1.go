// Package h1 is the server side of HTTP/1, by RFC 9112. A session parses each head where it lies in the input, and runs
// the handler in the connection's callback. Between requests it holds no goroutine and no buffer.
package h1

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1/internal/exchange"
)

// A Server is what the connections of one Protocol share. Its fields do not change once it serves.
type Server struct {
	*exchange.Server
	// FirstByteTimeout is the idle timeout that a connection opens with.
	FirstByteTimeout time.Duration
	// OnPreface takes over a connection that has begun with the preface of HTTP/2.
	OnPreface func(*exchange.Link) error
	// PassesPreface gives a preface that is not taken so to the handler, as net/http does. Middleware that speaks HTTP/2
	// by itself relies on that.
	PassesPreface bool
	// FlushesBeforeIdle is for a Host whose program may close the connections that it calls idle.
	FlushesBeforeIdle bool

	wires sync.Pool
}

// Open starts HTTP/1 on a connection. It sets the codec, and the caller must make the result the handler.
func (srv *Server) Open(link exchange.Link, mayBeH2 bool) exchange.Session {
	s := &session{Link: link, srv: srv, mayBeH2: mayBeH2}
	s.Conn.SetCodec(s)
	return s
}

// closeFor closes a connection for a fault of its client's, which is then counted and logged as what it is.
func closeFor(c *endpoint.Conn, cause error) {
	reason := endpoint.ReasonBadInput
	if errors.Is(cause, os.ErrDeadlineExceeded) {
		reason = endpoint.ReasonTimeout
	}
	c.CloseWithCause(reason, cause)
}
