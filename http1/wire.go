package http1

import (
	"errors"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"
)

const (
	// discardTimeout bounds the wait for a body that the handler did not want.
	discardTimeout = 2 * time.Second
	// plainType keeps a browser from taking a native handler's text for HTML.
	plainType = "Content-Type: text/plain; charset=utf-8\r\n"
	// Up to joinedBody, copying a body behind its head costs less than a write in pieces.
	joinedBody = 4 << 10
)

// send writes the head if it is still due, the buffered body and then more, all in one call.
func (w *Response) send(more []byte, last bool) error {
	if w.err != nil {
		return w.err
	}
	out := w.out[:0]
	if !w.committed {
		out = w.commit(out, more, last)
	}
	if w.silent {
		w.body, more = w.body[:0], nil
	}
	size := len(w.body) + len(more)
	if w.chunked && size > 0 {
		out = append(strconv.AppendInt(out, int64(size), 16), "\r\n"...)
	}
	body := w.body
	if len(body) <= joinedBody {
		out, body = append(out, body...), nil
	}
	split := len(out)
	if w.chunked && size > 0 {
		out = append(out, "\r\n"...)
	}
	if w.chunked && last {
		out = append(append(append(out, "0\r\n"...), w.trailer...), "\r\n"...)
	}
	w.out, w.body = out, w.body[:0]

	if len(body)+len(more) > 0 {
		w.err = w.conn.Writev(out[:split], body, more, out[split:])
	} else if len(out) > 0 {
		_, w.err = w.conn.Write(out)
	}
	return w.err
}

// commit settles the framing, by RFC 9112 section 6, and appends the head.
func (w *Response) commit(out, more []byte, last bool) []byte {
	if w.std != nil {
		w.std.exportHeader()
	}
	req := w.req
	w.committed = true
	if req.expects && !w.withdrawContinue() {
		w.close = true
	}

	out = append(appendStatusLine(out, w.status), w.header...)
	if !w.hasDate {
		out = append(out, w.session.srv.date.line()...)
	}
	hasBody, isHead := allowsBody(w.status), string(req.method) == http.MethodHead
	if hasBody && !w.hasType && w.written > 0 {
		if w.std == nil {
			out = append(out, plainType...)
		} else {
			out = appendField(out, "Content-Type", w.sniffType(more))
		}
	}

	w.silent = isHead || !hasBody
	if w.length >= 0 && w.written > w.length {
		w.length = -1 // declared after more than that was written
	}
	if w.length < 0 && last && (!w.wantsChunks || req.minor == 0) && (!isHead || w.written > 0) {
		w.length = w.written
	}
	switch {
	case !hasBody:
	case w.status < 300 && string(req.method) == http.MethodConnect:
		w.close = true // what follows is a tunnel, which has no framing and no further request
		return append(out, "\r\n"...)
	case w.length >= 0:
		out = append(strconv.AppendInt(append(out, "Content-Length: "...), w.length, 10), "\r\n"...)
	case req.minor > 0 && !isHead:
		w.chunked = true
		out = append(out, "Transfer-Encoding: chunked\r\n"...)
	case !isHead:
		w.close = true
	}
	return append(w.appendConnection(out), "\r\n"...)
}

func (w *Response) appendConnection(out []byte) []byte {
	w.close = w.close || w.req.close || w.session.lastBeforeShutdown()
	switch {
	case w.status == http.StatusSwitchingProtocols:
		w.close = true // unless the connection is handed over
		if !w.hasConnection {
			return append(out, "Connection: Upgrade\r\n"...)
		}
	case w.close:
		return append(out, "Connection: close\r\n"...)
	case w.req.minor == 0:
		return append(out, "Connection: keep-alive\r\n"...)
	}
	return out
}

// sniffType makes the guess that an http.Handler expects.
func (w *Response) sniffType(more []byte) string {
	const sniffed = 512
	start := w.body
	if len(start) < sniffed {
		start = append(start, more[:min(len(more), sniffed)]...)
	}
	return http.DetectContentType(start)
}

