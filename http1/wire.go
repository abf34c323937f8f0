package http1

import (
	"context"
	"errors"
	"math"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// This file puts a Response on the wire in HTTP/1.

const (
	// A body that the handler has left unread is skipped to save the connection, if that takes no more than this.
	maxDiscard     = 256 << 10
	discardTimeout = 2 * time.Second
	// Up to joinedBody, copying a body behind its head costs less than a write in pieces.
	joinedBody = 4 << 10
)

func (w *Response) sendText(first bool, body, more []byte, last bool) {
	out := w.out[:0]
	if first {
		out = w.appendHead(out, last)
	}
	size := len(body) + len(more)
	if w.chunked && size > 0 {
		out = append(strconv.AppendInt(out, int64(size), 16), "\r\n"...)
	}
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
	w.out = out

	if len(body)+len(more) > 0 {
		w.writeText(out[:split], body, more, out[split:])
	} else if len(out) > 0 {
		w.writeText(out)
	}
}

func (w *Response) writeText(pieces ...[]byte) {
	w.inTime(func() error { return w.x.conn.Writev(pieces...) })
}

// writeFile waits for the client, because the connection reads the file as that takes it, and the handler may change
// the file once the copy has returned.
func (w *Response) writeFile(part filePart) {
	w.inTime(func() error { return w.x.conn.SendFile(part.file, part.offset, part.src.N) })
	w.awaitKernel()
}

// awaitKernel waits until the connection holds none of the response.
func (w *Response) awaitKernel() {
	if w.err == nil {
		w.inTime(func() error { return w.x.conn.Flush(context.Background()) })
	}
}

// appendHead settles the framing, by RFC 9112 section 6, and appends the head.
func (w *Response) appendHead(out []byte, last bool) []byte {
	req := &w.x.req
	out = append(w.appendStatusLine(out, w.status), w.header...)
	switch {
	case !allowsBody(w.status):
	case w.status < 300 && string(req.method) == http.MethodConnect:
		w.close = true // what follows is a tunnel, which has no framing and no further request
		w.x.unframed.Store(true)
		return append(out, "\r\n"...)
	case w.length >= 0 && !w.needsChunks():
		out = append(strconv.AppendInt(append(out, "Content-Length: "...), w.length, 10), "\r\n"...)
	case w.silent:
	case req.minor > 0 && (w.wantsChunks || !w.refusesChunks):
		w.chunked = true
		out = append(out, "Transfer-Encoding: chunked\r\n"...)
	default:
		w.close = true
		w.x.unframed.Store(true)
	}

	w.close = w.closes() || !last && w.x.leavesBodyInTheWay()
	switch {
	case w.status == http.StatusSwitchingProtocols:
		w.close = true // unless the connection is handed over
		if !w.hasConnection {
			out = append(out, "Connection: Upgrade\r\n"...)
		}
	case w.close && req.minor == 0 && w.x.std != nil && !w.wantsClose: // Closing is the default there, and net/http does not say it.
	case w.close:
		out = append(out, "Connection: close\r\n"...)
	case req.minor == 0 || w.wantsKeepAlive:
		out = append(out, "Connection: keep-alive\r\n"...)
	}
	return append(out, "\r\n"...)
}

// closes reports whether something other than the request's body makes this response the connection's last.
func (w *Response) closes() bool {
	return w.close || w.wantsClose || w.x.req.close || w.x.session.takesNoMore()
}

// leavesBodyInTheWay reports whether a head that leaves while the handler runs must announce a close, because more of
// the request's body seems to be unread than is worth skipping. If the handler means to read on, it need not.
func (x *exchange) leavesBodyInTheWay() bool {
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
		unread = x.req.length
	}
	return unread > maxDiscard
}

func (w *Response) appendStatusLine(out []byte, status int) []byte {
	version := "HTTP/1.1 "
	if w.x.req.minor == 0 && w.x.std != nil {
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
func (x *exchange) discardBody() bool {
	if body := &x.req.body; body.err == nil && (!x.req.expects || x.withdrawContinue()) {
		x.conn.SetReadDeadline(time.Now().Add(discardTimeout))
		body.discard(maxDiscard)
		x.conn.SetReadDeadline(time.Time{})
	}
	return x.req.body.ended()
}

// finishText completes the response after the handler has returned, and closes the connection if it must.
func (x *exchange) finishText() {
	w, body := &x.res, &x.req.body
	var seen error
	unread := !body.ended()
	if unread {
		// The body is settled first, so that a fault in it can still be answered and a close can still be announced.
		if seen = body.err; !w.committed && (w.closes() || !x.discardBody()) {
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
		w.awaitKernel() // under the handler's deadline, before the server's timeout returns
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
func (x *exchange) breakOff(cause error) {
	if x.unframed.Load() {
		x.conn.Abort(cause)
	} else {
		closeFor(x.conn, cause)
	}
}

// Upgrade sends 101 Switching Protocols with the fields added so far, and gives up the connection. Before the handler
// returns, the caller must call SetCodec and SetHandler on it, or pipe it; bytes already buffered go to the new codec.
// The connection is left with no idle timeout, and [Config.StallTimeout] stays its frame timeout.
//
// If Upgrade fails, as it does in HTTP/1.0 and HTTP/2, the exchange is still HTTP's.
func (w *Response) Upgrade() (*endpoint.Conn, error) {
	x := w.x
	switch {
	case w.committed:
		return nil, errCommitted
	case x.req.minor == 0:
		return nil, errNoUpgrade
	}
	if x.std != nil {
		x.std.body.stop()
	}
	// The body is part of the request, not of the new protocol.
	if x.req.invite(); !x.discardBody() {
		if x.req.body.err == nil {
			return nil, errLongBody
		}
		return nil, x.req.body.err
	}
	w.status = http.StatusSwitchingProtocols
	if err := w.send(nil, true); err != nil {
		return nil, err
	}
	w.release()
	x.conn.SetIdleTimeout(0)
	return x.conn, nil
}

// release ends HTTP's use of the connection.
func (w *Response) release() {
	w.committed, w.released, w.limit, w.err = true, true, 0, http.ErrHijacked
	w.x.endDeadlines()
	w.x.session.release()
}
