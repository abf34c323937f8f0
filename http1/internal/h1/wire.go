package h1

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

	"github.com/wharf/wharf/http1/internal/exchange"
)

const (
	// A body that the handler has left unread is skipped to save the connection, if that takes no more than this.
	maxDiscard     = 256 << 10
	discardTimeout = 2 * time.Second
	// Up to joinedBody, copying a body behind its head costs less than a write in pieces.
	joinedBody = 4 << 10
)

var errLongBody = errors.New("http1: cannot upgrade with a long request body unread")

// dialect has no transfer codings in HTTP/1.0.
func dialect(codings bool) exchange.Dialect {
	return exchange.Dialect{StdBuffer: 2 << 10, EagerCopy: true, Codings: codings}
}

// A wire carries an exchange, which has the connection to itself.
type wire struct {
	exchange.Exchange
	session     *session
	chunks      chunks // of the request
	deadlines   deadlines
	unframed    atomic.Bool // the response's body ends where the connection does
	chunked     bool        // the response's body is in chunks
	interrupted bool        // a read of the body outlived its handler, and was called off
}

func (s *session) newWire() *wire {
	x, ok := s.srv.wires.Get().(*wire)
	if !ok {
		x = new(wire)
		x.Attach(x)
	}
	x.session = s
	x.Begin(&s.Link, dialect(true))
	return x
}

func (x *wire) release() {
	srv := x.session.srv
	x.endDeadlines()
	if !x.Body.Inline {
		x.chunks.Reset()
	}
	if x.unframed.Load() {
		x.unframed.Store(false)
	}
	x.chunked, x.interrupted = false, false
	x.session = nil
	x.End()
	srv.wires.Put(x)
}

func (x *wire) Adapt(r *http.Request) {
	if pragma := r.Header["Pragma"]; pragma != nil && pragma[0] == "no-cache" && r.Header["Cache-Control"] == nil {
		r.Header["Cache-Control"] = []string{"no-cache"}
	}
}

func (x *wire) Waited() time.Duration { return x.Conn.Waited() }
func (x *wire) SendContinue()         { _, _ = x.Conn.WriteString("HTTP/1.1 100 Continue\r\n\r\n") }
func (x *wire) CloseRead()            {} // The rest of the body must still be skipped.

// parse fills the request from the start of buf. It returns the length of the head, together with the body if all of
// that is there, or 0 if the head is unfinished.
func (x *wire) parse(buf []byte) (int, error) {
	head, limits := &x.Head, &x.Server.Config
	n, err := parseHead(head, buf, limits)
	if n == 0 {
		return 0, err
	}
	if head.Minor == 0 {
		x.Dialect = dialect(false)
	}
	n += x.Body.Begin(head.Length, buf[n:])
	if !x.Body.Inline {
		x.chunks.Source, x.chunks.Conn, x.chunks.Limits = x.Conn, x.Conn, limits
	}
	return n, nil
}

func (x *wire) ReadBody(p []byte) (int, error) {
	b := &x.Body
	if b.Remain == 0 {
		size, err := x.chunks.Next(&b.Trailer)
		if size == 0 {
			b.Err = cmp.Or(exchange.Blame(err), io.EOF)
			return 0, b.Err
		}
		b.Remain = size
	}
	n, err := x.chunks.Source.Read(p[:min(int64(len(p)), b.Remain)])
	b.Remain -= int64(n)
	if b.Remain == 0 && !b.Unsized {
		b.Err = io.EOF
	} else if err != nil {
		b.Err = exchange.Blame(err)
	}
	return n, b.Err
}

// SendInterim spares a client of HTTP/1.0, which would take the head for the final one.
func (x *wire) SendInterim(status int) {
	w := &x.Response
	if x.Head.Major != 1 || x.Head.Minor > 0 {
		w.Out = append(append(x.appendStatusLine(w.Out[:0], status), w.Header...), "\r\n"...)
		x.write(w.Out)
	}
}

