// Package exchange holds one request and its response, and all that is the same in every version of HTTP. Packages h1
// and h2 each supply a [Wire] and a [Dialect], and the code above them knows the version in no other way.
package exchange

import (
	"net/http"
	"time"
)

// A Wire carries one exchange in one version of HTTP. One goroutine may read the body while another writes the response.
// A failure to write is kept in the Response's Err.
type Wire interface {
	SendContinue()
	// ReadBody reads more of a body that has not ended, and brings the Body up to date.
	ReadBody(p []byte) (int, error)
	SetReadDeadline(t time.Time)
	// CloseRead says that the handler wants no more of the body.
	CloseRead()
	// InterruptRead makes a read return that waits on another goroutine. Call resume once it has.
	InterruptRead() (resume func())

	SendInterim(status int)
	// Send writes the head if first, then body and more, and then the trailer if last.
	Send(first bool, body, more []byte, last bool)
	// Flush waits until what has been sent has left.
	Flush()
	SetWriteDeadline(t time.Time)
	// Abort leaves the client in no doubt that the response is broken.
	Abort()

	// Watch calls c.ClientGone if the client has left, and reports whether it will also do so later. With stay it must.
	Watch(c *Context, stay bool) bool
	// Adapt makes the changes to a request that net/http makes in this version.
	Adapt(r *http.Request)
	Waited() time.Duration
}

// An Owner is a Wire that has its connection to itself.
type Owner interface {
	// SendFile adds a file to the body, or reports that the caller must copy it.
	SendFile(part FilePart) (n int64, sent bool, err error)
	// Upgrade sends 101, and leaves the connection to another protocol.
	Upgrade() error
	// HandOver ends HTTP's use of the connection.
	HandOver()
}

// A Dialect holds the differences between versions that are rules, and not work.
type Dialect struct {
	Codings    bool // it has transfer codings
	FramesBody bool // it marks the end of every body, so the handler has no say in the framing
	SharesConn bool // an exchange begins and ends apart from its connection

	// What an http.Handler is used to from net/http.
	StdBuffer      int  // output is held back this far. Handlers rely on it to skip a Flush, or to add trailers late.
	EagerCopy      bool // a copy stops being held back once it has yielded enough to sniff its type
	StrictTrailers bool // a request's must be announced; a response's are sent once, and never a forbidden one
}
