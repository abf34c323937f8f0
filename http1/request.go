package http1

import (
	"context"
	"iter"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/syntax"
)

// A Request is a view of one request, which in HTTP/1 lies in the connection's read buffer. It and the slices that it
// returns are valid until the handler returns: copy what must last longer.
type Request struct {
	x *exchange.Exchange
}

// Method returns the method, such as GET.
func (r *Request) Method() []byte { return r.x.Head.Method }

// Target returns the request target as it was sent, such as /a%20b?q=1.
func (r *Request) Target() []byte { return r.x.Head.Target }

// Path returns the target's path with its percent-encoding decoded. It is not cleaned, and may hold "..".
func (r *Request) Path() []byte { return r.x.Head.Path }

// Query returns what follows the target's question mark, still encoded.
func (r *Request) Query() []byte { return r.x.Head.Query }

// Host returns the host, with any port, that the target names, or else the Host field.
func (r *Request) Host() []byte { return r.x.Head.Host }

// ProtoMajor returns 1 for HTTP/1 and 2 for HTTP/2.
func (r *Request) ProtoMajor() int { return int(r.x.Head.Major) }

// ProtoMinor returns 1 for HTTP/1.1, and 0 for HTTP/1.0 and HTTP/2.
func (r *Request) ProtoMinor() int { return int(r.x.Head.Minor) }

// Header returns the value of the first field with that name, in any letter case, or nil if there is none.
func (r *Request) Header(name string) []byte { return r.x.Head.Header.First(name) }

// Values yields the value of each field with that name, in any letter case. It does not split values at commas.
func (r *Request) Values(name string) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, s := range r.x.Head.Header.Spans {
			if syntax.EqualFold(r.x.Head.Header.Name(s), name) && !yield(r.x.Head.Header.Value(s)) {
				return
			}
		}
	}
}

// Headers yields the name and value of every header field, in order.
func (r *Request) Headers() iter.Seq2[[]byte, []byte] { return r.x.Head.Header.All() }

// Trailer is like [Request.Header] for the fields that follow the body, once that has been read to its end.
func (r *Request) Trailer(name string) []byte { return r.x.Body.Trailer.First(name) }

// ContentLength returns the length of the body, or -1 if the client has not declared it.
func (r *Request) ContentLength() int64 { return r.x.Head.Length }

// Body returns the whole of the body that [Request.Read] has not taken, and the same again if called twice.
// It fails beyond [Config.MaxBufferedBody]. After an error the handler need only return: see [Error].
func (r *Request) Body() ([]byte, error) { return r.x.Body.ReadAll() }

// Read streams the body. The client is held back while the handler does not read.
// The first call sends 100 Continue if the client waits for it.
func (r *Request) Read(p []byte) (int, error) { return r.x.Body.Read(p) }

// SetReadDeadline makes reads of the body fail from t on, in place of [Config.StallTimeout]. The zero time means never.
func (r *Request) SetReadDeadline(t time.Time) { r.x.Wire.SetReadDeadline(t) }

// Context returns a context that ends when the client leaves or cancels the request, or the handler returns.
// The first call allocates.
func (r *Request) Context() context.Context { return r.x.Context() }

// Conn returns the connection, for its addresses, its TLS state and [endpoint.Conn.ShutdownStarted]. In HTTP/2 other
// requests share it. Reading or writing it directly corrupts the exchange: see [Response.Upgrade].
func (r *Request) Conn() *endpoint.Conn { return r.x.Conn }

// Waited returns how long the request waited for the server before its handler began, so that a
// server under overload can refuse what it would answer too late. See [endpoint.Conn.Waited].
// In HTTP/2 the first call on a server starts the measuring, and returns 0.
func (r *Request) Waited() time.Duration { return r.x.Wire.Waited() }

// An Error is a fault in a request. The server answers with its Status and Reason, and in HTTP/1 closes the connection.
// A handler meets one when it reads a body that is malformed, cut short, stalled or too large, and need only return.
//
// These are its fields and methods:
//
//	type Error struct {
//		Status int
//		Reason string // never quotes the request
//	}
//
//	func (e *Error) Error() string
//	func (e *Error) Unwrap() error
//
// Unwrap returns what lies behind the fault, such as [io.ErrUnexpectedEOF] or a [*net/http.MaxBytesError], or nil.
type Error = exchange.Error
