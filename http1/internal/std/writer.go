package std

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/syntax"
)

var errHandlerEnded = errors.New("http1: response used after its handler returned")

// A writer is the http.ResponseWriter over a Response. A goroutine that outlives its handler must not reach the
// exchange, which by then is another client's, so the two ways to it are cut under their locks.
type writer struct {
	ctx    *exchange.Context
	body   *Body       // nil if the request has none
	log    *log.Logger // for misuse, or nil
	header http.Header

	// Under writing, which is held across each use of res.
	writing    sync.Mutex
	res        *exchange.Response // nil once the handler has returned
	declared   []string           // the Trailer fields, as they were when the header was fixed
	exported   bool               // the header is fixed
	answered   bool               // by the handler itself
	fullDuplex bool

	// Under mu, since deadlines may be set from any goroutine, also during a write.
	mu       sync.Mutex
	x        *exchange.Exchange // nil once the handler has returned. Whoever has found res may read it too.
	hijacked net.Conn
	notify   chan bool
}

// connWriter is the ResponseWriter of an exchange that owns its connection, and streamWriter that of any other.
// Handlers test for their methods.
type (
	connWriter   struct{ *writer }
	streamWriter struct{ *writer }
)

// Push does as net/http does for a client that has switched pushing off.
func (streamWriter) Push(string, *http.PushOptions) error { return http.ErrNotSupported }

func (w *writer) Header() http.Header {
	if w.header == nil {
		w.header = make(http.Header)
	}
	return w.header
}

func (w *writer) WriteHeader(status int) {
	w.writing.Lock()
	defer w.writing.Unlock()
	switch res := w.res; {
	case res == nil:
	case res.Released:
		w.logMisuse("response.WriteHeader on hijacked connection")
	case w.exported:
		w.logMisuse("superfluous response.WriteHeader call")
	case res.IsInterim(status):
		w.writeInterim(res, status)
	default:
		res.SetStatus(status)
		w.exportHeader()
	}
}

// writeInterim leaves the header open. The map goes on changing, so the final response reads it afresh.
func (w *writer) writeInterim(res *exchange.Response, status int) {
	kept := len(res.Header)
	for _, name := range w.sortedNames(res) {
		if name != "Content-Length" && name != "Transfer-Encoding" {
			for _, value := range w.header[name] {
				res.Header = exchange.AppendField(res.Header, name, value)
			}
		}
	}
	res.SetStatus(status)
	res.Header = res.Header[:kept]
}

func (w *writer) sortedNames(res *exchange.Response) []string {
	names := res.Names[:0]
	for name := range w.header {
		names = append(names, name)
	}
	res.Names = names
	if len(names) > 1 {
		slices.Sort(names)
	}
	return names
}

// exportHeader fixes the header: as in net/http, later changes to the map matter only as trailers.
func (w *writer) exportHeader() {
	if !w.exported {
		w.exported = true
		w.copyHeader(w.res)
	}
}

func (w *writer) copyHeader(res *exchange.Response) {
	for _, name := range w.sortedNames(res) {
		values := w.header[name]
		// The mere presence of a name stops the server from supplying that field.
		switch name {
		case "Content-Type":
			res.HasType = true
			if res.Status == http.StatusNotModified {
				continue
			}
		case "Content-Length":
			res.NoLength, values = true, values[:min(len(values), 1)]
		case "Content-Encoding":
			res.HasType = res.HasType || len(values) > 0 && values[0] != ""
		case "Date":
			res.HasDate = true
		case "Trailer":
			w.declared = values
		}
		res.HasTrailer = res.HasTrailer || strings.HasPrefix(name, http.TrailerPrefix)
		for _, value := range values {
			res.AddHeader(name, value)
		}
	}
}

