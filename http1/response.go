package http1

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/wharf/wharf/endpoint"
)

const (
	// bufferSize is the longest body that is held back, to leave with its head and its length in one write.
	bufferSize = 32 << 10
	// maxPiece bounds what the connection may have to copy from one write, however large the handler's slice.
	maxPiece = 256 << 10
)

// A Response answers one request. It is valid until the handler returns, and is for one goroutine at a time.
//
// The status, the header and up to 32 KiB of body are held until the handler returns, and leave in one write with a
// Content-Length. More than that, or a Flush, commits the status and header: the body then streams, chunked unless
// the handler has added a Content-Length, and Write waits while the client is behind.
type Response struct {
	responseState

	// Kept from one response to the next for their memory.
	header, body, trailer []byte // added by the handler, and not yet sent
	out                   []byte // one write's framing
	names                 []string

	req *Request
	// continueMu orders 100 Continue against other heads, since the body may be read from another goroutine.
	continueMu sync.Mutex
}

// responseState is the part of a Response that is zeroed for the next.
type responseState struct {
	session *session
	conn    *endpoint.Conn
	std     *stdWriter // the other face, if the handler is an http.Handler

	status  int
	length  int64 // as declared by the handler, or -1
	written int64
	err     error // lasting: no more can be written

	hasDate, hasType, hasConnection bool
	wantsChunks                     bool // trailers or the handler call for chunking, however short the body

	committed bool // the head has been sent
	chunked   bool
	silent    bool // the head is all that is sent
	close     bool // the connection ends with this response
	released  bool // upgraded or hijacked: the connection is no longer HTTP's

	invited, uninvited bool // under continueMu: 100 Continue was sent; or now never will be
}

// clear forgets what the handler has set.
func (w *Response) clear() {
	w.status, w.length, w.written = http.StatusOK, -1, 0
	w.hasDate, w.hasType, w.hasConnection, w.wantsChunks = false, false, false, false
	w.header, w.body, w.trailer = w.header[:0], w.body[:0], w.trailer[:0]
}

// SetStatus sets the status, which is 200 otherwise. It has no effect once the response is committed.
// An interim status, such as 103, is sent at once with the fields added so far, and the final one is still to come.
// It panics unless the code has three digits.
func (w *Response) SetStatus(code int) {
	switch {
	case code < 100 || code > 999:
		panic(fmt.Sprintf("http1: invalid status code %d", code))
	case w.committed:
	case isInterim(code):
		w.sendInterim(code)
	default:
		w.status = code
	}
}

func isInterim(code int) bool { return code < 200 && code != http.StatusSwitchingProtocols }

// AddHeader adds a field to the header, unless the response is committed. Text cannot break out of the field:
// control characters in the value become spaces, and a field whose name is not a token is left out.
//
// Content-Length declares the body's length, and "Connection: close" ends the connection after the response.
// The server supplies Date, the framing, and a Content-Type of plain text unless the handler adds one.
func (w *Response) AddHeader(name, value string) {
	if w.committed {
		return
	}
	switch len(name) {
	case len("Content-Type"):
		w.hasType = w.hasType || equalFold(name, "Content-Type")
	case len("Date"):
		w.hasDate = w.hasDate || equalFold(name, "Date")
	case len("Trailer"):
		w.wantsChunks = w.wantsChunks || equalFold(name, "Trailer")
	case len("Content-Length"):
		if equalFold(name, "Content-Length") {
			w.length = parseLength(trim(value))
			return
		}
	case len("Transfer-Encoding"):
		if equalFold(name, "Transfer-Encoding") {
			w.wantsChunks = w.wantsChunks || equalFold(value, "chunked")
			return
		}
	case len("Connection"):
		if equalFold(name, "Connection") {
			// Whether the connection persists is said once, when the head is sent.
			if hasItem(value, "close") {
				w.close = true
				return
			}
			if equalFold(value, "keep-alive") {
				return
			}
			w.hasConnection = true
		}
	}
	w.header = appendField(w.header, name, value)
}

