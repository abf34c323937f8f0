package http1

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"os"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1/internal/h1"
)

const (
	// A body that the handler has left unread is skipped to save the connection, if that takes no more than this.
	maxDiscard     = 256 << 10
	discardTimeout = 2 * time.Second
	// Up to joinedBody, copying a body behind its head costs less than a write in pieces.
	joinedBody = 4 << 10
)

// A textExchange is the wire of HTTP/1. It has the connection to itself.
type textExchange struct {
	exchange
	chunks      h1.Chunks // of the request
	deadlines   deadlines
	unframed    atomic.Bool // the response's body ends where the connection does
	chunked     bool        // the response's body is in chunks
	interrupted bool        // a read of the body outlived its handler, and was called off
}

func (s *session) newText() *textExchange {
	x, ok := s.srv.texts.Get().(*textExchange)
	if !ok {
		x = new(textExchange)
		x.attach(x)
	}
	x.begin(s, http11)
	return x
}

func (x *textExchange) release() {
	srv := x.session.srv
	x.endDeadlines()
	if !x.req.body.inline {
		x.chunks.Reset()
	}
	if x.unframed.Load() {
		x.unframed.Store(false)
	}
	x.chunked, x.interrupted = false, false
	x.reset()
	srv.texts.Put(x)
}

func (x *textExchange) run() {
	var began time.Time
	if hooks := x.session.hooks; hooks != nil {
		began, hooks.began = hooks.began, time.Time{}
		defer hooks.writer.Store(nil)
	}
	x.exchange.run(began)
}

func (x *textExchange) adapt(w *stdWriter, r *http.Request) http.ResponseWriter {
	if pragma := r.Header["Pragma"]; pragma != nil && pragma[0] == "no-cache" && r.Header["Cache-Control"] == nil {
		r.Header["Cache-Control"] = []string{"no-cache"}
	}
	if hooks := x.session.hooks; hooks != nil {
		hooks.writer.Store(w)
	}
	return connWriter{w}
}

func (x *textExchange) Waited() time.Duration { return x.conn.Waited() }
func (x *textExchange) SendContinue()         { _, _ = x.conn.WriteString("HTTP/1.1 100 Continue\r\n\r\n") }
func (x *textExchange) CloseRead()            {} // The rest of the body must still be skipped.

// parse fills the request from the start of buf. It returns the length of the head, together with the body if all of
// that is there, or 0 if the head is unfinished.
func (x *textExchange) parse(buf []byte) (int, error) {
	head, limits := &x.req.head, &x.session.srv.limits
	n, err := head.Parse(buf, limits)
	if n == 0 {
		return 0, blame(err)
	}
	if head.Minor == 0 {
		x.dialect = http10
	}
	n += x.req.body.begin(head.Length, buf[n:])
	if !x.req.body.inline {
		x.chunks.Source, x.chunks.Conn, x.chunks.Limits = x.conn, x.conn, limits
	}
	return n, nil
}

func (x *textExchange) readBody(p []byte) (int, error) {
	b := &x.req.body
	if b.remain == 0 {
		size, err := x.chunks.Next(&b.trailer)
		if size == 0 {
			b.err = cmp.Or(blame(err), io.EOF)
			return 0, b.err
		}
		b.remain = size
	}
	n, err := x.chunks.Source.Read(p[:min(int64(len(p)), b.remain)])
	b.remain -= int64(n)
	if b.remain == 0 && !b.unsized {
		b.err = io.EOF
	} else if err != nil {
		b.err = blame(err)
	}
	return n, b.err
}

// sendInterim spares a client of HTTP/1.0, which would take the head for the final one.
func (x *textExchange) sendInterim(status int) {
	w := &x.res
	if x.req.head.Major != 1 || x.req.head.Minor > 0 {
		w.out = append(append(x.appendStatusLine(w.out[:0], status), w.header...), "\r\n"...)
		x.write(w.out)
	}
}

func (x *textExchange) send(first bool, body, more []byte, last bool) {
	w := &x.res
	out := w.out[:0]
	if first {
		out = x.appendHead(out, last)
	}
	size := len(body) + len(more)
	if x.chunked && size > 0 {
		out = append(strconv.AppendInt(out, int64(size), 16), "\r\n"...)
	}
	if len(body) <= joinedBody {
		out, body = append(out, body...), nil
	}
	split := len(out)
	if x.chunked && size > 0 {
		out = append(out, "\r\n"...)
	}
	if x.chunked && last {
		out = append(append(append(out, "0\r\n"...), w.trailer...), "\r\n"...)
	}
	w.out = out

	if len(body)+len(more) > 0 {
		x.write(out[:split], body, more, out[split:])
	} else if len(out) > 0 {
		x.write(out)
	}
}

