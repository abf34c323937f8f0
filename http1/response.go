package http1

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/http1/internal/syntax"
)

const (
	// bufferSize is the longest body that a native handler's response holds back, to leave with its head and its
	// length in one write. Up to here, a copy costs less than a second system call.
	bufferSize = 64 << 10
	// Beyond largeWrite, a piece is not copied if the framing is settled, since holding it back would gain nothing.
	largeWrite = 32 << 10
	// maxPiece bounds what the connection may have to copy from one write, however large the handler's slice.
	maxPiece = 256 << 10
)

// A Response answers one request. It is valid until the handler returns, and is for one goroutine at a time.
//
// The status, the header and up to 64 KiB of body are held until the handler returns, and leave in one write with a
// Content-Length. More than that, or a Flush, commits the status and header: the body then streams, and Write waits
// while the client is behind.
type Response struct {
	responseState

	// Kept from one response to the next for their memory.
	header, trailer []byte // added by the handler and not yet sent, as lines of HTTP/1
	body            kit.Buffer
	out             []byte // one write's framing
	names           []string

	x *exchange
}

// responseState is the part of a Response that is zeroed for the next.
type responseState struct {
	headerState

	passed int64 // bytes of body that have left the buffer, or gone past it
	limit  int   // a write that leaves the buffer shorter than this needs no other check
	err    error // lasting: no more can be written

	committed bool // the head has been sent
	overrun   bool // the handler has tried to write more than it declared
	silent    bool // the head is all that is sent
	close     bool // the HTTP/1 connection ends with this response
	released  bool // upgraded or hijacked: the connection is no longer HTTP's
}

// clear forgets what the handler has set.
func (w *Response) clear() {
	w.headerState, w.limit, w.overrun = headerState{status: http.StatusOK, length: -1}, 0, false
	w.header, w.trailer = w.header[:0], w.trailer[:0]
	w.body.B = w.body.B[:0]
}

func (w *Response) reset() {
	w.responseState = responseState{}
	w.body.Reset(w.x.conn)
	w.header, w.trailer, w.out = recycle(w.header), recycle(w.trailer), recycle(w.out)
}

// SetStatus sets the status, which is 200 otherwise. It has no effect once the response is committed.
// An interim status, such as 103, is sent at once with the fields added so far, and the final one is still to come.
// It panics unless the code has three digits.
func (w *Response) SetStatus(code int) {
	switch {
	case code < 100 || code > 999:
		panic(fmt.Sprintf("invalid WriteHeader code %d", code)) // in net/http's words
	case w.committed:
	case w.isInterim(code):
		w.sendInterim(code)
	default:
		w.status, w.limit = code, 0
	}
}

func (w *Response) isInterim(code int) bool {
	return code < 200 && (code != http.StatusSwitchingProtocols || w.x.dialect.sharesConn)
}

func allowsBody(status int) bool {
	return status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}

// written is how much body the handler has written.
func (w *Response) written() int64 { return w.passed + int64(len(w.body.B)) }

// admit says why n more bytes of body cannot be sent, if they cannot.
func (w *Response) admit(n int64) error {
	switch {
	case w.err != nil || n == 0:
		return w.err
	case !allowsBody(w.status):
		return http.ErrBodyNotAllowed
	case w.overrun || w.length >= 0 && n > w.length-w.written():
		w.overrun, w.limit = true, 0 // A later, shorter write would leave a hole in a body that looks whole.
		return http.ErrContentLength
	}
	return nil
}

// Write adds to the body. It returns [http.ErrBodyNotAllowed] if the status has no body, and [http.ErrContentLength]
// beyond a declared length. In answer to HEAD the bytes are counted and not sent. In HTTP/2 that answer ends when it is
// committed, and writes soon fail.
func (w *Response) Write(p []byte) (int, error) {
	if len(w.body.B)+len(p) < w.limit {
		w.body.B = append(w.body.B, p...)
		return len(p), nil
	}
	return w.write(p)
}

// WriteString is like Write.
func (w *Response) WriteString(s string) (int, error) { return w.Write(syntax.Bytes(s)) }