func (x *wire) Send(first bool, body, more []byte, last bool) {
	w := &x.Response
	out := w.Out[:0]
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
		out = append(append(append(out, "0\r\n"...), w.Trailer...), "\r\n"...)
	}
	w.Out = out

	if len(body)+len(more) > 0 {
		x.write(out[:split], body, more, out[split:])
	} else if len(out) > 0 {
		x.write(out)
	}
}

func (x *wire) write(pieces ...[]byte) {
	x.inTime(func() error { return x.Conn.Writev(pieces...) })
}

// SendFile waits for the client, because the connection reads the file as that takes it, and the handler may change
// the file once the copy has returned.
func (x *wire) SendFile(part exchange.FilePart) (int64, bool, error) {
	w, n := &x.Response, part.Source.N
	if w.Length < 0 || !w.HasType || x.chunked || w.NeedsChunks() {
		return 0, false, nil
	}
	if err := w.Admit(n); err != nil {
		return 0, true, err
	}
	if w.Send(nil, false) == nil && !w.Silent {
		x.inTime(func() error { return x.Conn.SendFile(part.File, part.Offset, n) })
		x.Flush()
	}
	if w.Err != nil {
		return 0, true, w.Err
	}
	w.Passed += n
	part.Source.N = 0
	_, err := part.File.Seek(n, io.SeekCurrent)
	return n, true, err
}

func (x *wire) Flush() {
	if x.Response.Err == nil {
		x.inTime(func() error { return x.Conn.Flush(context.Background()) })
	}
}

// appendHead settles the framing, by RFC 9112 section 6, and appends the head.
func (x *wire) appendHead(out []byte, last bool) []byte {
	w := &x.Response
	out = append(x.appendStatusLine(out, w.Status), w.Header...)
	switch {
	case !exchange.AllowsBody(w.Status):
	case w.Status < 300 && string(x.Head.Method) == http.MethodConnect:
		w.Close = true // what follows is a tunnel, which has no framing and no further request
		x.unframed.Store(true)
		return append(out, "\r\n"...)
	case w.Length >= 0 && !w.NeedsChunks():
		out = append(strconv.AppendInt(append(out, "Content-Length: "...), w.Length, 10), "\r\n"...)
	case w.Silent:
	case x.Head.Minor > 0 && (w.WantsChunks || !w.RefusesChunks):
		x.chunked = true
		out = append(out, "Transfer-Encoding: chunked\r\n"...)
	default:
		w.Close = true
		x.unframed.Store(true)
	}

	// A head that leaves while the handler runs cannot wait to see whether the body can be skipped.
	w.Close = x.closes() || !last && x.LeavesUnread(maxDiscard)
	switch {
	case w.Status == http.StatusSwitchingProtocols:
		w.Close = true // unless the connection is handed over
		if !w.HasConnection {
			out = append(out, "Connection: Upgrade\r\n"...)
		}
	case w.Close && x.Head.Minor == 0 && x.Std != nil && !w.WantsClose: // Closing is the default there, and net/http does not say it.
	case w.Close:
		out = append(out, "Connection: close\r\n"...)
	case x.Head.Minor == 0 || w.WantsKeepAlive:
		out = append(out, "Connection: keep-alive\r\n"...)
	}
	return append(out, "\r\n"...)
}

// closes reports whether something other than the request's body makes this response the connection's last.
func (x *wire) closes() bool {
	return x.Response.Close || x.Response.WantsClose || x.Head.Close || x.session.takesNoMore()
}