// exportTrailer adds the fields that were announced, and those whose keys have http.TrailerPrefix.
// Where a field is sent only once, the key with the prefix wins.
func (w *writer) exportTrailer(res *exchange.Response) {
	strict := w.x.Dialect.StrictTrailers
	sent := make([]string, 0, 8) // if strict
	for key, values := range w.header {
		name, ok := strings.CutPrefix(key, http.TrailerPrefix)
		if !ok || syntax.GovernsFraming(name) || strict && !httpguts.ValidTrailerHeader(name) {
			continue
		}
		if strict {
			sent = append(sent, http.CanonicalHeaderKey(name))
		}
		for _, value := range values {
			res.ForceTrailer(name, value)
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
func (w *writer) lock() *exchange.Response {
	w.writing.Lock()
	if w.res == nil {
		w.writing.Unlock()
		return nil
	}
	w.exportHeader()
	return w.res
}

func (w *writer) Write(p []byte) (int, error) {
	res := w.lock()
	if res == nil {
		return 0, errHandlerEnded
	}
	defer w.writing.Unlock()
	if res.Released && len(p) > 0 {
		w.logMisuse("response.Write on hijacked connection")
	}
	return res.Write(p)
}

func (w *writer) WriteString(s string) (int, error) { return w.Write(syntax.Bytes(s)) }

// ReadFrom does not fix the header until src yields a byte, so the handler may still answer with an error instead.
func (w *writer) ReadFrom(src io.Reader) (int64, error) {
	if part, ok := exchange.AsFilePart(src); ok {
		if n, sent, err := w.sendFile(part); sent {
			return n, err
		}
	}
	copied := 0
	return exchange.CopyPieces(w.ctx.Conn, src, func(piece []byte, _ bool) (int, error) {
		res := w.lock()
		if res == nil {
			return 0, errHandlerEnded
		}
		defer w.writing.Unlock()
		const sniffed = 512
		copied = min(copied+len(piece), sniffed)
		if res.Committed || copied == sniffed && w.x.Dialect.EagerCopy {
			return res.WriteNow(piece)
		}
		return res.Write(piece)
	})
}

func (w *writer) sendFile(part exchange.FilePart) (n int64, sent bool, err error) {
	res := w.lock()
	if res == nil {
		return 0, true, errHandlerEnded
	}
	defer w.writing.Unlock()
	if owner, ok := w.x.Wire.(exchange.Owner); ok {
		return owner.SendFile(part)
	}
	return 0, false, nil
}

func (w *writer) Flush() { _ = w.FlushError() }

func (w *writer) FlushError() error {
	res := w.lock()
	if res == nil {
		return errHandlerEnded
	}
	defer w.writing.Unlock()
	return res.Flush()
}

// EnableFullDuplex says that the handler will read on after its response has begun. The body stays readable anyway,
// but without this a long one makes the response the connection's last.
func (w *writer) EnableFullDuplex() error {
	w.writing.Lock()
	defer w.writing.Unlock()
	w.fullDuplex = true
	return nil
}

func (w *writer) SetReadDeadline(t time.Time) error {
	return w.setDeadline(exchange.Wire.SetReadDeadline, net.Conn.SetReadDeadline, t)
}

func (w *writer) SetWriteDeadline(t time.Time) error {
	return w.setDeadline(exchange.Wire.SetWriteDeadline, net.Conn.SetWriteDeadline, t)
}

func (w *writer) setDeadline(onWire func(exchange.Wire, time.Time), onConn func(net.Conn, time.Time) error, t time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.hijacked != nil:
		return onConn(w.hijacked, t)
	case w.x == nil:
		return errHandlerEnded
	}
	onWire(w.x.Wire, t)
	return nil
}

// CloseNotify is for frameworks that are older than contexts.
func (w *writer) CloseNotify() <-chan bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.notify == nil {
		notify, ctx := make(chan bool, 1), w.ctx
		closesWithHandler := w.x != nil && w.x.Dialect.SharesConn
		context.AfterFunc(ctx, func() {
			if ctx.Gone() || closesWithHandler {
				notify <- true
			}
		})
		w.notify = notify
	}
	return w.notify
}

// end cuts off whatever the handler has left running from the state that the next request will use.
func (w *writer) end() {
	w.ctx.End()
	w.writing.Lock() // A write under way is bounded by WriteTimeout, or by the deadline, which still runs.
	if res := w.res; !res.Released {
		w.answered = w.exported
		w.exportHeader()
		if res.Committed || res.HasTrailer || w.x.Dialect.FramesBody || len(w.header) != len(res.Names) {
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

// logMisuse reports a call that has no effect, in net/http's words.
func (w *writer) logMisuse(what string) {
	if w.log == nil {
		return
	}
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers[:])])
	frame, more := frames.Next()
	ours := strings.TrimSuffix(frame.Function, "(*writer).logMisuse")
	for more && (strings.HasPrefix(frame.Function, ours) || strings.HasPrefix(frame.Function, "net/http.")) {
		frame, more = frames.Next()
	}
	w.log.Printf("http: %s from %s (%s:%d)", what, frame.Function, path.Base(frame.File), frame.Line)
}
