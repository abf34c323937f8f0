package codec

import (
	"bytes"
	"errors"
	"fmt"
	"unsafe"
)

// DelimiterCodec is the codec that [Delimited] returns.
type DelimiterCodec struct {
	delimiter string
	limit     int
}

// Delimited frames messages that each end with delimiter, which is stripped
// and which the limit does not count.
func Delimited(delimiter string, limit int) DelimiterCodec {
	return DelimiterCodec{delimiter, limit}
}

// Validate reports an empty delimiter or a limit that is not positive.
func (c DelimiterCodec) Validate() error {
	if c.delimiter == "" {
		return errors.New("codec: Delimited: the delimiter is empty")
	}
	return validateLimit("Delimited", c.limit)
}

// MaxFrame returns the size of the longest message with its delimiter.
func (c DelimiterCodec) MaxFrame() int { return withOverhead(c.limit, len(c.delimiter)) }

// Decode returns what comes before the first delimiter in buf.
func (c DelimiterCodec) Decode(buf []byte, scanned int, eof bool) (msg []byte, n int, err error) {
	if err := c.Validate(); err != nil {
		return nil, 0, err
	}
	from := c.straddle(scanned)
	if i := c.index(buf[from:]); i >= 0 {
		end := from + i
		if end > c.limit {
			return nil, 0, tooLarge(uint64(end), c.limit)
		}
		return buf[:end:end], end + len(c.delimiter), nil
	}
	if len(buf) > c.limit {
		// The bytes past the limit may be the beginning of the delimiter.
		end := c.straddle(len(buf))
		for string(buf[end:]) != c.delimiter[:len(buf)-end] {
			end++
		}
		if end > c.limit {
			return nil, 0, tooLargeSoFar(end, c.limit)
		}
	}
	return nil, 0, unfinished(buf, eof, c.delimiter)
}

// Encode appends msg and the delimiter. It refuses a message in which the peer
// would find the delimiter early: one that contains it, or whose last bytes
// form it together with the real one, as "a-" does with "--".
func (c DelimiterCodec) Encode(dst, msg []byte) ([]byte, error) {
	if err := c.Validate(); err != nil {
		return dst, err
	}
	out := append(append(dst, msg...), c.delimiter...)
	if i := c.index(out[len(dst):]); i < len(msg) {
		return dst, fmt.Errorf("%w: the delimiter %q would be found at byte %d", ErrCannotEncode, c.delimiter, i)
	}
	return out, nil
}

// straddle returns the first offset at which a delimiter does not fit before end.
func (c DelimiterCodec) straddle(end int) int { return max(end-len(c.delimiter)+1, 0) }

// index looks at the delimiter in place, since converting a long one would allocate.
func (c DelimiterCodec) index(buf []byte) int {
	return bytes.Index(buf, unsafe.Slice(unsafe.StringData(c.delimiter), len(c.delimiter)))
}