func (x *textExchange) write(pieces ...[]byte) {
	x.inTime(func() error { return x.conn.Writev(pieces...) })
}

// sendFile waits for the client, because the connection reads the file as that takes it, and the handler may change
// the file once the copy has returned.
func (x *textExchange) sendFile(part filePart) (int64, bool, error) {
	w, n := &x.res, part.src.N
	if w.length < 0 || !w.hasType || x.chunked || w.needsChunks() {
		return 0, false, nil
	}
	if err := w.admit(n); err != nil {
		return 0, true, err
	}
	if w.send(nil, false) == nil && !w.silent {
		x.inTime(func() error { return x.conn.SendFile(part.file, part.offset, n) })
		x.flush()
	}
	if w.err != nil {
		return 0, true, w.err
	}
	w.passed += n
	part.src.N = 0
	_, err := part.file.Seek(n, io.SeekCurrent)
	return n, true, err
}

func (x *textExchange) flush() {
	if x.res.err == nil {
		x.inTime(func() error { return x.conn.Flush(context.Background()) })
	}
}

// appendHead settles the framing, by RFC 9112 section 6, and appends the head.
func (x *textExchange) appendHead(out []byte, last bool) []byte {
	req, w := &x.req, &x.res
	out = append(x.appendStatusLine(out, w.status), w.header...)
	switch {
	case !allowsBody(w.status):
	case w.status < 300 && string(req.head.Method) == http.MethodConnect:
		w.close = true // what follows is a tunnel, which has no framing and no further request
		x.unframed.Store(true)
		return append(out, "\r\n"...)
	case w.length >= 0 && !w.needsChunks():
		out = append(strconv.AppendInt(append(out, "Content-Length: "...), w.length, 10), "\r\n"...)
	case w.silent:
	case req.head.Minor > 0 && (w.wantsChunks || !w.refusesChunks):
		x.chunked = true
		out = append(out, "Transfer-Encoding: chunked\r\n"...)
	default:
		w.close = true
		x.unframed.Store(true)
	}

	w.close = x.closes() || !last && x.leavesBodyInTheWay()
	switch {
	case w.status == http.StatusSwitchingProtocols:
		w.close = true // unless the connection is handed over
		if !w.hasConnection {
			out = append(out, "Connection: Upgrade\r\n"...)
		}
	case w.close && req.head.Minor == 0 && x.std != nil && !w.wantsClose: // Closing is the default there, and net/http does not say it.
	case w.close:
		out = append(out, "Connection: close\r\n"...)
	case req.head.Minor == 0 || w.wantsKeepAlive:
		out = append(out, "Connection: keep-alive\r\n"...)
	}
	return append(out, "\r\n"...)
}

// closes reports whether something other than the request's body makes this response the connection's last.
func (x *textExchange) closes() bool {
	return x.res.close || x.res.wantsClose || x.req.head.Close || x.session.takesNoMore()
}

// leavesBodyInTheWay reports whether a head that leaves while the handler runs must announce a close, because more of
// the request's body seems to be unread than is worth skipping. If the handler means to read on, it need not.
func (x *textExchange) leavesBodyInTheWay() bool {
	unread := x.unread.Load()
	switch {
	case x.req.body.inline || unread == readToEnd:
		return false
	case unread == readFailed:
		return true
	case x.std != nil && x.std.fullDuplex, x.std == nil && unread != notBegun:
		return false
	case unread == unknownRest:
		// This is how http.MaxBytesReader leaves a body that is over its limit, and its rest may never end.
		return x.std.body.stoppedShort.Load()
	case unread == notBegun:
		unread = x.req.head.Length
	}
	return unread > maxDiscard
}

func (x *textExchange) appendStatusLine(out []byte, status int) []byte {
	version := "HTTP/1.1 "
	if x.req.head.Minor == 0 && x.std != nil {
		version = "HTTP/1.0 " // as net/http answers
	} else if status == http.StatusOK {
		return append(out, "HTTP/1.1 200 OK\r\n"...)
	}
	out = append(strconv.AppendInt(append(out, version...), int64(status), 10), ' ')
	if text := http.StatusText(status); text != "" {
		out = append(out, text...)
	} else {
		out = strconv.AppendInt(append(out, "status code "...), int64(status), 10)
	}
	return append(out, "\r\n"...)
}