func (x *wire) appendStatusLine(out []byte, status int) []byte {
	version := "HTTP/1.1 "
	if x.Head.Minor == 0 && x.Std != nil {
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
func (x *wire) discardBody() bool {
	if body := &x.Body; body.Err == nil && x.WithdrawContinue() {
		x.Conn.SetReadDeadline(time.Now().Add(discardTimeout))
		body.Discard(maxDiscard)
		x.Conn.SetReadDeadline(time.Time{})
	}
	return x.Body.Ended()
}

// finish completes the response after the handler has returned, and closes the connection if it must.
func (x *wire) finish() {
	w, body := &x.Response, &x.Body
	var seen error
	unread := !body.Ended()
	if unread {
		// The body is settled first, so that a fault in it can still be answered and a close can still be announced.
		seen = body.Err
		if !w.Committed && (x.closes() || !x.discardBody()) {
			w.Close = true
		}
		if fault := x.Verdict(seen); fault != nil {
			if w.Committed {
				_ = w.Send(nil, false) // kept in w.Err
			} else {
				w.AnswerWith(fault)
			}
			x.breakOff(fault)
			return
		}
	}
	// Only a body that does not end tells the client that it is not what was declared.
	whole := w.Complete()
	if w.Send(nil, whole) == nil && x.deadlines.write.Load() {
		x.Flush() // under the handler's deadline, before the server's timeout returns
	}
	keep := whole && !w.Close && w.Err == nil
	if keep && unread {
		body.Discard(math.MaxInt64) // The head has promised to keep the connection.
		keep, seen = body.Ended(), body.Failure()
	}

	switch {
	case keep:
	case errors.Is(w.Err, os.ErrDeadlineExceeded):
		x.breakOff(errWriteDeadline)
	case w.Err != nil && x.unframed.Load():
		x.breakOff(w.Err)
	case isClientsFault(seen) && !x.interrupted:
		closeFor(x.Conn, seen)
	default:
		_ = x.Conn.Close()
	}
}

// breakOff closes the connection before the response has ended. Framing shows the client that it is cut. A body that
// has none needs a reset, with no FIN before it.
func (x *wire) breakOff(cause error) {
	if x.unframed.Load() {
		x.Conn.Abort(cause)
	} else {
		closeFor(x.Conn, cause)
	}
}

func (x *wire) Abort() {
	if x.unframed.Load() {
		x.Conn.Abort(http.ErrAbortHandler)
	}
}

func (x *wire) Upgrade() error {
	if x.Head.Minor == 0 {
		return exchange.ErrNoUpgrade
	}
	if x.Std != nil {
		x.Std.StopReading()
	}
	// The body is part of the request, not of the new protocol.
	x.Invite()
	if !x.discardBody() {
		return cmp.Or(x.Body.Err, errLongBody)
	}
	x.Response.Status = http.StatusSwitchingProtocols
	if err := x.Response.Send(nil, true); err != nil {
		return err
	}
	x.HandOver()
	x.Conn.SetIdleTimeout(0)
	return nil
}

// HandOver ends HTTP's use of the connection.
func (x *wire) HandOver() {
	x.Response.HandOver()
	x.endDeadlines()
	x.session.released = true
	x.SetState(http.StateHijacked)
}

// Watch counts a client's FIN as leaving only once the body has been read, as net/http does. Before that it may be
// a half-close behind a complete request.
func (x *wire) Watch(c *exchange.Context, stay bool) bool {
	var gone <-chan struct{}
	bodyRead := c.BodyRead()
	if bodyRead == nil {
		gone = c.Conn.PeerDone()
	} else {
		gone = c.Conn.Context().Done()
	}
	select {
	case <-gone:
		c.ClientGone()
		return true
	default:
	}
	if stay {
		go watchConn(c, bodyRead)
	}
	return stay
}

func watchConn(c *exchange.Context, bodyRead <-chan struct{}) {
	if bodyRead != nil {
		select {
		case <-bodyRead:
		case <-c.Conn.Context().Done():
		case <-c.Done():
			return
		}
	}
	select {
	case <-c.Conn.PeerDone():
		c.ClientGone()
	case <-c.Done():
	}
}

// isClientsFault tells a bad or late request from a lost connection, and from a read that the server has called off.
func isClientsFault(err error) bool {
	_, ok := errors.AsType[*exchange.Error](err)
	return ok || errors.Is(err, os.ErrDeadlineExceeded)
}
