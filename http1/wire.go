package http1

import (
	"net/http"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// A wire carries one exchange in one version of HTTP: a textExchange in HTTP/1, and a streamExchange in HTTP/2.
// Request, Response and the adapter for an http.Handler know the version only through it, and through a dialect.
type wire interface {
	input
	output

	// watch calls c.clientGone if the client has left. With stay, it also does so when that happens later.
	watch(c *requestContext, stay bool)
	// adapt completes a request for an http.Handler, and gives w the methods that net/http's has in this version.
	adapt(w *stdWriter, r *http.Request) http.ResponseWriter
	Waited() time.Duration
}

// input is the side of a wire that reads the request's body. That may be on another goroutine than the output.
type input interface {
	SendContinue()
	readBody(p []byte) (int, error)
	SetReadDeadline(t time.Time)
	// CloseRead says that the handler wants no more of the body.
	CloseRead()
	// interruptRead makes a read return that waits on another goroutine. Call resume once it has.
	interruptRead() (resume func())
}

// output is the side of a wire that writes the response. A failure is kept in the Response's err.
type output interface {
	sendInterim(status int)
	// send writes the head if first, then body and more, and then the trailer if last.
	send(first bool, body, more []byte, last bool)
	// sendFile adds a file to the body, or reports that the caller must copy it.
	sendFile(part filePart) (n int64, sent bool, err error)
	// flush waits until what has been sent has left.
	flush()
	setWriteDeadline(t time.Time)
	// abort leaves the client in no doubt that the response is broken.
	abort()
	upgrade() (*endpoint.Conn, error)
}

// A dialect holds the differences between versions that are rules, and not work.
type dialect struct {
	codings    bool // it has transfer codings
	framesBody bool // it marks the end of every body, so the handler has no say in the framing
	sharesConn bool // an exchange begins and ends apart from its connection

	// What an http.Handler is used to from net/http.
	stdBuffer      int  // output is held back this far. Handlers rely on it to skip a Flush, or to add trailers late.
	eagerCopy      bool // a copy stops being held back once it has yielded enough to sniff its type
	strictTrailers bool // a request's must be announced; a response's are sent once, and never a forbidden one
}

var (
	http10 = dialect{stdBuffer: 2 << 10, eagerCopy: true}
	http11 = dialect{stdBuffer: 2 << 10, eagerCopy: true, codings: true}
	http2  = dialect{stdBuffer: 4 << 10, strictTrailers: true, framesBody: true, sharesConn: true}
)