func appendStatusLine(out []byte, status int) []byte {
	if status == http.StatusOK {
		return append(out, "HTTP/1.1 200 OK\r\n"...)
	}
	out = append(strconv.AppendInt(append(out, "HTTP/1.1 "...), int64(status), 10), ' ')
	return append(append(out, http.StatusText(status)...), "\r\n"...)
}

// sendInterim sends a 1xx head, which an HTTP/1.0 client would take for the final one.
func (w *Response) sendInterim(status int) {
	if w.req.minor == 0 || w.err != nil {
		return
	}
	w.continueMu.Lock()
	defer w.continueMu.Unlock()
	if status == http.StatusContinue {
		if w.invited {
			return
		}
		w.invited = true
	}
	w.out = append(append(appendStatusLine(w.out[:0], status), w.header...), "\r\n"...)
	_, w.err = w.conn.Write(w.out)
}

// sendContinue may run on any goroutine that reads the body.
func (w *Response) sendContinue() {
	w.continueMu.Lock()
	defer w.continueMu.Unlock()
	if !w.invited && !w.uninvited {
		w.invited = true
		_, _ = w.conn.WriteString("HTTP/1.1 100 Continue\r\n\r\n") // a failure shows in the read that follows
	}
}

// withdrawContinue rules out a later 100 Continue. It reports whether the body is sure to come, or has come.
// If not, the next bytes could be either the body or a request, and the connection cannot be kept.
func (w *Response) withdrawContinue() bool {
	w.continueMu.Lock()
	defer w.continueMu.Unlock()
	w.uninvited = true
	return w.invited || w.req.body.inline
}

// discardBody reads past what the handler left of the request's body, and reports whether it reached the end.
func (w *Response) discardBody() bool {
	body := &w.req.body
	if body.err == nil && (!w.req.expects || w.withdrawContinue()) {
		w.out = slices.Grow(w.out[:0], 4<<10)
		w.conn.SetReadDeadline(time.Now().Add(discardTimeout))
		body.discard(w.out[:cap(w.out)])
		w.conn.SetReadDeadline(time.Time{})
	}
	return body.ended()
}

// finish completes the response after the handler has returned, and reports whether the connection must close.
func (w *Response) finish() (last bool) {
	if w.released {
		return false
	}
	// The body is settled first, so that a fault in it can still be answered and a close can still be announced.
	if !w.req.body.ended() && w.settleBody() {
		return true
	}
	_ = w.send(nil, true) // kept in w.err
	// Only a close tells the client that a body is shorter than declared.
	return w.close || w.err != nil || !w.silent && w.written < w.length
}

// settleBody deals with a request's body that the handler did not read to its end.
// It reports whether a fault in it has taken the place of the response, or has cut the response short.
func (w *Response) settleBody() (abandoned bool) {
	body := &w.req.body
	// A native handler whose read fails need only return. An http.Handler ends its response itself.
	gaveUp := body.err != nil && w.std == nil
	if w.discardBody() {
		return false
	}
	w.close = true
	fault, ok := errors.AsType[*Error](body.err)
	if !ok && gaveUp && errors.Is(body.err, os.ErrDeadlineExceeded) {
		fault, ok = &Error{Status: http.StatusRequestTimeout, Reason: "the body took too long to arrive"}, true
	}
	if !ok || w.status == fault.Status || w.committed && !gaveUp {
		return false
	}
	if w.committed {
		_ = w.send(nil, false) // kept in w.err
	}
	w.abandon(fault)
	return true
}

// abandon gives up on the handler's response, and answers with the fault if there is one and it is not too late.
// The caller closes the connection.
func (w *Response) abandon(fault *Error) {
	if w.released {
		return
	}
	if !w.committed && fault != nil {
		w.clear()
		w.std, w.status, w.close = nil, fault.Status, true
		_, _ = w.WriteString(strconv.Itoa(fault.Status) + " " + http.StatusText(fault.Status) + ": " + fault.Reason + "\n")
		_ = w.send(nil, true)
	} else if w.committed && !w.silent && !w.chunked && w.length < 0 {
		// An orderly close would pass this body off as complete.
		w.conn.Abort(http.ErrAbortHandler)
	}
	w.committed, w.err = true, http.ErrAbortHandler
}
