package std

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/syntax"
)

// A Request is an http.Request with room for what it points to.
type Request struct {
	http.Request
	url url.URL
}

// Fill makes of an exchange what net/http would have, and returns the body if there is one.
// All of its strings are cut from a single copy of the head.
func (r *Request) Fill(ctx context.Context, x *exchange.Exchange) *Body {
	head := x.Head.Header.CanonicalText()
	afterMethod := head[len(x.Head.Method)+1:]
	target := afterMethod[:len(x.Head.Target)]

	// WithContext is the only way to set the context. It is inlined, so its copy stays on the stack.
	r.Request = *r.WithContext(ctx)
	r.Method, r.RequestURI = head[:len(x.Head.Method)], target
	r.Proto, r.ProtoMajor, r.ProtoMinor = afterMethod[len(target)+1:][:len("HTTP/1.1")], int(x.Head.Major), int(x.Head.Minor)
	r.ContentLength, r.Close, r.Body = x.Head.Length, x.Head.Close, http.NoBody
	r.fillHeader(head, x)
	r.fillURL(target, x)
	x.Wire.Adapt(&r.Request)
	if x.Head.Length == 0 && x.Body.Ended() {
		return nil
	}
	body := &Body{x: x, request: &r.Request}
	r.Body = body
	return body
}

func (r *Request) fillURL(target string, x *exchange.Exchange) {
	switch {
	case x.Head.PlainPath:
		r.url.Path, r.url.RawQuery = target[:len(x.Head.Path)], target[len(target)-len(x.Head.Query):]
		r.url.ForceQuery = len(target) == len(x.Head.Path)+1
		r.URL = &r.url
	case x.Head.URL != nil:
		r.URL, r.Host = x.Head.URL, string(x.Head.Host)
	default:
		r.URL, _ = url.ParseRequestURI(target) // ParseTarget has refused all that this would
	}
}

func (r *Request) fillHeader(head string, x *exchange.Exchange) {
	r.Header = make(http.Header, len(x.Head.Header.Spans))
	var values []string // one array for the first value of every field
	for i, s := range x.Head.Header.Spans {
		name, value := head[s.Name:s.Colon], head[s.Value:s.End]
		switch {
		case name == "Host":
			r.Host = value
		case name == "Transfer-Encoding":
			r.TransferEncoding = []string{"chunked"}
		case name == "Trailer" && (x.Head.Length < 0 || x.Dialect.StrictTrailers):
			r.declareTrailers(value)
		case name == "Content-Length" && r.Header[name] != nil:
		case r.Header[name] != nil:
			r.Header[name] = append(r.Header[name], value)
		default:
			if values == nil {
				values = make([]string, len(x.Head.Header.Spans)-i)
			}
			values[0] = value
			r.Header[name], values = values[:1:1], values[1:]
		}
	}
}

func (r *Request) declareTrailers(list string) {
	for name := range syntax.TrailerNames(list) {
		if r.Trailer == nil {
			r.Trailer = make(http.Header)
		}
		r.Trailer[http.CanonicalHeaderKey(name)] = nil
	}
}

// A Body is a request's body for an http.Handler, which may hand it to a goroutine that outlives the handler.
// ReverseProxy does.
type Body struct {
	request *http.Request
	closed  atomic.Bool
	// stoppedShort says that the last read filled its buffer, so it was the reader that stopped, and not the data.
	stoppedShort atomic.Bool

	// x is nil once the body has been taken away. It changes under both locks.
	x       *exchange.Exchange
	control sync.Mutex // held to interrupt a read
	reading sync.Mutex // held across a read
	eof     bool       // under reading
}

// Read may wait for the client.
func (b *Body) Read(p []byte) (int, error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	if b.eof {
		return 0, io.EOF
	}
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.x.Body.Read(p)
	b.stoppedShort.Store(n > 0 && n == len(p))
	switch {
	case err == nil:
	case b.x.Body.Ended():
		b.eof = true
		b.copyTrailer()
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = io.ErrUnexpectedEOF // callers compare it with ==
	}
	return n, err
}

func (b *Body) copyTrailer() {
	req := b.request
	for name, value := range b.x.Body.Trailer.All() {
		key := http.CanonicalHeaderKey(string(name))
		if _, announced := req.Trailer[key]; !announced && b.x.Dialect.StrictTrailers {
			continue
		}
		if req.Trailer == nil {
			req.Trailer = make(http.Header)
		}
		req.Trailer[key] = append(req.Trailer[key], string(value))
	}
}

// Close interrupts a Read of an HTTP/2 stream, which is how gRPC ends its reader.
func (b *Body) Close() error {
	b.closed.Store(true)
	b.control.Lock()
	defer b.control.Unlock()
	if b.x != nil {
		b.x.Wire.CloseRead()
	}
	return nil
}

// stop takes the body away, and interrupts a read that is waiting for the client.
func (b *Body) stop() {
	if b == nil {
		return
	}
	b.closed.Store(true)
	b.control.Lock()
	defer b.control.Unlock()
	if b.x == nil {
		return
	}
	if !b.reading.TryLock() {
		resume := b.x.Wire.InterruptRead()
		b.reading.Lock()
		resume()
	}
	b.x = nil
	b.reading.Unlock()
}