func (w *Response) write(p []byte) (int, error) {
	if err := w.admit(int64(len(p))); err != nil || len(p) == 0 {
		return 0, err
	}
	held, capacity := len(w.body.B), w.capacity()
	if held+len(p) > capacity || len(p) > largeWrite && (w.committed || w.length >= 0) {
		return w.writeThrough(p)
	}
	if len(p) > cap(w.body.B)-held && w.body.Grow(w.x.conn, max(len(p), min(max(3*held, smallBuffer-held), capacity-held))) != nil {
		return w.writeThrough(p)
	}
	w.body.B = append(w.body.B, p...)
	w.limit = min(capacity, cap(w.body.B), held+largeWrite)
	if w.length >= 0 {
		w.limit = int(min(int64(w.limit), w.length-w.passed))
	}
	return len(p), nil
}

// capacity is how much body may be held back.
func (w *Response) capacity() int {
	if w.x.std == nil {
		return bufferSize
	}
	return w.x.dialect.stdBuffer
}

// writeThrough sends what is held back, and then p, which has been admitted.
func (w *Response) writeThrough(p []byte) (sent int, err error) {
	for piece := range slices.Chunk(p, maxPiece) {
		if err := w.send(piece, false); err != nil {
			return sent, err
		}
		sent += len(piece)
	}
	return sent, nil
}

// AvailableBuffer returns an empty slice to append to and pass straight to Write, as [bufio.Writer] does.
// It lets a handler format a body without allocating.
func (w *Response) AvailableBuffer() []byte {
	w.body.ForceGrow(w.x.conn, max(smallBuffer-len(w.body.B), 512))
	return w.body.B[len(w.body.B):]
}

// Flush commits the response, and sends all that has been written. It waits while the client is behind.
func (w *Response) Flush() error {
	if w.send(nil, false) == nil {
		w.x.wire.flush()
	}
	return w.err
}

// SetWriteDeadline sets the time by which the response must have been sent, in place of [Config.WriteTimeout]. One that
// misses it is broken off. The zero time means never. It may be called while another goroutine writes.
func (w *Response) SetWriteDeadline(t time.Time) { w.x.wire.setWriteDeadline(t) }

// Upgrade sends 101 Switching Protocols with the fields added so far, and gives up the connection. Before the handler
// returns, the caller must call SetCodec and SetHandler on it, or pipe it; bytes already buffered go to the new codec.
// The connection is left with no idle timeout, and [Config.StallTimeout] stays its frame timeout.
//
// If Upgrade fails, as it does in HTTP/1.0 and HTTP/2, the exchange is still HTTP's.
func (w *Response) Upgrade() (*endpoint.Conn, error) {
	if w.committed {
		return nil, errCommitted
	}
	return w.x.wire.upgrade()
}

// send writes the head if it is still due, the buffered body and then more, all in one call.
func (w *Response) send(more []byte, last bool) error {
	if w.err != nil {
		return w.err
	}
	first := !w.committed
	if first {
		w.commit(more, last)
	}
	body := w.body.B
	w.passed += int64(len(body) + len(more))
	if w.silent {
		body, more = nil, nil
	}
	w.x.wire.send(first, body, more, last)
	w.limit = 0
	w.body.Reset(w.x.conn)
	return w.err
}

// complete reports whether the body is as long as the head says.
func (w *Response) complete() bool {
	return w.length < 0 || w.written() >= w.length || !allowsBody(w.status) || string(w.x.req.head.Method) == http.MethodHead
}

// answerWith puts a fault in the place of the handler's response, which is not committed.
func (w *Response) answerWith(fault *Error) {
	w.clear()
	w.x.std, w.status, w.close = nil, fault.Status, true
	_, _ = w.WriteString(strconv.Itoa(fault.Status) + " " + http.StatusText(fault.Status) + ": " + fault.Reason + "\n")
	_ = w.send(nil, true) // kept in w.err
}

// abandon gives up on the handler's response. If there is a fault and it is not too late, that is the answer.
// Otherwise the client is left in no doubt that the response is broken. In HTTP/1 the caller closes the connection.
func (w *Response) abandon(fault *Error) {
	switch {
	case w.released:
		return
	case !w.committed && fault != nil:
		w.answerWith(fault)
	default:
		w.x.wire.abort()
	}
	w.committed, w.limit = true, 0
	if w.err == nil {
		w.err = http.ErrAbortHandler
	}
}
