package http1

import (
	"net/http"

	"golang.org/x/net/http/httpguts"

	"github.com/wharf/wharf/http1/internal/syntax"
)

// plainType keeps a browser from taking a native handler's text for HTML.
const plainType = "Content-Type: text/plain; charset=utf-8\r\n"

// headerState is what a response's status and fields say about the exchange itself.
type headerState struct {
	status int
	length int64 // as declared by the handler, or -1

	hasDate, hasType, hasConnection bool
	wantsClose, wantsKeepAlive      bool
	noLength                        bool // the server must supply no Content-Length
	hasTrailer                      bool // one has been added or announced
	wantsChunks, refusesChunks      bool // by the handler's Transfer-Encoding
}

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
		w.hasType = w.hasType || syntax.EqualFold(name, "Content-Type")
	case len("Date"):
		w.hasDate = w.hasDate || syntax.EqualFold(name, "Date")
	case len("Trailer"):
		w.hasTrailer = w.hasTrailer || syntax.EqualFold(name, "Trailer")
	case len("Content-Length"):
		if syntax.EqualFold(name, "Content-Length") {
			w.length, w.limit = syntax.ParseLength(syntax.Trim(value)), 0
			return
		}
	case len("Transfer-Encoding"):
		if syntax.EqualFold(name, "Transfer-Encoding") {
			w.addCodings(value)
			return
		}
	case len("Connection"):
		if syntax.EqualFold(name, "Connection") {
			// Whether the connection persists is said once, when the head is sent.
			if syntax.HasItem(value, "close") {
				w.wantsClose = true
				return
			}
			if syntax.EqualFold(value, "keep-alive") {
				w.wantsKeepAlive = true
				return
			}
			w.hasConnection = true
		}
	}
	w.header = appendField(w.header, name, value)
}

// addCodings takes the handler's Transfer-Encoding. The server does the chunking. Any other coding is the handler's
// work, and the client must hear of it: as a content coding, in the versions that have no transfer codings.
func (w *Response) addCodings(list string) {
	for list != "" {
		var coding string
		switch coding, list = syntax.NextItem(list); {
		case coding == "":
		case syntax.EqualFold(coding, "identity"):
			w.refusesChunks = true
		case syntax.EqualFold(coding, "chunked"):
			w.wantsChunks = true
		case !w.x.dialect.codings:
			w.header, w.hasType = appendField(w.header, "Content-Encoding", coding), true
		default:
			w.header, w.wantsChunks = appendField(w.header, "Transfer-Encoding", coding), true
		}
	}
}

// AddTrailer adds a field to follow the body, under the rules of AddHeader; fields that must come before the body
// are left out. In HTTP/1 trailers need chunking: an HTTP/1.0 client gets none, and a response that declares its length
// must add a trailer, or a Trailer field, before it is committed.
func (w *Response) AddTrailer(name, value string) {
	if httpguts.ValidTrailerHeader(name) {
		w.addTrailer(name, value)
	}
}

func (w *Response) addTrailer(name, value string) {
	w.trailer, w.hasTrailer = appendField(w.trailer, name, value), true
}

func appendField(dst []byte, name, value string) []byte {
	if name == "" || !syntax.ConsistsOf(name, syntax.Token) {
		return dst
	}
	dst = append(append(dst, name...), ": "...)
	start := len(dst)
	dst = append(append(dst, value...), "\r\n"...)
	for end := len(dst) - 2; ; dst[start] = ' ' {
		if start = syntax.SkipValue(dst, start); start >= end {
			return dst
		}
	}
}

// commit fixes the header, and adds what the server supplies in every version. more follows the buffered body,
// and last says that nothing else does.
func (w *Response) commit(more []byte, last bool) {
	x := w.x
	if x.std != nil {
		x.std.exportHeader()
	}
	w.committed = true
	if x.req.head.Expects && !x.withdrawContinue() {
		w.close = true
	}
	if !w.hasDate {
		w.header = append(w.header, x.session.srv.date.line()...)
	}

	size := w.written() + int64(len(more))
	hasBody, isHead := allowsBody(w.status), string(x.req.head.Method) == http.MethodHead
	ownFraming := !x.dialect.framesBody && (w.wantsChunks || w.refusesChunks)
	switch {
	case !hasBody || w.hasType || size == 0:
	case x.std == nil:
		w.header = append(w.header, plainType...)
	case !ownFraming:
		w.header = appendField(w.header, "Content-Type", w.sniffType(more))
	}

	w.silent = isHead || !hasBody
	if w.length >= 0 && size > w.length {
		w.length = -1 // declared after more than that was written
	}
	if w.length < 0 && last && !w.noLength && !ownFraming && !w.needsChunks() && (!isHead || size > 0) {
		w.length = size
	}
}

// needsChunks reports whether an HTTP/1.1 response must be chunked even if its length is known.
// For an http.Handler a declared length outranks trailers, as in net/http.
func (w *Response) needsChunks() bool {
	return w.x.dialect.codings && (w.wantsChunks || w.hasTrailer && (w.length < 0 || w.x.std == nil))
}

// sniffType makes the guess that an http.Handler expects.
func (w *Response) sniffType(more []byte) string {
	const sniffed = 512
	if len(w.body.B) < sniffed && len(more) > 0 {
		w.out = append(append(w.out[:0], w.body.B...), more[:min(len(more), sniffed)]...)
		return http.DetectContentType(w.out)
	}
	return http.DetectContentType(w.body.B)
}

// sendInterim sends a 1xx head.
func (w *Response) sendInterim(status int) {
	x := w.x
	if status == http.StatusSwitchingProtocols || w.err != nil {
		return
	}
	x.continueMu.Lock()
	defer x.continueMu.Unlock()
	if status == http.StatusContinue {
		if x.invited {
			return
		}
		x.invited = true
	}
	x.wire.sendInterim(status)
	w.limit = 0
}

// sendContinue may run on any goroutine that reads the body. A failure shows in the read that follows.
func (w *Response) sendContinue() {
	x := w.x
	x.continueMu.Lock()
	defer x.continueMu.Unlock()
	if !x.invited && !x.uninvited {
		x.invited = true
		x.wire.SendContinue()
	}
}

// withdrawContinue rules out a later 100 Continue. It reports whether the body is sure to come, or has come.
// If not, the next bytes in HTTP/1 could be either the body or a request, and the connection cannot be kept.
func (x *exchange) withdrawContinue() bool {
	x.continueMu.Lock()
	defer x.continueMu.Unlock()
	x.uninvited = true
	return x.invited || x.req.body.inline
}
