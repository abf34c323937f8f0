package http1

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// stdWriter is the http.ResponseWriter over a Response.
type stdWriter struct {
	srv    *server
	conn   *endpoint.Conn
	ctx    *requestContext
	body   *stdBody // nil if the request has none
	header http.Header

	// Under writing, which is held across each use of res. A goroutine that outlives its handler
	// would otherwise write into the response of whichever client has res next.
	writing  sync.Mutex
	res      *Response // nil once the handler has returned
	declared []string  // the Trailer fields, as they were when the header was fixed
	exported bool      // the header is fixed

	// Under mu, since deadlines may be set from any goroutine, also during a write.
	mu              sync.Mutex
	timer           *time.Timer
	hasReadDeadline bool
	ended           bool
	expired         atomic.Bool
}

func (w *stdWriter) native() (*Response, *Request, bool) {
	w.writing.Lock()
	defer w.writing.Unlock()
	if w.res == nil {
		return nil, nil, false
	}
	return w.res, w.res.req, true
}

func (w *stdWriter) Header() http.Header {
	if w.header == nil {
		w.header = make(http.Header)
	}
	return w.header
}

func (w *stdWriter) WriteHeader(status int) {
	w.writing.Lock()
	defer w.writing.Unlock()
	res := w.res
	if res == nil || w.exported {
		return
	}
	if !isInterim(status) {
		res.SetStatus(status)
		w.exportHeader()
		return
	}
	// The map goes on changing, so the final response reads it afresh.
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
	if res.names = names; len(names) > 1 {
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
		case "Content-Encoding":
			res.hasType = res.hasType || len(values) > 0 && values[0] != ""
		case "Date":
			res.hasDate = true
		case "Trailer":
			w.declared = values
		}
		res.wantsChunks = res.wantsChunks || strings.HasPrefix(name, http.TrailerPrefix)
		for _, value := range values {
			res.AddHeader(name, value)
		}
	}
}

func (w *stdWriter) exportTrailer(res *Response) {
	for _, list := range w.declared {
		for list != "" {
			var name string
			name, list = nextItem(list)
			for _, value := range w.header.Values(name) {
				res.AddTrailer(name, value)
			}
		}
	}
	for key, values := range w.header {
		if name, ok := strings.CutPrefix(key, http.TrailerPrefix); ok {
			for _, value := range values {
				res.AddTrailer(name, value)
			}
		}
	}
}

// write runs one call that fixes the header and may send.
func (w *stdWriter) write(call func(*Response) error) error {
	w.writing.Lock()
	defer w.writing.Unlock()
	if w.res == nil {
		return errHandlerEnded
	}
	if w.expired.Load() {
		return os.ErrDeadlineExceeded
	}
	w.exportHeader()
	err := call(w.res)
	if err != nil && w.expired.Load() {
		return os.ErrDeadlineExceeded
	}
	return err
}

func (w *stdWriter) Write(p []byte) (n int, err error) {
	err = w.write(func(res *Response) (err error) {
		n, err = res.Write(p)
		return err
	})
	return n, err
}

func (w *stdWriter) WriteString(s string) (n int, err error) {
	err = w.write(func(res *Response) (err error) {
		n, err = res.WriteString(s)
		return err
	})
	return n, err
}

// ReadFrom does not fix the header until src yields a byte, so the handler may still answer with an error instead.
func (w *stdWriter) ReadFrom(src io.Reader) (n int64, err error) {
	part, direct := asFilePart(src)
	if direct {
		err = w.write(func(res *Response) (err error) {
			if direct = res.canSendFile(); direct {
				n, err = res.sendFile(part)
			}
			return err
		})
	}
	if direct {
		return n, err
	}
	return w.srv.copy(w, src)
}

func (w *stdWriter) Flush()            { _ = w.FlushError() }
func (w *stdWriter) FlushError() error { return w.write((*Response).Flush) }

// EnableFullDuplex has nothing to do: the body stays readable after the response has begun.
func (w *stdWriter) EnableFullDuplex() error { return nil }

func (w *stdWriter) SetReadDeadline(t time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return errHandlerEnded
	}
	w.hasReadDeadline = true
	w.conn.SetReadDeadline(t)
	return nil
}

// SetWriteDeadline makes writes fail from t on. One that is waiting then can be freed only by a reset.
func (w *stdWriter) SetWriteDeadline(t time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return errHandlerEnded
	}
	w.stopTimer()
	w.expired.Store(false)
	if wait := time.Until(t); wait > 0 {
		var timer *time.Timer
		timer = time.AfterFunc(wait, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			if w.timer == timer {
				w.expire()
			}
		})
		w.timer = timer
	} else if !t.IsZero() {
		w.expire()
	}
	return nil
}

func (w *stdWriter) expire() {
	if w.expired.Store(true); w.writing.TryLock() {
		w.writing.Unlock()
	} else {
		w.conn.Abort(os.ErrDeadlineExceeded)
	}
}

func (w *stdWriter) stopTimer() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func (w *stdWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.writing.Lock()
	defer w.writing.Unlock()
	res := w.res
	if res == nil {
		return nil, nil, errHandlerEnded
	}
	if w.exported || res.err != nil {
		if err := res.send(nil, false); err != nil {
			return nil, nil, err
		}
	}
	w.body.stop()
	w.ctx.detached.Store(true)
	conn, err := w.conn.Detach()
	if err != nil {
		w.ctx.end()
		return nil, nil, err
	}
	res.release()
	if unread := res.req.body.arrived; len(unread) > 0 {
		conn = &prefixedConn{conn, io.MultiReader(bytes.NewReader(bytes.Clone(unread)), conn)}
	}
	return conn, bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn)), nil
}

// prefixedConn gives a hijacker the part of the body that had left the connection's buffer but was not read.
type prefixedConn struct {
	net.Conn
	input io.Reader
}

func (c *prefixedConn) Read(p []byte) (int, error) { return c.input.Read(p) }

// CloseWrite is what every detached connection has, and what a tunnel needs to pass a half-close on.
func (c *prefixedConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// end cuts off whatever the handler has left running from the state that the next request will use.
func (w *stdWriter) end() {
	w.ctx.end()
	w.writing.Lock() // A write under way is bounded by WriteTimeout, and by the deadline, which still runs.
	res := w.res
	w.exportHeader()
	if res.wantsChunks || res.chunked {
		w.exportTrailer(res)
	}
	w.res = nil
	w.writing.Unlock()

	w.mu.Lock()
	w.ended = true
	w.stopTimer()
	if w.hasReadDeadline {
		w.conn.SetReadDeadline(time.Time{})
	}
	w.mu.Unlock()
	w.body.stop()
}
