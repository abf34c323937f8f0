package http1

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1/internal/h1"
	"github.com/wharf/wharf/http1/internal/syntax"
)

// stdWriter is the http.ResponseWriter over a Response. A goroutine that outlives its handler must not reach the
// exchange, which by then is another client's, so the two ways to it are cut under their locks.
type stdWriter struct {
	conn   *endpoint.Conn
	ctx    *requestContext
	body   *stdBody // nil if the request has none
	header http.Header

	// Under writing, which is held across each use of res.
	writing    sync.Mutex
	res        *Response // nil once the handler has returned
	declared   []string  // the Trailer fields, as they were when the header was fixed
	exported   bool      // the header is fixed
	answered   bool      // by the handler itself
	fullDuplex bool

	// Under mu, since deadlines may be set from any goroutine, also during a write.
	mu       sync.Mutex
	x        *exchange // nil once the handler has returned
	hijacked net.Conn
	notify   chan bool
}

// connWriter is the ResponseWriter of HTTP/1, and streamWriter that of HTTP/2. Handlers test for their methods.
type (
	connWriter   struct{ *stdWriter }
	streamWriter struct{ *stdWriter }
)

// Push does as net/http does for a client that has switched pushing off.
func (streamWriter) Push(string, *http.PushOptions) error { return http.ErrNotSupported }

func (w *stdWriter) Header() http.Header {
	if w.header == nil {
		w.header = make(http.Header)
	}
	return w.header
}

func (w *stdWriter) WriteHeader(status int) {
	w.writing.Lock()
	defer w.writing.Unlock()
	switch res := w.res; {
	case res == nil:
	case res.released:
		res.x.session.srv.host.logMisuse("response.WriteHeader on hijacked connection")
	case w.exported:
		res.x.session.srv.host.logMisuse("superfluous response.WriteHeader call")
	case res.isInterim(status):
		w.writeInterim(res, status)
	default:
		res.SetStatus(status)
		w.exportHeader()
	}
}

// writeInterim leaves the header open. The map goes on changing, so the final response reads it afresh.
func (w *stdWriter) writeInterim(res *Response, status int) {
	kept := len(res.header)
	for _, name := range w.sortedNames(res) {
		if name != "Content-Length" && name != "Transfer-Encoding" {
			for _, value := range w.header[name] {
				res.header = appendField(res.header, name, value)
			}
		}
	}
	res.SetStatus(status)
	res.header = res.header[:kept]
}

func (w *stdWriter) sortedNames(res *Response) []string {
	names := res.names[:0]
	for name := range w.header {
		names = append(names, name)
	}
	res.names = names
	if len(names) > 1 {
		slices.Sort(names)
	}
	return names
}

// exportHeader fixes the header: as in net/http, later changes to the map matter only as trailers.
func (w *stdWriter) exportHeader() {
	if !w.exported {
		w.exported = true
		w.copyHeader(w.res)
	}
}

func (w *stdWriter) copyHeader(res *Response) {
	for _, name := range w.sortedNames(res) {
		values := w.header[name]
		// The mere presence of a name stops the server from supplying that field.
		switch name {
		case "Content-Type":
			res.hasType = true
			if res.status == http.StatusNotModified {
				continue
			}
		case "Content-Length":
			res.noLength, values = true, values[:min(len(values), 1)]
		case "Content-Encoding":
			res.hasType = res.hasType || len(values) > 0 && values[0] != ""
		case "Date":
			res.hasDate = true
		case "Trailer":
			w.declared = values
		}
		res.hasTrailer = res.hasTrailer || strings.HasPrefix(name, http.TrailerPrefix)
		for _, value := range values {
			res.AddHeader(name, value)
		}
	}
}

// exportTrailer adds the fields that were announced, and those whose keys have http.TrailerPrefix.
// Where a field is sent only once, the key with the prefix wins.
func (w *stdWriter) exportTrailer(res *Response) {
	strict := res.x.dialect.strictTrailers
	var sent []string // if strict
	for key, values := range w.header {
		name, ok := strings.CutPrefix(key, http.TrailerPrefix)
		if !ok || h1.GovernsFraming(name) || strict && !httpguts.ValidTrailerHeader(name) {
			continue
		}
		if strict {
			sent = append(sent, http.CanonicalHeaderKey(name))
		}
		for _, value := range values {
			res.addTrailer(name, value)
		}
	}
	for _, list := range w.declared {
		for name := range syntax.TrailerNames(list) {
			name = http.CanonicalHeaderKey(name)
			if slices.Contains(sent, name) {
				continue
			}
			if strict {
				sent = append(sent, name)
			}
			for _, value := range w.header[name] {
				res.AddTrailer(name, value)
			}
		}
	}
}