// discardBody skips what the handler has left of the request's body, if that is quick, and reports whether it did.
func (x *textExchange) discardBody() bool {
	if body := &x.req.body; body.err == nil && (!x.req.head.Expects || x.withdrawContinue()) {
		x.conn.SetReadDeadline(time.Now().Add(discardTimeout))
		body.discard(maxDiscard)
		x.conn.SetReadDeadline(time.Time{})
	}
	return x.req.body.ended()
}

// finish completes the response after the handler has returned, and closes the connection if it must.
func (x *textExchange) finish() {
	w, body := &x.res, &x.req.body
	var seen error
	unread := !body.ended()
	if unread {
		// The body is settled first, so that a fault in it can still be answered and a close can still be announced.
		seen = body.err
		if !w.committed && (x.closes() || !x.discardBody()) {
			w.close = true
		}
		if fault := x.verdict(seen); fault != nil {
			if w.committed {
				_ = w.send(nil, false) // kept in w.err
			} else {
				w.answerWith(fault)
			}
			x.breakOff(fault)
			return
		}
	}
	// Only a body that does not end tells the client that it is not what was declared.
	whole := w.complete()
	if w.send(nil, whole) == nil && x.deadlines.used.Load() {
		x.flush() // under the handler's deadline, before the server's timeout returns
	}
	keep := whole && !w.close && w.err == nil
	if keep && unread {
		body.discard(math.MaxInt64) // The head has promised to keep the connection.
		keep, seen = body.ended(), body.failure()
	}

	switch {
	case keep:
	case errors.Is(w.err, os.ErrDeadlineExceeded):
		x.breakOff(errWriteDeadline)
	case w.err != nil && x.unframed.Load():
		x.breakOff(w.err)
	case isClientsFault(seen) && !x.interrupted:
		closeFor(x.conn, seen)
	default:
		_ = x.conn.Close()
	}
}

// breakOff closes the connection before the response has ended. Framing shows the client that it is cut. A body that
// has none needs a reset, with no FIN before it.
func (x *textExchange) breakOff(cause error) {
	if x.unframed.Load() {
		x.conn.Abort(cause)
	} else {
		closeFor(x.conn, cause)
	}
}

func (x *textExchange) abort() {
	if x.unframed.Load() {
		x.conn.Abort(http.ErrAbortHandler)
	}
}

func (x *textExchange) upgrade() (*endpoint.Conn, error) {
	if x.req.head.Minor == 0 {
		return nil, errNoUpgrade
	}
	if x.std != nil {
		x.std.body.stop()
	}
	// The body is part of the request, not of the new protocol.
	x.req.invite()
	if !x.discardBody() {
		if x.req.body.err == nil {
			return nil, errLongBody
		}
		return nil, x.req.body.err
	}
	x.res.status = http.StatusSwitchingProtocols
	if err := x.res.send(nil, true); err != nil {
		return nil, err
	}
	x.handOver()
	x.conn.SetIdleTimeout(0)
	return x.conn, nil
}

// handOver ends HTTP's use of the connection.
func (x *textExchange) handOver() {
	w := &x.res
	w.committed, w.released, w.limit, w.err = true, true, 0, http.ErrHijacked
	x.endDeadlines()
	x.session.release()
}

// watch counts a client's FIN as leaving only once the body has been read, as net/http does. Before that it may be
// a half-close behind a complete request.
func (x *textExchange) watch(c *requestContext, stay bool) {
	switch {
	case c.unread && c.conn.Context().Err() != nil, !c.unread && isClosed(c.conn.PeerDone()):
		c.connEnded()
	case stay:
		c.watched = true
		if c.unread {
			c.bodyRead = make(chan struct{})
		}
		go c.watchConn(c.bodyRead)
	}
}

func (c *requestContext) watchConn(bodyRead <-chan struct{}) {
	if bodyRead != nil {
		select {
		case <-bodyRead:
		case <-c.conn.Context().Done():
		case <-c.inner.Done():
			return
		}
	}
	select {
	case <-c.conn.PeerDone():
		c.connEnded()
	case <-c.inner.Done():
	}
}

func (c *requestContext) connEnded() {
	if !c.detached.Load() {
		c.clientGone()
	}
}
