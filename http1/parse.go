package http1

import (
	"bytes"
	"net/http"
	"net/url"

	"github.com/wharf/wharf/http1/internal/syntax"
)

// worthParsing reports whether the bytes after buf[:scanned] end an unfinished head or take it to a limit.
// Parsing only then keeps the work linear however finely the head is cut.
func worthParsing(buf []byte, scanned int, cfg *Config) bool {
	fresh := buf[max(scanned-2, 0):]
	return scanned < cfg.MaxRequestLine && len(buf) >= cfg.MaxRequestLine || len(buf) >= cfg.MaxHeaderBytes ||
		bytes.Contains(fresh, []byte("\n\r\n")) || bytes.Contains(fresh, []byte("\n\n"))
}

// parse fills r from the request at the start of buf. It returns the length of the head, together with the body
// if all of that is there, or 0 if the head is unfinished. It changes buf only to join folded lines.
func (r *Request) parse(buf []byte, cfg *Config) (int, error) {
	head := buf[:min(len(buf), cfg.MaxHeaderBytes)]
	n, err := r.parseLine(head, cfg.MaxRequestLine)
	if n == 0 {
		return 0, err
	}
	if n, err = r.header.parse(head, n, cfg.MaxHeaderFields); n == 0 {
		if err == nil && len(head) == cfg.MaxHeaderBytes {
			err = overLimit(http.StatusRequestHeaderFieldsTooLarge, "too many bytes in the header", cfg.MaxHeaderBytes)
		}
		return 0, err
	}
	r.header.buf = head[:n]
	if err := r.interpret(); err != nil {
		return 0, err
	}
	if r.length > cfg.MaxBodyBytes {
		return 0, bodyTooLarge(cfg.MaxBodyBytes)
	}
	return n + r.body.begin(r.length, buf[n:], cfg), nil
}

func (r *Request) parseLine(buf []byte, limit int) (int, error) {
	buf = buf[:min(len(buf), limit)]
	space := syntax.Skip(buf, 0, syntax.Token)
	if space < len(buf) && (space == 0 || buf[space] != ' ') {
		return 0, badRequest("the request line does not start with a method and a space")
	}
	r.method = buf[:space:space]

	start := min(space+1, len(buf))
	plain := syntax.Skip(buf, start, syntax.Plain)
	const usualEnd = " HTTP/1.1\r\n"
	if rest := buf[plain:]; len(rest) >= len(usualEnd) && string(rest[:len(usualEnd)]) == usualEnd && buf[start] == '/' {
		target := buf[start:plain:plain]
		r.target, r.path, r.plainPath, r.major, r.minor = target, target, true, 1, 1
		return plain + len(usualEnd), nil
	}

	end := syntax.Skip(buf, plain, syntax.Target)
	const versionLen = len(" HTTP/1.1")
	const malformed = "malformed request line"
	if len(buf) < end+versionLen && bytes.IndexByte(buf[end:], '\n') >= 0 {
		return 0, badRequest(malformed)
	}
	next, err := lineEnd(buf, end+versionLen, malformed)
	if next == 0 {
		if err == nil && len(buf) == limit {
			err = overLimit(http.StatusRequestURITooLong, "too many bytes in the request line", limit)
		}
		return 0, err
	}

	version := buf[end : end+versionLen]
	if string(version[:6]) != " HTTP/" || !syntax.IsDigit(version[6]) || version[7] != '.' || !syntax.IsDigit(version[8]) {
		return 0, badRequest(malformed)
	}
	r.major, r.minor = version[6]-'0', version[8]-'0'
	r.target = buf[start:end:end]
	if r.major != 1 && string(buf[:next]) != prefaceLine {
		return 0, errVersion
	}
	if err := r.parseTarget(plain - start); err != nil {
		return 0, err
	}
	return next, nil
}

// parseTarget splits the target, of which the first plain bytes are known to need no decoding.
func (r *Request) parseTarget(plain int) error {
	target := r.target
	switch {
	case len(target) == 0:
		return badRequest("empty request target")
	case string(r.method) == http.MethodConnect && target[0] != '/':
		return r.parseAuthority()
	case string(target) == "*":
		r.path = target
		return nil
	case target[0] != '/':
		return r.parseAbsolute()
	}
	r.path = target
	if plain < len(target) {
		if mark := bytes.IndexByte(target, '?'); mark >= 0 {
			r.path, r.query = target[:mark:mark], target[mark+1:]
		}
	}
	r.plainPath = len(r.path) == plain
	if r.plainPath {
		return nil
	}
	return r.decodePath()
}

