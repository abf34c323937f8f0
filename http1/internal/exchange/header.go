package exchange

import (
	"net/http"

	"golang.org/x/net/http/httpguts"

	"github.com/wharf/wharf/http1/internal/syntax"
)

// PlainType keeps a browser from taking a native handler's text for HTML.
const PlainType = "Content-Type: text/plain; charset=utf-8\r\n"

// headerState is what a response's status and fields say about the exchange itself.
type headerState struct {
	Status int
	Length int64 // as declared by the handler, or -1

	HasDate, HasType, HasConnection bool
	WantsClose, WantsKeepAlive      bool
	NoLength                        bool // the server must supply no Content-Length
	HasTrailer                      bool // one has been added or announced
	WantsChunks, RefusesChunks      bool // by the handler's Transfer-Encoding
}

// AddHeader adds a field, or takes note of one that governs the exchange. It does nothing once that is committed.
func (w *Response) AddHeader(name, value string) {
	if w.Committed {
		return
	}
	switch len(name) {
	case len("Content-Type"):
		w.HasType = w.HasType || syntax.EqualFold(name, "Content-Type")
	case len("Date"):
		w.HasDate = w.HasDate || syntax.EqualFold(name, "Date")
	case len("Trailer"):
		w.HasTrailer = w.HasTrailer || syntax.EqualFold(name, "Trailer")
	case len("Content-Length"):
		if syntax.EqualFold(name, "Content-Length") {
			w.Length, w.limit = syntax.ParseLength(syntax.Trim(value)), 0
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
				w.WantsClose = true
				return
			}
			if syntax.EqualFold(value, "keep-alive") {
				w.WantsKeepAlive = true
				return
			}
			w.HasConnection = true
		}
	}
	w.Header = AppendField(w.Header, name, value)
}

// addCodings takes the handler's Transfer-Encoding. The server does the chunking. Any other coding is the handler's
// work, and the client must hear of it: as a content coding, in the versions that have no transfer codings.
func (w *Response) addCodings(list string) {
	for list != "" {
		var coding string
		coding, list = syntax.NextItem(list)
		switch {
		case coding == "":
		case syntax.EqualFold(coding, "identity"):
			w.RefusesChunks = true
		case syntax.EqualFold(coding, "chunked"):
			w.WantsChunks = true
		case !w.x.Dialect.Codings:
			w.Header, w.HasType = AppendField(w.Header, "Content-Encoding", coding), true
		default:
			w.Header, w.WantsChunks = AppendField(w.Header, "Transfer-Encoding", coding), true
		}
	}
}

// AddTrailer adds a field to follow the body, unless it is of a kind that must come before.
func (w *Response) AddTrailer(name, value string) {
	if httpguts.ValidTrailerHeader(name) {
		w.ForceTrailer(name, value)
	}
}

// ForceTrailer is AddTrailer for any field.
func (w *Response) ForceTrailer(name, value string) {
	w.Trailer, w.HasTrailer = AppendField(w.Trailer, name, value), true
}

// AppendField appends a line of HTTP/1 that text cannot break out of.
func AppendField(dst []byte, name, value string) []byte {
	if name == "" || !syntax.ConsistsOf(name, syntax.Token) {
		return dst
	}
	dst = append(append(dst, name...), ": "...)
	start := len(dst)
	dst = append(append(dst, value...), "\r\n"...)
	for end := len(dst) - 2; ; dst[start] = ' ' {
		start = syntax.SkipValue(dst, start)
		if start >= end {
			return dst
		}
	}
}

// commit fixes the header, and adds what the server supplies in every version. more follows the buffered body,
// and last says that nothing else does.
func (w *Response) commit(more []byte, last bool) {
	x := w.x
	if x.Std != nil {
		x.Std.FixHeader()
	}
	w.Committed = true
	if !x.WithdrawContinue() {
		w.Close = true
	}
	if !w.HasDate {
		w.Header = append(w.Header, x.Server.date.line()...)
	}

	size := w.written() + int64(len(more))
	hasBody, isHead := AllowsBody(w.Status), string(x.Head.Method) == http.MethodHead
	ownFraming := !x.Dialect.FramesBody && (w.WantsChunks || w.RefusesChunks)
	switch {
	case !hasBody || w.HasType || size == 0:
	case x.Std == nil:
		w.Header = append(w.Header, PlainType...)
	case !ownFraming:
		w.Header = AppendField(w.Header, "Content-Type", w.sniffType(more))
	}

	w.Silent = isHead || !hasBody
	if w.Length >= 0 && size > w.Length {
		w.Length = -1 // declared after more than that was written
	}
	if w.Length < 0 && last && !w.NoLength && !ownFraming && !w.NeedsChunks() && (!isHead || size > 0) {
		w.Length = size
	}
}

// NeedsChunks reports whether an HTTP/1.1 response must be chunked even if its length is known.
// For an http.Handler a declared length outranks trailers, as in net/http.
func (w *Response) NeedsChunks() bool {
	return w.x.Dialect.Codings && (w.WantsChunks || w.HasTrailer && (w.Length < 0 || w.x.Std == nil))
}

// sniffType makes the guess that an http.Handler expects.
func (w *Response) sniffType(more []byte) string {
	const sniffed = 512
	if len(w.body.B) < sniffed && len(more) > 0 {
		w.Out = append(append(w.Out[:0], w.body.B...), more[:min(len(more), sniffed)]...)
		return http.DetectContentType(w.Out)
	}
	return http.DetectContentType(w.body.B)
}

// sendInterim sends a 1xx head.
func (w *Response) sendInterim(status int) {
	x := w.x
	if status == http.StatusSwitchingProtocols || w.Err != nil {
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
	x.Wire.SendInterim(status)
	w.limit = 0
}
