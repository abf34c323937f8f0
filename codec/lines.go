package codec

import (
	"bytes"
	"fmt"
)

// LineCodec is the codec that [Lines] returns.
type LineCodec struct {
	limit int
	orEOF bool
}

// Lines frames text. A line ends with LF or CRLF, and is delivered without its
// terminator; an empty line is an empty message. The limit does not count the
// terminator. Lines go out with LF.
func Lines(limit int) LineCodec { return LineCodec{limit: limit} }

// OrEOF returns a codec for which a clean end of the stream also ends a line.
// Use it only where half a line does no harm, as in text that people type: if
// the sender is killed within "DEL user:12345", "DEL user:1" may be delivered.
func (c LineCodec) OrEOF() LineCodec {
	c.orEOF = true
	return c
}

// Validate reports a limit that is not positive.
func (c LineCodec) Validate() error { return validateLimit("Lines", c.limit) }

// MaxFrame returns the size of the longest line with its terminator.
func (c LineCodec) MaxFrame() int { return withOverhead(c.limit, len("\r\n")) }

// Decode returns the first line in buf.
func (c LineCodec) Decode(buf []byte, scanned int, eof bool) (msg []byte, n int, err error) {
	line, n := cutLine(buf, scanned, bytes.IndexByte(buf[scanned:], '\n'))
	if n == 0 && eof && c.orEOF {
		n = len(buf)
	}
	switch {
	case len(line) > c.limit:
		return nil, 0, lineTooLarge(c.limit, len(line), n)
	case n == 0:
		return nil, 0, unfinished(buf, eof, "\n")
	}
	return line, n, nil
}

// Encode appends msg and LF. It refuses a message that contains LF, and one
// that ends with CR, which the peer would take for part of the terminator.
func (LineCodec) Encode(dst, msg []byte) ([]byte, error) {
	if i := bytes.IndexByte(msg, '\n'); i >= 0 {
		return dst, refuseByte(msg, i)
	}
	if len(msg) > 0 && msg[len(msg)-1] == '\r' {
		return dst, fmt.Errorf("%w: the line ends with a carriage return", ErrCannotEncode)
	}
	return append(append(dst, msg...), '\n'), nil
}

// CRLFCodec is the codec that [CRLFLines] returns.
type CRLFCodec struct{ limit int }

// CRLFLines frames lines strictly, for protocols such as SMTP, where two
// servers that disagree about a line's end let a command be smuggled past one
// of them. Only CRLF ends a line. A CR or LF on its own is [ErrMalformed]. The
// limit does not count the terminator.
func CRLFLines(limit int) CRLFCodec { return CRLFCodec{limit} }

// Validate reports a limit that is not positive.
func (c CRLFCodec) Validate() error { return validateLimit("CRLFLines", c.limit) }

// MaxFrame returns the size of the longest line with its terminator.
func (c CRLFCodec) MaxFrame() int { return withOverhead(c.limit, len("\r\n")) }

// Decode returns the first line in buf.
func (c CRLFCodec) Decode(buf []byte, scanned int, eof bool) (msg []byte, n int, err error) {
	line, n := cutLine(buf, scanned, bytes.IndexByte(buf[scanned:], '\n'))
	// The last byte scanned may be a CR that could still have been followed by LF.
	from := max(scanned-1, 0)
	if i := bytes.IndexByte(line[from:], '\r'); i >= 0 {
		return nil, 0, fmt.Errorf("%w: CR without LF at byte %d of a line", ErrMalformed, from+i)
	}
	if n == len(line)+1 {
		return nil, 0, fmt.Errorf("%w: LF without CR at byte %d of a line", ErrMalformed, len(line))
	}
	switch {
	case len(line) > c.limit:
		return nil, 0, lineTooLarge(c.limit, len(line), n)
	case n == 0:
		return nil, 0, unfinished(buf, eof, "\r\n")
	}
	return line, n, nil
}

// Encode appends msg and CRLF. It refuses a message that contains CR or LF.
func (CRLFCodec) Encode(dst, msg []byte) ([]byte, error) {
	if i := max(bytes.IndexByte(msg, '\n'), bytes.IndexByte(msg, '\r')); i >= 0 {
		return dst, refuseByte(msg, i)
	}
	return append(append(dst, msg...), '\r', '\n'), nil
}

// cutLine returns the text of the first line and its size with the terminator, given
// the place of its LF in buf[scanned:]. Without an LF it returns 0 and the text so
// far, less a CR that may turn out to begin the terminator.
func cutLine(buf []byte, scanned, lf int) (line []byte, n int) {
	end := len(buf)
	if lf >= 0 {
		end = scanned + lf
		n = end + 1
	}
	if end > 0 && buf[end-1] == '\r' {
		end--
	}
	return buf[:end:end], n
}

// lineTooLarge takes the n of cutLine, which is 0 if the line goes on.
func lineTooLarge(limit, size, n int) error {
	if n == 0 {
		return tooLargeSoFar(size, limit)
	}
	return tooLarge(uint64(size), limit)
}

func refuseByte(msg []byte, i int) error {
	return fmt.Errorf("%w: the line has %q at byte %d", ErrCannotEncode, msg[i], i)
}
