package exchange

import (
	"fmt"
	"net/http"
	"slices"

	"github.com/wharf/wharf/endpoint/kit"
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

// A Response holds back a status, a header and some body, until it is committed. It is for one goroutine at a time.
type Response struct {
	responseState

	// Kept from one response to the next for their memory.
	Header, Trailer []byte // added by the handler and not yet sent, as lines of HTTP/1
	body            kit.Buffer
	Out             []byte // one write's framing
	Names           []string

	x *Exchange
}

// responseState is the part of a Response that is zeroed for the next.
type responseState struct {
	headerState

	Passed int64 // bytes of body that have left the buffer, or gone past it
	limit  int   // a write that leaves the buffer shorter than this needs no other check
	Err    error // lasting: no more can be written

	Committed bool // the head has been sent
	overrun   bool // the handler has tried to write more than it declared
	Silent    bool // the head is all that is sent
	Close     bool // the HTTP/1 connection ends with this response
	Released  bool // upgraded or hijacked: the connection is no longer HTTP's
}

// clear forgets what the handler has set.
func (w *Response) clear() {
	w.headerState = headerState{Status: http.StatusOK, Length: -1}
	w.limit, w.overrun = 0, false
	w.Header, w.Trailer = w.Header[:0], w.Trailer[:0]
	w.body.B = w.body.B[:0]
}

func (w *Response) reset() {
	w.responseState = responseState{}
	w.body.Reset(w.x.Conn)
	w.Header, w.Trailer, w.Out = Recycle(w.Header), Recycle(w.Trailer), Recycle(w.Out)
}

// SetStatus sets the final status, or sends an interim one.
func (w *Response) SetStatus(code int) {
	switch {
	case code < 100 || code > 999:
		panic(fmt.Sprintf("invalid WriteHeader code %d", code)) // in net/http's words
	case w.Committed:
	case w.IsInterim(code):
		w.sendInterim(code)
	default:
		w.Status, w.limit = code, 0
	}
}

// IsInterim reports whether another status must follow code.
func (w *Response) IsInterim(code int) bool {
	return code < 200 && (code != http.StatusSwitchingProtocols || w.x.Dialect.SharesConn)
}

// AllowsBody reports whether a response with that status may have a body.
func AllowsBody(status int) bool {
	return status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}

// written is how much body the handler has written.
func (w *Response) written() int64 { return w.Passed + int64(len(w.body.B)) }

// Admit says why n more bytes of body cannot be sent, if they cannot.
func (w *Response) Admit(n int64) error {
	switch {
	case w.Err != nil || n == 0:
		return w.Err
	case !AllowsBody(w.Status):
		return http.ErrBodyNotAllowed
	case w.overrun || w.Length >= 0 && n > w.Length-w.written():
		w.overrun, w.limit = true, 0 // A later, shorter write would leave a hole in a body that looks whole.
		return http.ErrContentLength
	}
	return nil
}

// Write adds to the body.
func (w *Response) Write(p []byte) (int, error) {
	if len(w.body.B)+len(p) < w.limit {
		w.body.B = append(w.body.B, p...)
		return len(p), nil
	}
	return w.write(p)
}

func (w *Response) write(p []byte) (int, error) {
	if err := w.Admit(int64(len(p))); err != nil || len(p) == 0 {
		return 0, err
	}
	held, capacity := len(w.body.B), w.capacity()
	if held+len(p) > capacity || len(p) > largeWrite && (w.Committed || w.Length >= 0) {
		return w.writeThrough(p)
	}
	if len(p) > cap(w.body.B)-held && w.body.Grow(w.x.Conn, max(len(p), min(max(3*held, smallBuffer-held), capacity-held))) != nil {
		return w.writeThrough(p)
	}
	w.body.B = append(w.body.B, p...)
	w.limit = min(capacity, cap(w.body.B), held+largeWrite)
	if w.Length >= 0 {
		w.limit = int(min(int64(w.limit), w.Length-w.Passed))
	}
	return len(p), nil
}

// capacity is how much body may be held back.
func (w *Response) capacity() int {
	if w.x.Std == nil {
		return bufferSize
	}
	return w.x.Dialect.StdBuffer
}

// writeThrough sends what is held back, and then p, which has been admitted.
func (w *Response) writeThrough(p []byte) (sent int, err error) {
	for piece := range slices.Chunk(p, maxPiece) {
		if err := w.Send(piece, false); err != nil {
			return sent, err
		}
		sent += len(piece)
	}
	return sent, nil
}

// AvailableBuffer returns the room behind the body that is held back.
func (w *Response) AvailableBuffer() []byte {
	w.body.ForceGrow(w.x.Conn, max(smallBuffer-len(w.body.B), 512))
	return w.body.B[len(w.body.B):]
}

// Flush commits the response, and waits until all that has been written has left.
func (w *Response) Flush() error {
	if w.Send(nil, false) == nil {
		w.x.Wire.Flush()
	}
	return w.Err
}

// HandOver ends the response, since its connection is no longer HTTP's.
func (w *Response) HandOver() {
	w.Committed, w.Released = true, true
	w.limit, w.Err = 0, http.ErrHijacked
}

// Send writes the head if it is still due, the buffered body and then more, all in one call.
func (w *Response) Send(more []byte, last bool) error {
	if w.Err != nil {
		return w.Err
	}
	first := !w.Committed
	if first {
		w.commit(more, last)
	}
	body := w.body.B
	w.Passed += int64(len(body) + len(more))
	if w.Silent {
		body, more = nil, nil
	}
	w.x.Wire.Send(first, body, more, last)
	w.limit = 0
	w.body.Reset(w.x.Conn)
	return w.Err
}

// Complete reports whether the body is as long as the head says.
func (w *Response) Complete() bool {
	return w.Length < 0 || w.written() >= w.Length || !AllowsBody(w.Status) || string(w.x.Head.Method) == http.MethodHead
}

// AnswerWith puts a fault in the place of the handler's response, which is not committed.
func (w *Response) AnswerWith(fault *Error) {
	w.clear()
	w.x.Std = nil
	w.Status, w.Close = fault.Status, true
	_, _ = fmt.Fprintf(w, "%d %s: %s\n", fault.Status, http.StatusText(fault.Status), fault.Reason)
	_ = w.Send(nil, true) // kept in w.Err
}

// Abandon gives up on the handler's response. If there is a fault and it is not too late, that is the answer.
// Otherwise the client is left in no doubt that the response is broken. In HTTP/1 the caller closes the connection.
func (w *Response) Abandon(fault *Error) {
	switch {
	case w.Released:
		return
	case !w.Committed && fault != nil:
		w.AnswerWith(fault)
	default:
		w.x.Wire.Abort()
	}
	w.Committed, w.limit = true, 0
	if w.Err == nil {
		w.Err = http.ErrAbortHandler
	}
}