// AddTrailer adds a field to follow the body, under the rules of AddHeader; fields that must come before the body
// are left out. Trailers need chunking, so they are lost on an HTTP/1.0 client or after a Content-Length.
func (w *Response) AddTrailer(name, value string) {
	if httpguts.ValidTrailerHeader(name) {
		w.wantsChunks = true
		w.trailer = appendField(w.trailer, name, value)
	}
}

func appendField(dst []byte, name, value string) []byte {
	if name == "" || !consistsOf(name, tokenByte) {
		return dst
	}
	dst = append(append(dst, name...), ": "...)
	start := len(dst)
	dst = append(append(dst, value...), "\r\n"...)
	for end := len(dst) - 2; ; dst[start] = ' ' {
		if start = skipValue(dst, start); start >= end {
			return dst
		}
	}
}

// admit counts n more bytes of body, or says why they cannot be sent.
func (w *Response) admit(n int64) error {
	switch {
	case w.err != nil:
		return w.err
	case n > 0 && !allowsBody(w.status):
		return http.ErrBodyNotAllowed
	case w.length >= 0 && n > w.length-w.written:
		return http.ErrContentLength
	}
	w.written += n
	return nil
}

func allowsBody(status int) bool {
	return status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}

// Write adds to the body. In answer to HEAD the bytes are counted and not sent. It returns
// [http.ErrBodyNotAllowed] if the status has no body, and [http.ErrContentLength] beyond a declared length.
func (w *Response) Write(p []byte) (int, error) {
	if err := w.admit(int64(len(p))); err != nil {
		return 0, err
	}
	if len(w.body)+len(p) <= w.capacity() && len(p) <= bufferSize {
		w.body = append(w.body, p...)
		return len(p), nil
	}
	sent := 0
	for piece := range slices.Chunk(p, maxPiece) {
		if err := w.send(piece, false); err != nil {
			return sent, err
		}
		sent += len(piece)
	}
	return sent, nil
}

// capacity is how much body may be held back. A stream leaves in larger pieces, for fewer system calls.
func (w *Response) capacity() int {
	if w.committed {
		return 2 * bufferSize
	}
	return bufferSize
}

// WriteString is like Write.
func (w *Response) WriteString(s string) (int, error) {
	if err := w.admit(int64(len(s))); err != nil {
		return 0, err
	}
	rest := s
	for room := w.capacity() - len(w.body); len(rest) > room; room = w.capacity() {
		w.body = append(w.body, rest[:room]...)
		if err := w.send(nil, false); err != nil {
			return len(s) - len(rest), err
		}
		rest = rest[room:]
	}
	w.body = append(w.body, rest...)
	return len(s), nil
}

// AvailableBuffer returns an empty slice to append to and pass straight to Write, as [bufio.Writer] does.
// It lets a handler format a body without allocating.
func (w *Response) AvailableBuffer() []byte {
	w.body = slices.Grow(w.body, 512)
	return w.body[len(w.body):]
}

// Flush commits the response, and waits until the kernel has taken all that has been written.
func (w *Response) Flush() error {
	if w.send(nil, false) == nil {
		w.err = w.conn.Flush(context.Background())
	}
	return w.err
}

// Upgrade sends 101 Switching Protocols with the fields added so far, and gives up the connection. Before the handler
// returns, the caller must call SetCodec and SetHandler on it; bytes already buffered go to the new codec.
// The connection is left with no idle timeout, and [Config.StallTimeout] stays its frame timeout.
//
// If Upgrade fails, the exchange is still HTTP's.
func (w *Response) Upgrade() (*endpoint.Conn, error) {
	switch {
	case w.committed:
		return nil, errCommitted
	case w.req.minor == 0:
		return nil, errNoUpgrade
	}
	if w.std != nil {
		w.std.body.stop()
	}
	// The body is part of the request, not of the new protocol.
	w.req.invite()
	if body := &w.req.body; !w.discardBody() {
		if body.err == nil {
			return nil, errLongBody
		}
		return nil, body.err
	}
	w.status = http.StatusSwitchingProtocols
	if err := w.send(nil, true); err != nil {
		return nil, err
	}
	w.release()
	w.session.upgraded = true
	w.conn.SetIdleTimeout(0)
	return w.conn, nil
}

func (w *Response) release() {
	w.committed, w.released, w.err = true, true, http.ErrHijacked
}
