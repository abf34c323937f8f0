// Package resp is the Redis protocol, version 2, for the kv and redisproxy examples: a codec for
// each side of a connection, functions that make replies, and a [Guard].
//
// Each connection has a codec of its own, which remembers how far it has got, so a message that
// arrives in pieces is still parsed only once. It remembers offsets, never slices: the buffer may
// move between calls.
package resp

import (
	"fmt"
	"strconv"

	"github.com/wharf/wharf/codec"
)

const (
	maxDigits = 9 // enough to name any sensible size in an error, and safe in 32 bits
	maxHeader = len("$\r\n") + maxDigits
	maxLine   = 64 << 10
)

// header parses a line such as "$12\r\n" at buf[at:]. It returns the number and the offset after
// the line, or zeros if the line is not all there. It refuses a leading zero as Redis does, which
// would otherwise close a connection that a proxy's clients share.
func header(buf []byte, at int, kind byte) (number, next int, err error) {
	line := buf[at:]
	if len(line) == 0 {
		return 0, 0, nil
	}
	i := 1
	for ; i < len(line) && i <= maxDigits && line[i]-'0' <= 9; i++ {
		number = number*10 + int(line[i]-'0')
	}
	switch rest := line[i:]; {
	case line[0] != kind || i > 2 && line[1] == '0':
	case i > 1 && len(rest) >= 2 && rest[0] == '\r' && rest[1] == '\n':
		return number, at + i + 2, nil
	case len(rest) == 0 || i > 1 && string(rest) == "\r":
		return 0, 0, nil
	}
	return 0, 0, fmt.Errorf("expected '%c', a length and CRLF, got %.16q", kind, line)
}

// shortHeader is header for the usual string, of under 100 bytes. It returns zeros for anything else.
func shortHeader(b []byte) (number, size int) {
	switch {
	case len(b) < 5 || b[0] != '$' || b[1]-'0' > 9:
	case string(b[2:4]) == "\r\n":
		return int(b[1] - '0'), 4
	case string(b[3:5]) == "\r\n" && b[2]-'0' <= 9 && b[1] != '0':
		return int(b[1]-'0')*10 + int(b[2]-'0'), 5
	}
	return 0, 0
}

// bulk parses a string such as "$2\r\nhi\r\n" at buf[at:], which must end within limit. It returns
// where the text starts and ends, or zeros if it is not all there.
func bulk(buf []byte, at, limit int) (start, end int, err error) {
	size, start := shortHeader(buf[at:])
	if start > 0 {
		start += at
	} else {
		size, start, err = header(buf, at, '$')
	}
	switch end = start + size; {
	case start == 0:
		return 0, 0, err
	case end+2 > limit:
		return 0, 0, tooLarge(end+2, limit)
	case end+2 > len(buf):
		return 0, 0, nil
	case buf[end] != '\r' || buf[end+1] != '\n':
		return 0, 0, fmt.Errorf("no CRLF after a string of %d bytes", size)
	}
	return start, end, nil
}

func tooLarge(size, limit int) error {
	return fmt.Errorf("%w: at least %d bytes, limit %d", codec.ErrTooLarge, size, limit)
}

// AppendBulk appends a string, which can carry any bytes.
func AppendBulk(dst, value []byte) []byte {
	return append(append(AppendNumber(dst, '$', int64(len(value))), value...), '\r', '\n')
}

// AppendNumber appends an integer if kind is ':', and otherwise the length of a string or an array.
func AppendNumber(dst []byte, kind byte, n int64) []byte {
	return append(strconv.AppendInt(append(dst, kind), n, 10), '\r', '\n')
}

// AppendError appends an error. Line ends in it become spaces, so that it cannot forge another reply.
func AppendError(dst []byte, format string, args ...any) []byte {
	start := len(dst)
	dst = fmt.Appendf(append(dst, "-ERR "...), format, args...)
	for i, b := range dst[start:] {
		if b == '\r' || b == '\n' {
			dst[start+i] = ' '
		}
	}
	return append(dst, '\r', '\n')
}