func (r *Request) decodePath() error {
	decoded := r.decoded[:0]
	for i := 0; i < len(r.path); i++ {
		c := r.path[i]
		if c == '%' {
			if i+2 >= len(r.path) || syntax.Unhex(r.path[i+1])|syntax.Unhex(r.path[i+2]) < 0 {
				return badRequest("invalid percent-encoding in the path")
			}
			c = byte(syntax.Unhex(r.path[i+1])<<4 | syntax.Unhex(r.path[i+2]))
			i += 2
		}
		decoded = append(decoded, c)
	}
	r.decoded, r.path = decoded, decoded
	return nil
}

// parseAbsolute and parseAuthority take the forms that are sent to proxies. They are rare and intricate,
// so net/url reads them, at the price of a few allocations.
func (r *Request) parseAbsolute() error {
	u, err := url.ParseRequestURI(string(r.target))
	if err != nil {
		return badRequest("invalid request target")
	}
	r.setURL(u)
	if u.Path == "" {
		r.path = append(r.path, '/')
	}
	return nil
}

func (r *Request) parseAuthority() error {
	u, err := url.ParseRequestURI("http://" + string(r.target))
	if err != nil {
		return badRequest("the target of CONNECT is not a host")
	}
	u.Scheme = ""
	r.setURL(u)
	return nil
}

func (r *Request) setURL(u *url.URL) {
	r.url, r.path, r.query = u, []byte(u.Path), []byte(u.RawQuery)
	if u.Host != "" {
		r.host = []byte(u.Host)
	}
}

// interpret reads the fields that govern the exchange itself, by RFC 9112 sections 3.2, 6 and 9.3.
func (r *Request) interpret() error {
	var hosts, lengths, codings int
	var host, coding []byte
	var length []byte
	var keepAlive, framingTrailer, lengthsDiffer bool
	h := &r.header
	for _, s := range h.spans {
		switch name := h.name(s); len(name) {
		case len("Host"):
			if syntax.EqualFold(name, "Host") {
				hosts, host = hosts+1, h.value(s)
			}
		case len("Content-Length"):
			if syntax.EqualFold(name, "Content-Length") {
				lengthsDiffer = lengthsDiffer || lengths > 0 && !bytes.Equal(length, h.value(s))
				lengths, length, r.length = lengths+1, h.value(s), syntax.ParseLength(h.value(s))
			}
		case len("Transfer-Encoding"):
			if syntax.EqualFold(name, "Transfer-Encoding") {
				codings, coding = codings+1, h.value(s)
			}
		case len("Connection"):
			if syntax.EqualFold(name, "Connection") {
				r.close = r.close || syntax.HasItem(h.value(s), "close")
				keepAlive = keepAlive || r.minor == 0 && syntax.HasItem(h.value(s), "keep-alive")
			}
		case len("Expect"):
			if r.minor > 0 && syntax.EqualFold(name, "Expect") && s.end > s.value {
				if r.expects = r.expects || syntax.HasItem(h.value(s), "100-continue"); !r.expects {
					return &Error{Status: http.StatusExpectationFailed, Reason: "only 100-continue can be expected"}
				}
			}
		case len("Trailer"):
			if list := h.value(s); syntax.EqualFold(name, "Trailer") {
				framingTrailer = framingTrailer || syntax.HasItem(list, "Content-Length") ||
					syntax.HasItem(list, "Transfer-Encoding") || syntax.HasItem(list, "Trailer")
			}
		}
	}

	switch {
	case hosts > 1:
		return badRequest("more than one Host field")
	case hosts == 0 && r.minor > 0 && string(r.method) != http.MethodConnect:
		return badRequest("no Host field")
	case !syntax.ConsistsOf(host, syntax.Host):
		return errInvalidHost
	case lengthsDiffer:
		return badRequest("Content-Length fields that differ")
	case r.length < 0:
		return badRequest("invalid Content-Length")
	case codings == 0:
	case codings > 1:
		return badRequest("more than one Transfer-Encoding field")
	case lengths > 0:
		return badRequest("both Content-Length and Transfer-Encoding")
	case r.minor == 0:
		return badRequest("Transfer-Encoding in an HTTP/1.0 request")
	case !syntax.EqualFold(coding, "chunked"):
		return refuseCodings(coding)
	case framingTrailer:
		return badRequest("the Trailer field names a framing field")
	default:
		r.length = -1
	}
	if r.host == nil {
		r.host = host
	}
	r.close = r.close || r.minor == 0 && !keepAlive
	r.expects = r.expects && r.length != 0
	return nil
}

// refuseCodings answers 501, as net/http does, unless chunked comes before another coding. Parsers then disagree on
// where the body ends.
func refuseCodings(list []byte) error {
	for item, rest := syntax.NextItem(list); len(rest) > 0; item, rest = syntax.NextItem(rest) {
		if syntax.EqualFold(item, "chunked") {
			return badRequest("chunked is not the last transfer coding")
		}
	}
	return &Error{Status: http.StatusNotImplemented, Reason: "chunked is the only transfer coding served"}
}
