package h1

import (
	"bytes"
	"net/http"
	"net/url"

	"github.com/wharf/wharf/http1/internal/syntax"
)

// prefaceLine is the part of HTTP/2's preface that reads as a request line.
const prefaceLine = "PRI * HTTP/2.0\r\n"

// A Head is a request's line and header. Its slices lie in Header.Buf, unless they had to be decoded.
type Head struct {
	Method, Target, Path, Query, Host []byte

	Header       Fields
	URL          *url.URL // of a target in absolute or authority form
	Length       int64    // of the body, or -1 if it is not declared
	Major, Minor uint8
	PlainPath    bool // the target is in origin form, and its path holds only syntax.Plain bytes
	Close        bool // the client wants no further request on the connection
	Expects      bool // the client waits for 100 Continue before it sends the body

	decoded []byte // the path's memory
}

// Reset empties r, and keeps what memory is small for the next request.
func (r *Head) Reset() {
	r.Header.Reset()
	spans, decoded := r.Header.Spans, r.decoded
	*r = Head{}
	r.Header.Spans = spans
	if cap(decoded) <= 16<<10 {
		r.decoded = decoded
	}
}

// WorthParsing reports whether the bytes after buf[:scanned] end an unfinished head or take it to a limit.
// Parsing only then keeps the work linear however finely the head is cut.
func WorthParsing(buf []byte, scanned int, limits *Limits) bool {
	fresh := buf[max(scanned-2, 0):]
	return scanned < limits.MaxRequestLine && len(buf) >= limits.MaxRequestLine || len(buf) >= limits.MaxHeaderBytes ||
		bytes.Contains(fresh, []byte("\n\r\n")) || bytes.Contains(fresh, []byte("\n\n"))
}

// Parse fills r from the request at the start of buf. It returns the length of the head, or 0 if that is
// unfinished. It changes buf only to join folded lines.
func (r *Head) Parse(buf []byte, limits *Limits) (int, error) {
	head := buf[:min(len(buf), limits.MaxHeaderBytes)]
	n, err := r.parseLine(head, limits.MaxRequestLine)
	if n == 0 {
		return 0, err
	}
	if n, err = r.Header.parse(head, n, limits.MaxHeaderFields); n == 0 {
		if err == nil && len(head) == limits.MaxHeaderBytes {
			err = OverLimit(http.StatusRequestHeaderFieldsTooLarge, "too many bytes in the header", limits.MaxHeaderBytes)
		}
		return 0, err
	}
	r.Header.Buf = head[:n]
	if err := r.interpret(); err != nil {
		return 0, err
	}
	if r.Length > limits.MaxBodyBytes {
		return 0, BodyTooLarge(limits.MaxBodyBytes)
	}
	return n, nil
}

func (r *Head) parseLine(buf []byte, limit int) (int, error) {
	buf = buf[:min(len(buf), limit)]
	space := syntax.Skip(buf, 0, syntax.Token)
	if space < len(buf) && (space == 0 || buf[space] != ' ') {
		return 0, BadRequest("the request line does not start with a method and a space")
	}
	r.Method = buf[:space:space]

	start := min(space+1, len(buf))
	plain := syntax.Skip(buf, start, syntax.Plain)
	const usualEnd = " HTTP/1.1\r\n"
	if rest := buf[plain:]; len(rest) >= len(usualEnd) && string(rest[:len(usualEnd)]) == usualEnd && buf[start] == '/' {
		target := buf[start:plain:plain]
		r.Target, r.Path, r.PlainPath, r.Major, r.Minor = target, target, true, 1, 1
		return plain + len(usualEnd), nil
	}

	end := syntax.Skip(buf, plain, syntax.Target)
	const versionLen = len(" HTTP/1.1")
	const malformed = "malformed request line"
	if len(buf) < end+versionLen && bytes.IndexByte(buf[end:], '\n') >= 0 {
		return 0, BadRequest(malformed)
	}
	next, err := LineEnd(buf, end+versionLen, malformed)
	if next == 0 {
		if err == nil && len(buf) == limit {
			err = OverLimit(http.StatusRequestURITooLong, "too many bytes in the request line", limit)
		}
		return 0, err
	}

	version := buf[end : end+versionLen]
	if string(version[:6]) != " HTTP/" || !syntax.IsDigit(version[6]) || version[7] != '.' || !syntax.IsDigit(version[8]) {
		return 0, BadRequest(malformed)
	}
	r.Major, r.Minor = version[6]-'0', version[8]-'0'
	r.Target = buf[start:end:end]
	if r.Major != 1 && string(buf[:next]) != prefaceLine {
		return 0, ErrVersion
	}
	if err := r.ParseTarget(plain - start); err != nil {
		return 0, err
	}
	return next, nil
}

// ParseTarget splits the target, of which the first plain bytes are known to need no decoding.
func (r *Head) ParseTarget(plain int) error {
	target := r.Target
	switch {
	case len(target) == 0:
		return BadRequest("empty request target")
	case string(r.Method) == http.MethodConnect && target[0] != '/':
		return r.parseAuthority()
	case string(target) == "*":
		r.Path = target
		return nil
	case target[0] != '/':
		return r.parseAbsolute()
	}
	r.Path = target
	if plain < len(target) {
		if mark := bytes.IndexByte(target, '?'); mark >= 0 {
			r.Path, r.Query = target[:mark:mark], target[mark+1:]
		}
	}
	r.PlainPath = len(r.Path) == plain
	if r.PlainPath {
		return nil
	}
	return r.decodePath()
}

