package http1

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// stdRequest is an http.Request with room for what it points to.
type stdRequest struct {
	request http.Request
	url     url.URL
}

// fill makes x.request what net/http would have made of r, and returns its body if it has one.
// All of its strings are cut from a single copy of the head.
func (x *stdRequest) fill(ctx context.Context, r *Request) *stdBody {
	head := r.header.canonicalText()
	afterMethod := head[len(r.method)+1:]
	target := afterMethod[:len(r.target)]

	// WithContext is the only way to set the context. It is inlined, so its copy stays on the stack.
	req := &x.request
	*req = *req.WithContext(ctx)
	req.Method, req.RequestURI = head[:len(r.method)], target
	req.Proto, req.ProtoMajor, req.ProtoMinor = afterMethod[len(target)+1:][:len("HTTP/1.1")], 1, int(r.minor)
	req.ContentLength, req.Close, req.Body = r.length, r.close, http.NoBody
	x.fillHeader(head, r)
	x.fillURL(target, r)
	if r.length == 0 {
		return nil
	}
	body := &stdBody{native: r, conn: r.Conn(), request: req}
	req.Body = body
	return body
}

func (x *stdRequest) fillURL(target string, r *Request) {
	req := &x.request
	switch {
	case r.plainPath:
		x.url.Path, x.url.RawQuery = target[:len(r.path)], target[len(target)-len(r.query):]
		x.url.ForceQuery = len(target) == len(r.path)+1
		req.URL = &x.url
	case r.url != nil:
		req.URL, req.Host = r.url, r.url.Host
	default:
		req.URL, _ = url.ParseRequestURI(target) // parseTarget has refused all that this would
	}
}

func (x *stdRequest) fillHeader(head string, r *Request) {
	req := &x.request
	req.Header = make(http.Header, len(r.header.spans))
	var values []string // one array for the first value of every field
	for i, s := range r.header.spans {
		name, value := head[s.name:s.colon], head[s.value:s.end]
		switch {
		case name == "Host":
			req.Host = value
		case name == "Transfer-Encoding":
			req.TransferEncoding = []string{"chunked"}
		case name == "Trailer" && r.length < 0:
			x.declareTrailers(value)
		case req.Header[name] != nil:
			req.Header[name] = append(req.Header[name], value)
		default:
			if values == nil {
				values = make([]string, len(r.header.spans)-i)
			}
			values[0] = value
			req.Header[name], values = values[:1:1], values[1:]
		}
	}
	if pragma := req.Header["Pragma"]; pragma != nil && pragma[0] == "no-cache" && req.Header["Cache-Control"] == nil {
		req.Header["Cache-Control"] = []string{"no-cache"}
	}
}

func (x *stdRequest) declareTrailers(list string) {
	for name := range strings.SplitSeq(list, ",") {
		if name = trim(name); name != "" {
			if x.request.Trailer == nil {
				x.request.Trailer = make(http.Header)
			}
			x.request.Trailer[http.CanonicalHeaderKey(name)] = nil
		}
	}
}

// canonicalText spells each name, in place, as the keys of an http.Header are spelt, and returns a copy of the text.
func (f *fields) canonicalText() string {
	for _, s := range f.spans {
		startsWord := true
		name := f.name(s)
		for i, c := range name {
			if startsWord && c-'a' <= 'z'-'a' || !startsWord && c-'A' <= 'Z'-'A' {
				name[i] = c ^ 0x20
			}
			startsWord = c == '-'
		}
	}
	return string(f.buf)
}

// stdBody is a request's body for an http.Handler, which may hand it to a goroutine that outlives the handler.
// ReverseProxy does.
type stdBody struct {
	conn    *endpoint.Conn
	request *http.Request
	closed  atomic.Bool

	mu     sync.Mutex // held across a read
	native *Request   // nil once the body has ended or been taken away
	eof    bool
}

func (b *stdBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.eof {
		return 0, io.EOF
	}
	if b.native == nil || b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.native.Read(p)
	if errors.Is(err, io.EOF) {
		for name, value := range b.native.body.trailer.all() {
			if b.request.Trailer == nil {
				b.request.Trailer = make(http.Header)
			}
			b.request.Trailer.Add(string(name), string(value))
		}
		b.native, b.eof = nil, true
	}
	return n, err
}

func (b *stdBody) Close() error {
	b.closed.Store(true)
	return nil
}

// stop takes the body away, and interrupts a read that is waiting for the client.
func (b *stdBody) stop() {
	if b == nil {
		return
	}
	b.closed.Store(true)
	if !b.mu.TryLock() {
		b.conn.SetReadDeadline(time.Unix(1, 0))
		b.mu.Lock()
		b.conn.SetReadDeadline(time.Time{})
	}
	b.native = nil
	b.mu.Unlock()
}
