package http1

import (
	"crypto/tls"
	"net/http"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/versions"
)

// A Handler answers requests, and may block. Those of one connection come one at a time and in order in HTTP/1, and
// side by side in HTTP/2. The Response, the Request and every slice that they return are valid only until it returns.
type Handler interface {
	ServeHTTP1(w *Response, r *Request)
}

// HandlerFunc adapts a function to [Handler].
type HandlerFunc func(w *Response, r *Request)

// ServeHTTP1 calls f.
func (f HandlerFunc) ServeHTTP1(w *Response, r *Request) { f(w, r) }

// Config holds a server's limits. In every field zero means the default, and a negative value means no limit.
type Config struct {
	// MaxRequestLine bounds the request line with its line ending. Beyond it: 414. Default MaxHeaderBytes.
	MaxRequestLine int
	// MaxHeaderBytes bounds the request line and header together, and the trailer by itself.
	// Beyond it: 431. Default 1 MiB and 4 KiB, as in net/http.
	MaxHeaderBytes int
	// MaxHeaderFields bounds the number of fields in a header or a trailer. Beyond it: 431.
	// Default none but MaxHeaderBytes.
	MaxHeaderFields int
	// MaxBodyBytes bounds a request's body however it is read. Beyond it: 413.
	// Default none, since a streamed body costs no memory.
	MaxBodyBytes int64
	// MaxBufferedBody bounds what [Request.Body] holds in memory. Beyond it: 413. Default 4 MiB.
	MaxBufferedBody int

	// HeaderTimeout bounds the time from a request's first byte to the end of its header. Beyond it: 408.
	// A new connection that stays silent for as long is closed. Default 20 s.
	HeaderTimeout time.Duration
	// StallTimeout bounds each silence inside a request. Beyond it: 408. Default 30 s.
	// After an upgrade it goes on as the frame timeout of the new protocol.
	StallTimeout time.Duration
	// WriteTimeout bounds the time for which a client may take none of a response. Unlike the field of that name in an
	// http.Server, it does not bound the whole response. Default 30 s.
	WriteTimeout time.Duration
	// IdleTimeout bounds the silence between requests. Default 2 minutes.
	IdleTimeout time.Duration

	// TLS, if set, makes the server speak HTTPS. So does setting it on the Protocol. The names offered by ALPN
	// follow from Protocols.
	TLS *tls.Config
	// Protocols says which versions are served. Nil means all: HTTP/1, HTTP/2 by ALPN, and HTTP/2 in the clear for a
	// client that starts with its preface. GODEBUG=http2server=0 leaves only HTTP/1 of those.
	Protocols *http.Protocols
	// HTTP2, if set, changes the limits of HTTP/2. The defaults are 250 streams, and 1 MiB both for a frame and for
	// the unread body of each stream. Its WriteByteTimeout is the default of WriteTimeout, and a handler's write
	// deadline does not lift it.
	HTTP2 *http.HTTP2Config
}

// Protocol returns a protocol that serves h with the default limits.
func Protocol(h Handler) endpoint.Protocol { return Config{}.Protocol(h) }

// Protocol returns a protocol that serves h with these limits. It panics if h is nil.
func (cfg Config) Protocol(h Handler) endpoint.Protocol {
	if h == nil {
		panic("http1: nil Handler")
	}
	srv := versions.NewServer(exchange.Config(cfg), func(x *exchange.Exchange) {
		f := faceOf(x)
		h.ServeHTTP1(&f.response, &f.request)
	})
	_, srv.H1.PassesPreface = h.(stdHandler)
	return srv.Protocol()
}

// A face is what a Handler sees of an exchange. It stays with that in its pool.
type face struct {
	response Response
	request  Request
}

func faceOf(x *exchange.Exchange) *face {
	if x.Face == nil {
		x.Face = &face{Response{x}, Request{x}}
	}
	return x.Face.(*face)
}