func (r *Head) decodePath() error {
	decoded := r.decoded[:0]
	for i := 0; i < len(r.Path); i++ {
		c := r.Path[i]
		if c == '%' {
			if i+2 >= len(r.Path) || syntax.Unhex(r.Path[i+1])|syntax.Unhex(r.Path[i+2]) < 0 {
				return BadRequest("invalid percent-encoding in the path")
			}
			c = byte(syntax.Unhex(r.Path[i+1])<<4 | syntax.Unhex(r.Path[i+2]))
			i += 2
		}
		decoded = append(decoded, c)
	}
	r.decoded, r.Path = decoded, decoded
	return nil
}

// parseAbsolute and parseAuthority take the forms that are sent to proxies. They are rare and intricate,
// so net/url reads them, at the price of a few allocations.
func (r *Head) parseAbsolute() error {
	u, err := url.ParseRequestURI(string(r.Target))
	if err != nil {
		return BadRequest("invalid request target")
	}
	r.setURL(u)
	if u.Path == "" {
		r.Path = append(r.Path, '/')
	}
	return nil
}

func (r *Head) parseAuthority() error {
	u, err := url.ParseRequestURI("http://" + string(r.Target))
	if err != nil {
		return BadRequest("the target of CONNECT is not a host")
	}
	u.Scheme = ""
	r.setURL(u)
	return nil
}

func (r *Head) setURL(u *url.URL) {
	r.URL, r.Path, r.Query = u, []byte(u.Path), []byte(u.RawQuery)
	if u.Host != "" {
		r.Host = []byte(u.Host)
	}
}

// interpret reads the fields that govern the exchange itself, by RFC 9112 sections 3.2, 6 and 9.3.
func (r *Head) interpret() error {
	var hosts, lengths, codings int
	var host, coding []byte
	var length []byte
	var keepAlive, framingTrailer, lengthsDiffer bool
	h := &r.Header
	for _, s := range h.Spans {
		switch name := h.Name(s); len(name) {
		case len("Host"):
			if syntax.EqualFold(name, "Host") {
				hosts, host = hosts+1, h.Value(s)
			}
		case len("Content-Length"):
			if syntax.EqualFold(name, "Content-Length") {
				lengthsDiffer = lengthsDiffer || lengths > 0 && !bytes.Equal(length, h.Value(s))
				lengths, length, r.Length = lengths+1, h.Value(s), syntax.ParseLength(h.Value(s))
			}
		case len("Transfer-Encoding"):
			if syntax.EqualFold(name, "Transfer-Encoding") {
				codings, coding = codings+1, h.Value(s)
			}
		case len("Connection"):
			if syntax.EqualFold(name, "Connection") {
				r.Close = r.Close || syntax.HasItem(h.Value(s), "close")
				keepAlive = keepAlive || r.Minor == 0 && syntax.HasItem(h.Value(s), "keep-alive")
			}
		case len("Expect"):
			if r.Minor > 0 && syntax.EqualFold(name, "Expect") && s.End > s.Value {
				if r.Expects = r.Expects || syntax.HasItem(h.Value(s), "100-continue"); !r.Expects {
					return &Fault{Status: http.StatusExpectationFailed, Reason: "only 100-continue can be expected"}
				}
			}
		case len("Trailer"):
			list := h.Value(s)
			if syntax.EqualFold(name, "Trailer") {
				framingTrailer = framingTrailer || syntax.HasItem(list, "Content-Length") ||
					syntax.HasItem(list, "Transfer-Encoding") || syntax.HasItem(list, "Trailer")
			}
		}
	}

	switch {
	case hosts > 1:
		return BadRequest("more than one Host field")
	case hosts == 0 && r.Minor > 0 && string(r.Method) != http.MethodConnect:
		return BadRequest("no Host field")
	case !syntax.ConsistsOf(host, syntax.Host):
		return BadRequest("invalid Host field")
	case lengthsDiffer:
		return BadRequest("Content-Length fields that differ")
	case r.Length < 0:
		return BadRequest("invalid Content-Length")
	case codings == 0:
	case codings > 1:
		return BadRequest("more than one Transfer-Encoding field")
	case lengths > 0:
		return BadRequest("both Content-Length and Transfer-Encoding")
	case r.Minor == 0:
		return BadRequest("Transfer-Encoding in an HTTP/1.0 request")
	case !syntax.EqualFold(coding, "chunked"):
		return refuseCodings(coding)
	case framingTrailer:
		return BadRequest("the Trailer field names a framing field")
	default:
		r.Length = -1
	}
	if r.Host == nil {
		r.Host = host
	}
	r.Close = r.Close || r.Minor == 0 && !keepAlive
	r.Expects = r.Expects && r.Length != 0
	return nil
}

// refuseCodings answers 501, as net/http does, unless chunked comes before another coding. Parsers then disagree on
// where the body ends.
func refuseCodings(list []byte) error {
	for item, rest := syntax.NextItem(list); len(rest) > 0; item, rest = syntax.NextItem(rest) {
		if syntax.EqualFold(item, "chunked") {
			return BadRequest("chunked is not the last transfer coding")
		}
	}
	return &Fault{Status: http.StatusNotImplemented, Reason: "chunked is the only transfer coding served"}
}