// lock takes w.writing for a call that fixes the header. It returns nil, unlocked, if the handler has returned.
func (w *stdWriter) lock() *Response {
	w.writing.Lock()
	if w.res == nil {
		w.writing.Unlock()
		return nil
	}
	w.exportHeader()
	return w.res
}

func (w *stdWriter) Write(p []byte) (int, error) {
	res := w.lock()
	if res == nil {
		return 0, errHandlerEnded
	}
	defer w.writing.Unlock()
	if res.released && len(p) > 0 {
		res.x.session.srv.host.logMisuse("response.Write on hijacked connection")
	}
	return res.Write(p)
}

func (w *stdWriter) WriteString(s string) (int, error) { return w.Write(syntax.Bytes(s)) }

// ReadFrom does not fix the header until src yields a byte, so the handler may still answer with an error instead.
func (w *stdWriter) ReadFrom(src io.Reader) (int64, error) {
	if part, ok := asFilePart(src); ok {
		if n, sent, err := w.sendFile(part); sent {
			return n, err
		}
	}
	copied := 0
	return copyPieces(w.conn, src, func(piece []byte, _ bool) (int, error) {
		res := w.lock()
		if res == nil {
			return 0, errHandlerEnded
		}
		defer w.writing.Unlock()
		const sniffed = 512
		if copied = min(copied+len(piece), sniffed); res.committed || copied == sniffed && res.x.dialect.eagerCopy {
			return res.writeNow(piece)
		}
		return res.Write(piece)
	})
}

func (w *stdWriter) sendFile(part filePart) (n int64, sent bool, err error) {
	res := w.lock()
	if res == nil {
		return 0, true, errHandlerEnded
	}
	defer w.writing.Unlock()
	return res.x.wire.sendFile(part)
}

func (w *stdWriter) Flush() { _ = w.FlushError() }

func (w *stdWriter) FlushError() error {
	res := w.lock()
	if res == nil {
		return errHandlerEnded
	}
	defer w.writing.Unlock()
	return res.Flush()
}

// EnableFullDuplex says that the handler will read on after its response has begun. The body stays readable anyway,
// but without this a long one makes the response the connection's last.
func (w *stdWriter) EnableFullDuplex() error {
	w.writing.Lock()
	defer w.writing.Unlock()
	w.fullDuplex = true
	return nil
}

func (w *stdWriter) SetReadDeadline(t time.Time) error {
	return w.setDeadline(wire.SetReadDeadline, net.Conn.SetReadDeadline, t)
}

func (w *stdWriter) SetWriteDeadline(t time.Time) error {
	return w.setDeadline(wire.setWriteDeadline, net.Conn.SetWriteDeadline, t)
}

func (w *stdWriter) setDeadline(onWire func(wire, time.Time), onConn func(net.Conn, time.Time) error, t time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.hijacked != nil:
		return onConn(w.hijacked, t)
	case w.x == nil:
		return errHandlerEnded
	}
	onWire(w.x.wire, t)
	return nil
}

// CloseNotify is for frameworks that are older than contexts.
func (w *stdWriter) CloseNotify() <-chan bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.notify == nil {
		notify, ctx := make(chan bool, 1), w.ctx
		closesWithHandler := w.x != nil && w.x.dialect.sharesConn
		context.AfterFunc(ctx, func() {
			if ctx.gone.Load() || closesWithHandler {
				notify <- true
			}
		})
		w.notify = notify
	}
	return w.notify
}

// end cuts off whatever the handler has left running from the state that the next request will use.
func (w *stdWriter) end() {
	w.ctx.end()
	w.writing.Lock() // A write under way is bounded by WriteTimeout, or by the deadline, which still runs.
	if res := w.res; !res.released {
		w.answered = w.exported
		w.exportHeader()
		if res.committed || res.hasTrailer || res.x.dialect.framesBody || len(w.header) != len(res.names) {
			w.exportTrailer(res)
		}
	}
	w.res = nil
	w.writing.Unlock()
	w.mu.Lock()
	w.x = nil
	w.mu.Unlock()
	w.body.stop()
}
