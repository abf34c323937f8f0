package h1

import (
	"bytes"
	"net/http"

	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/syntax"
)

// prefaceLine is the part of HTTP/2's preface that reads as a request line.
const prefaceLine = "PRI * HTTP/2.0\r\n"

// worthParsing reports whether the bytes after buf[:scanned] end an unfinished head or take it to a limit.
// Parsing only then keeps the work linear however finely the head is cut.
func worthParsing(buf []byte, scanned int, limits *exchange.Config) bool {
	fresh := buf[max(scanned-2, 0):]
	return scanned < limits.MaxRequestLine && len(buf) >= limits.MaxRequestLine || len(buf) >= limits.MaxHeaderBytes ||
		bytes.Contains(fresh, []byte("\n\r\n")) || bytes.Contains(fresh, []byte("\n\n"))
}

// parseHead fills r from the request at the start of buf. It returns the length of the head, or 0 if that is
// unfinished. It changes buf only to join folded lines.
func parseHead(r *exchange.Head, buf []byte, limits *exchange.Config) (int, error) {
	head := buf[:min(len(buf), limits.MaxHeaderBytes)]
	n, err := parseLine(r, head, limits.MaxRequestLine)
	if n == 0 {
		return 0, err
	}
	if n, err = parseFields(&r.Header, head, n, limits.MaxHeaderFields); n == 0 {
		if err == nil && len(head) == limits.MaxHeaderBytes {
			err = exchange.OverLimit(http.StatusRequestHeaderFieldsTooLarge, "too many bytes in the header", limits.MaxHeaderBytes)
		}
		return 0, err
	}
	r.Header.Buf = head[:n]
	if err := interpret(r); err != nil {
		return 0, err
	}
	if r.Length > limits.MaxBodyBytes {
		return 0, exchange.BodyTooLarge(limits.MaxBodyBytes)
	}
	return n, nil
}

func parseLine(r *exchange.Head, buf []byte, limit int) (int, error) {
	buf = buf[:min(len(buf), limit)]
	space := syntax.Skip(buf, 0, syntax.Token)
	if space < len(buf) && (space == 0 || buf[space] != ' ') {
		return 0, exchange.BadRequest("the request line does not start with a method and a space")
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
		return 0, exchange.BadRequest(malformed)
	}
	next, err := lineEnd(buf, end+versionLen, malformed)
	if next == 0 {
		if err == nil && len(buf) == limit {
			err = exchange.OverLimit(http.StatusRequestURITooLong, "too many bytes in the request line", limit)
		}
		return 0, err
	}

	version := buf[end : end+versionLen]
	if string(version[:6]) != " HTTP/" || !syntax.IsDigit(version[6]) || version[7] != '.' || !syntax.IsDigit(version[8]) {
		return 0, exchange.BadRequest(malformed)
	}
	r.Major, r.Minor = version[6]-'0', version[8]-'0'
	r.Target = buf[start:end:end]
	if r.Major != 1 && string(buf[:next]) != prefaceLine {
		return 0, exchange.ErrVersion
	}
	if err := r.ParseTarget(plain - start); err != nil {
		return 0, err
	}
	return next, nil
}

// interpret reads the fields that govern the exchange itself, by RFC 9112 sections 3.2, 6 and 9.3.
func interpret(r *exchange.Head) error {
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
				r.Expects = r.Expects || syntax.HasItem(h.Value(s), "100-continue")
				if !r.Expects {
					return &exchange.Error{Status: http.StatusExpectationFailed, Reason: "only 100-continue can be expected"}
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
		return exchange.BadRequest("more than one Host field")
	case hosts == 0 && r.Minor > 0 && string(r.Method) != http.MethodConnect:
		return exchange.BadRequest("no Host field")
	case !syntax.ConsistsOf(host, syntax.Host):
		return exchange.BadRequest("invalid Host field")
	case lengthsDiffer:
		return exchange.BadRequest("Content-Length fields that differ")
	case r.Length < 0:
		return exchange.BadRequest("invalid Content-Length")
	case codings == 0:
	case codings > 1:
		return exchange.BadRequest("more than one Transfer-Encoding field")
	case lengths > 0:
		return exchange.BadRequest("both Content-Length and Transfer-Encoding")
	case r.Minor == 0:
		return exchange.BadRequest("Transfer-Encoding in an HTTP/1.0 request")
	case !syntax.EqualFold(coding, "chunked"):
		return refuseCodings(coding)
	case framingTrailer:
		return exchange.BadRequest("the Trailer field names a framing field")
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
			return exchange.BadRequest("chunked is not the last transfer coding")
		}
	}
	return &exchange.Error{Status: http.StatusNotImplemented, Reason: "chunked is the only transfer coding served"}
}
