// Package h1 reads the requests of HTTP/1, by RFC 9112: a [Head] where it lies in the input, and the lines around a
// body's [Chunks]. It knows no handler and no response. Package http1 lays out an HTTP/2 request as a Head too.
package h1

import (
	"fmt"
	"net/http"
)

// Limits bounds a request. The Config of package http1 documents the fields.
type Limits struct {
	MaxRequestLine, MaxHeaderBytes, MaxHeaderFields int
	MaxBodyBytes                                    int64
}

// A Fault is what is wrong with a request. Users see it as the Error of package http1.
type Fault struct {
	Status int
	Reason string
	Cause  error
}

func (f *Fault) Error() string { return f.Reason }

// ErrVersion refuses a request's version of HTTP.
var ErrVersion = &Fault{Status: http.StatusHTTPVersionNotSupported, Reason: "that version is not served on this connection"}

// BadRequest returns a Fault with the status 400.
func BadRequest(reason string) error {
	return &Fault{Status: http.StatusBadRequest, Reason: reason}
}

// OverLimit returns a Fault that names the limit.
func OverLimit(status int, what string, limit int) error {
	return &Fault{Status: status, Reason: fmt.Sprintf("%s: the limit is %d", what, limit)}
}

// BodyTooLarge returns a Fault with the status 413.
func BodyTooLarge(limit int64) error {
	return &Fault{
		Status: http.StatusRequestEntityTooLarge,
		Reason: fmt.Sprintf("too many bytes in the body: the limit is %d", limit),
		Cause:  &http.MaxBytesError{Limit: limit},
	}
}
