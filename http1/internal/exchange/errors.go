package exchange

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/wharf/wharf/endpoint"
)

// An Error is a fault in a request. Package http1 exports it, and lists its fields and methods in a comment.
type Error struct {
	Status int
	Reason string // never quotes the request
	cause  error
}

// Error gives the status and the reason.
func (e *Error) Error() string {
	return fmt.Sprintf("http1: %d %s: %s", e.Status, http.StatusText(e.Status), e.Reason)
}

// Unwrap returns what lies behind the fault, such as [io.ErrUnexpectedEOF] or a [*http.MaxBytesError], or nil.
func (e *Error) Unwrap() error { return e.cause }

var (
	// ErrVersion refuses a request's version of HTTP.
	ErrVersion = &Error{Status: http.StatusHTTPVersionNotSupported, Reason: "that version is not served on this connection"}
	// ErrHandlerFailed answers for a handler that has panicked.
	ErrHandlerFailed = &Error{Status: http.StatusInternalServerError, Reason: "the handler failed"}
	// ErrNoUpgrade refuses to upgrade in a version that cannot.
	ErrNoUpgrade = errors.New("http1: only an HTTP/1.1 request can be upgraded")
	// ErrNoFraming refuses Send, whose bytes would be taken for part of a response.
	ErrNoFraming = errors.New("http1: Send on an HTTP connection; write to the Response")
)

// BadRequest returns an Error with the status 400.
func BadRequest(reason string) error { return &Error{Status: http.StatusBadRequest, Reason: reason} }

// OverLimit returns an Error that names the limit.
func OverLimit(status int, what string, limit int) error {
	return &Error{Status: status, Reason: fmt.Sprintf("%s: the limit is %d", what, limit)}
}

// BodyTooLarge returns an Error with the status 413.
func BodyTooLarge(limit int64) error {
	reason := fmt.Sprintf("too many bytes in the body: the limit is %d", limit)
	return &Error{Status: http.StatusRequestEntityTooLarge, Reason: reason, cause: &http.MaxBytesError{Limit: limit}}
}

// TooSlow returns an Error with the status 408.
func TooSlow(reason string, cause error) *Error {
	return &Error{Status: http.StatusRequestTimeout, Reason: reason, cause: cause}
}

// Blame turns a failure to read a request into an Error, if it was the client's doing.
func Blame(err error) error {
	if _, ok := errors.AsType[*Error](err); ok || err == nil {
		return err
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, endpoint.ErrTruncated), errors.Is(err, endpoint.ErrTLS):
		return &Error{Status: http.StatusBadRequest, Reason: "the request was cut short", cause: io.ErrUnexpectedEOF}
	case errors.Is(err, endpoint.ErrFrameTimeout):
		return TooSlow("the request stalled", err)
	case errors.Is(err, endpoint.ErrMemoryLimit):
		return &Error{Status: http.StatusServiceUnavailable, Reason: "the connection holds too much memory", cause: err}
	}
	return err
}
