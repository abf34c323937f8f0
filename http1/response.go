package http1

import (
	"errors"
	"io"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/syntax"
)

var errCommitted = errors.New("http1: cannot upgrade after the response has begun")

// A Response answers one request. It is valid until the handler returns, and is for one goroutine at a time.
//
// The status, the header and up to 64 KiB of body are held until the handler returns, and leave in one write with a
// Content-Length. More than that, or a Flush, commits the status and header: the body then streams, and Write waits
// while the client is behind.
type Response struct {
	x *exchange.Exchange
}

// SetStatus sets the status, which is 200 otherwise. It has no effect once the response is committed.
// An interim status, such as 103, is sent at once with the fields added so far, and the final one is still to come.
// It panics unless the code has three digits.
func (w *Response) SetStatus(code int) { w.x.Response.SetStatus(code) }

// AddHeader adds a field to the header, unless the response is committed. Text cannot break out of the field:
// control characters in the value become spaces, and a field whose name is not a token is left out.
//
// Content-Length declares the body's length, and "Connection: close" ends the connection after the response.
// The server supplies Date, the framing, and a Content-Type of plain text unless the handler adds one.
func (w *Response) AddHeader(name, value string) { w.x.Response.AddHeader(name, value) }

// AddTrailer adds a field to follow the body, under the rules of AddHeader; fields that must come before the body
// are left out. In HTTP/1 trailers need chunking: an HTTP/1.0 client gets none, and a response that declares its length
// must add a trailer, or a Trailer field, before it is committed.
func (w *Response) AddTrailer(name, value string) { w.x.Response.AddTrailer(name, value) }

// Write adds to the body. It returns [http.ErrBodyNotAllowed] if the status has no body, and [http.ErrContentLength]
// beyond a declared length. In answer to HEAD the bytes are counted and not sent. In HTTP/2 that answer ends when it is
// committed, and writes soon fail.
func (w *Response) Write(p []byte) (int, error) { return w.x.Response.Write(p) }

// WriteString is like Write.
func (w *Response) WriteString(s string) (int, error) { return w.Write(syntax.Bytes(s)) }

// ReadFrom adds all of src to the body. What it has read is sent before it waits for more, which commits the response,
// unless src is a regular file. A file behind an [io.LimitedReader], as [io.CopyN] passes it, goes through sendfile if
// the response has a Content-Type and a Content-Length, and is in HTTP/1.
func (w *Response) ReadFrom(src io.Reader) (int64, error) { return w.x.Response.ReadFrom(src) }

// AvailableBuffer returns an empty slice to append to and pass straight to Write, as [bufio.Writer] does.
// It lets a handler format a body without allocating.
func (w *Response) AvailableBuffer() []byte { return w.x.Response.AvailableBuffer() }

// Flush commits the response, and sends all that has been written. It waits while the client is behind.
func (w *Response) Flush() error { return w.x.Response.Flush() }

// SetWriteDeadline sets the time by which the response must have been sent, in place of [Config.WriteTimeout]. One that
// misses it is broken off. The zero time means never. It may be called while another goroutine writes.
func (w *Response) SetWriteDeadline(t time.Time) { w.x.Wire.SetWriteDeadline(t) }

// Upgrade sends 101 Switching Protocols with the fields added so far, and gives up the connection. Before the handler
// returns, the caller must call SetCodec and SetHandler on it, or pipe it; bytes already buffered go to the new codec.
// The connection is left with no idle timeout, and [Config.StallTimeout] stays its frame timeout.
//
// If Upgrade fails, as it does in HTTP/1.0 and HTTP/2, the exchange is still HTTP's.
func (w *Response) Upgrade() (*endpoint.Conn, error) {
	if w.x.Response.Committed {
		return nil, errCommitted
	}
	owner, ok := w.x.Wire.(exchange.Owner)
	if !ok {
		return nil, exchange.ErrNoUpgrade
	}
	if err := owner.Upgrade(); err != nil {
		return nil, err
	}
	return w.x.Conn, nil
}
