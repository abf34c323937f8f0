package resp

import (
	"bytes"
	"fmt"
)

const maxReply = 256 << 20

// Replies is a client's codec. A message is one whole reply as it came, however deeply it nests.
type Replies struct {
	missing int // values still to come
	next    int // where the next of them begins
}

// MaxFrame tells the Conn that Decode enforces a limit of its own.
func (*Replies) MaxFrame() int { return maxReply + maxLine }

// Encode appends a command as it is.
func (*Replies) Encode(dst, command []byte) ([]byte, error) { return append(dst, command...), nil }

// Decode returns the next reply.
func (r *Replies) Decode(buf []byte, scanned int, _ bool) (msg []byte, n int, err error) {
	if r.missing == 0 {
		r.missing, r.next = 1, 0
	}
	for r.missing > 0 {
		elements, next, err := value(buf, r.next, scanned)
		if next == 0 {
			return nil, 0, err
		}
		if r.missing, r.next = r.missing-1+elements, next; next+r.missing > maxReply {
			return nil, 0, tooLarge(next+r.missing, maxReply)
		}
	}
	return buf[:r.next], r.next, nil
}

// value parses what is at buf[at:], of an array only the header. It returns how many elements follow
// and the offset after it, or zeros if it is not all there.
func value(buf []byte, at, scanned int) (elements, next int, err error) {
	if len(buf) < at+2 {
		return 0, 0, nil
	}
	switch kind, null := buf[at], buf[at+1] == '-'; {
	case kind == '*' && !null:
		return header(buf, at, '*')
	case kind == '$' && !null:
		start, end, err := bulk(buf, at, maxReply)
		if start == 0 {
			return 0, 0, err
		}
		return 0, end + 2, nil
	case kind != '+' && kind != '-' && kind != ':' && kind != '$' && kind != '*':
		return 0, 0, fmt.Errorf("no reply begins with %q", kind)
	}
	from, to := max(at, scanned), min(len(buf), at+maxLine)
	if i := bytes.IndexByte(buf[min(from, to):to], '\n'); i >= 0 {
		return 0, from + i + 1, nil
	} else if to == at+maxLine {
		return 0, 0, tooLarge(maxLine+1, maxLine)
	}
	return 0, 0, nil
}
