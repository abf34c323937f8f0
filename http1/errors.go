package http1

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1/internal/h1"
)

// An Error is a fault in a request. The server answers with its Status and Reason, and in HTTP/1 closes the connection.
// A handler meets one when it reads a body that is malformed, cut short, stalled or too large, and need only return.
type Error struct {
	Status int
	Reason string // never quotes the request
	cause  error
}

func (e *Error) Error() string {
	return fmt.Sprintf("http1: %d %s: %s", e.Status, http.StatusText(e.Status), e.Reason)
}

// Unwrap returns what lies behind the fault, such as [io.ErrUnexpectedEOF] or a [*http.MaxBytesError], or nil.
func (e *Error) Unwrap() error { return e.cause }

var (
	errCommitted    = errors.New("http1: cannot upgrade after the response has begun")
	errNoUpgrade    = errors.New("http1: only an HTTP/1.1 request can be upgraded")
	errLongBody     = errors.New("http1: cannot upgrade with a long request body unread")
	errHandlerEnded = errors.New("http1: response used after its handler returned")
	errHeadAnswered = errors.New("http1: the answer to HEAD has ended with its header")
	errDropped      = errors.New("http1: a middleware has dropped a request")
	errNoFraming    = errors.New("http1: Send on an HTTP connection; write to the Response")

	errShutdownInHandler = errors.New("http1: Shutdown has begun, but cannot wait for the handler that called it")

	errVersion       = blame(h1.ErrVersion)
	errHandlerFailed = &Error{Status: http.StatusInternalServerError, Reason: "the handler failed"}
)

func tooSlow(reason string, cause error) *Error {
	return &Error{Status: http.StatusRequestTimeout, Reason: reason, cause: cause}
}

// blame turns a failure to read a request into an Error, if it was the client's doing.
func blame(err error) error {
	if _, ok := errors.AsType[*Error](err); ok || err == nil {
		return err
	}
	if fault, ok := errors.AsType[*h1.Fault](err); ok {
		return &Error{Status: fault.Status, Reason: fault.Reason, cause: fault.Cause}
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, endpoint.ErrTruncated), errors.Is(err, endpoint.ErrTLS):
		return &Error{Status: http.StatusBadRequest, Reason: "the request was cut short", cause: io.ErrUnexpectedEOF}
	case errors.Is(err, endpoint.ErrFrameTimeout):
		return tooSlow("the request stalled", err)
	case errors.Is(err, endpoint.ErrMemoryLimit):
		return &Error{Status: http.StatusServiceUnavailable, Reason: "the connection holds too much memory", cause: err}
	}
	return err
}

// isClientsFault tells a bad or late request from a lost connection, and from a read that the server has called off.
func isClientsFault(err error) bool {
	_, ok := errors.AsType[*Error](err)
	return ok || errors.Is(err, os.ErrDeadlineExceeded)
}

// closeFor closes a connection for a fault of its client's, which is then counted and logged as what it is.
func closeFor(c *endpoint.Conn, cause error) {
	reason := endpoint.ReasonBadInput
	if errors.Is(cause, os.ErrDeadlineExceeded) {
		reason = endpoint.ReasonTimeout
	}
	c.CloseWithCause(reason, cause)
}
