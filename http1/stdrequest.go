package http1

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/wharf/wharf/http1/internal/syntax"
)

// stdRequest is an http.Request with room for what it points to.
type stdRequest struct {
	request http.Request
	url     url.URL
}

// fill makes x.request what net/http would have made of r, and returns its body if it has one.
// All of its strings are cut from a single copy of the head.
func (x *stdRequest) fill(ctx context.Context, r *Request) *stdBody {
	head := r.head.Header.CanonicalText()
	afterMethod := head[len(r.head.Method)+1:]
	target := afterMethod[:len(r.head.Target)]

	// WithContext is the only way to set the context. It is inlined, so its copy stays on the stack.
	req := &x.request
	*req = *req.WithContext(ctx)
	req.Method, req.RequestURI = head[:len(r.head.Method)], target
	req.Proto, req.ProtoMajor, req.ProtoMinor = afterMethod[len(target)+1:][:len("HTTP/1.1")], int(r.head.Major), int(r.head.Minor)
	req.ContentLength, req.Close, req.Body = r.head.Length, r.head.Close, http.NoBody
	x.fillHeader(head, r)
	x.fillURL(target, r)
	if r.head.Length == 0 && r.body.ended() {
		return nil
	}
	body := &stdBody{native: r, request: req}
	req.Body = body
	return body
}

func (x *stdRequest) fillURL(target string, r *Request) {
	req := &x.request
	switch {
	case r.head.PlainPath:
		x.url.Path, x.url.RawQuery = target[:len(r.head.Path)], target[len(target)-len(r.head.Query):]
		x.url.ForceQuery = len(target) == len(r.head.Path)+1
		req.URL = &x.url
	case r.head.URL != nil:
		req.URL, req.Host = r.head.URL, string(r.head.Host)
	default:
		req.URL, _ = url.ParseRequestURI(target) // parseTarget has refused all that this would
	}
}

func (x *stdRequest) fillHeader(head string, r *Request) {
	req := &x.request
	req.Header = make(http.Header, len(r.head.Header.Spans))
	var values []string // one array for the first value of every field
	for i, s := range r.head.Header.Spans {
		name, value := head[s.Name:s.Colon], head[s.Value:s.End]
		switch {
		case name == "Host":
			req.Host = value
		case name == "Transfer-Encoding":
			req.TransferEncoding = []string{"chunked"}
		case name == "Trailer" && (r.head.Length < 0 || r.x.dialect.strictTrailers):
			x.declareTrailers(value)
		case name == "Content-Length" && req.Header[name] != nil:
		case req.Header[name] != nil:
			req.Header[name] = append(req.Header[name], value)
		default:
			if values == nil {
				values = make([]string, len(r.head.Header.Spans)-i)
			}
			values[0] = value
			req.Header[name], values = values[:1:1], values[1:]
		}
	}
}

func (x *stdRequest) declareTrailers(list string) {
	for name := range syntax.TrailerNames(list) {
		if x.request.Trailer == nil {
			x.request.Trailer = make(http.Header)
		}
		x.request.Trailer[http.CanonicalHeaderKey(name)] = nil
	}
}

// stdBody is a request's body for an http.Handler, which may hand it to a goroutine that outlives the handler.
// ReverseProxy does.
type stdBody struct {
	request *http.Request
	closed  atomic.Bool
	// stoppedShort says that the last read filled its buffer, so it was the reader that stopped, and not the data.
	stoppedShort atomic.Bool

	// native is nil once the body has been taken away. It changes under both locks.
	native  *Request
	control sync.Mutex // held to interrupt a read
	reading sync.Mutex // held across a read
	eof     bool       // under reading
}

func (b *stdBody) Read(p []byte) (int, error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	if b.eof {
		return 0, io.EOF
	}
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.native.Read(p)
	b.stoppedShort.Store(n > 0 && n == len(p))
	switch {
	case err == nil:
	case b.native.body.ended():
		b.eof = true
		b.copyTrailer()
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = io.ErrUnexpectedEOF // callers compare it with ==
	}
	return n, err
}

func (b *stdBody) copyTrailer() {
	req := b.request
	for name, value := range b.native.body.trailer.All() {
		key := http.CanonicalHeaderKey(string(name))
		if _, announced := req.Trailer[key]; !announced && b.native.x.dialect.strictTrailers {
			continue
		}
		if req.Trailer == nil {
			req.Trailer = make(http.Header)
		}
		req.Trailer[key] = append(req.Trailer[key], string(value))
	}
}

// Close interrupts a Read of an HTTP/2 stream, which is how gRPC ends its reader.
func (b *stdBody) Close() error {
	b.closed.Store(true)
	b.control.Lock()
	defer b.control.Unlock()
	if b.native != nil {
		b.native.x.wire.CloseRead()
	}
	return nil
}

// stop takes the body away, and interrupts a read that is waiting for the client.
func (b *stdBody) stop() {
	if b == nil {
		return
	}
	b.closed.Store(true)
	b.control.Lock()
	defer b.control.Unlock()
	if b.native == nil {
		return
	}
	if !b.reading.TryLock() {
		resume := b.native.x.wire.interruptRead()
		b.reading.Lock()
		resume()
	}
	b.native = nil
	b.reading.Unlock()
}
