package http1

import (
	"context"
	"iter"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1/internal/h1"
	"github.com/wharf/wharf/http1/internal/syntax"
)

// A Request is a view of one request, which in HTTP/1 lies in the connection's read buffer. It and the slices that it
// returns are valid until the handler returns: copy what must last longer.
type Request struct {
	head h1.Head
	body body
	x    *exchange
}

// Method returns the method, such as GET.
func (r *Request) Method() []byte { return r.head.Method }

// Target returns the request target as it was sent, such as /a%20b?q=1.
func (r *Request) Target() []byte { return r.head.Target }

// Path returns the target's path with its percent-encoding decoded. It is not cleaned, and may hold "..".
func (r *Request) Path() []byte { return r.head.Path }

// Query returns what follows the target's question mark, still encoded.
func (r *Request) Query() []byte { return r.head.Query }

// Host returns the host, with any port, that the target names, or else the Host field.
func (r *Request) Host() []byte { return r.head.Host }

// ProtoMajor returns 1 for HTTP/1 and 2 for HTTP/2.
func (r *Request) ProtoMajor() int { return int(r.head.Major) }

// ProtoMinor returns 1 for HTTP/1.1, and 0 for HTTP/1.0 and HTTP/2.
func (r *Request) ProtoMinor() int { return int(r.head.Minor) }

// Header returns the value of the first field with that name, in any letter case, or nil if there is none.
func (r *Request) Header(name string) []byte { return r.head.Header.First(name) }

// Values yields the value of each field with that name, in any letter case. It does not split values at commas.
func (r *Request) Values(name string) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for _, s := range r.head.Header.Spans {
			if syntax.EqualFold(r.head.Header.Name(s), name) && !yield(r.head.Header.Value(s)) {
				return
			}
		}
	}
}

// Headers yields the name and value of every header field, in order.
func (r *Request) Headers() iter.Seq2[[]byte, []byte] { return r.head.Header.All() }

// Trailer is like [Request.Header] for the fields that follow the body, once that has been read to its end.
func (r *Request) Trailer(name string) []byte { return r.body.trailer.First(name) }

// ContentLength returns the length of the body, or -1 if the client has not declared it.
func (r *Request) ContentLength() int64 { return r.head.Length }

// Body returns the whole of the body that [Request.Read] has not taken, and the same again if called twice.
// It fails beyond [Config.MaxBufferedBody]. After an error the handler need only return: see [Error].
func (r *Request) Body() ([]byte, error) {
	if r.head.Length == 0 && r.body.inline {
		return nil, nil
	}
	if r.body.fitsInMemory() {
		r.invite()
	}
	whole, err := r.body.readAll()
	r.x.noteRead(true)
	return whole, err
}

// Read streams the body. The client is held back while the handler does not read.
// The first call sends 100 Continue if the client waits for it.
func (r *Request) Read(p []byte) (int, error) {
	r.invite()
	n, err := r.body.Read(p)
	r.x.noteRead(false)
	return n, err
}

func (r *Request) invite() {
	if r.head.Expects {
		r.x.res.sendContinue()
	}
}

// SetReadDeadline makes reads of the body fail from t on, in place of [Config.StallTimeout]. The zero time means never.
func (r *Request) SetReadDeadline(t time.Time) { r.x.wire.SetReadDeadline(t) }

// Context returns a context that ends when the client leaves or cancels the request, or the handler returns.
// The first call allocates.
func (r *Request) Context() context.Context { return r.x.context() }

// Conn returns the connection, for its addresses, its TLS state and [endpoint.Conn.ShutdownStarted]. In HTTP/2 other
// requests share it. Reading or writing it directly corrupts the exchange: see [Response.Upgrade].
func (r *Request) Conn() *endpoint.Conn { return r.x.conn }

func (r *Request) reset() {
	r.head.Reset()
	r.body.reset()
}
