package codec

import (
	"encoding/binary"
	"fmt"
)

// VarintCodec is the codec that [Varint] and [MQTT] return.
type VarintCodec struct {
	head   int // bytes before the length, which stay in the message
	digits int // most bytes that the length may take, at 7 bits each
	limit  int
}

// Varint frames messages that follow their length as a base-128 varint: the
// format of delimited protobuf streams. The limit counts the payload only.
func Varint(limit int) VarintCodec {
	return VarintCodec{digits: binary.MaxVarintLen64, limit: limit}
}

// MQTT frames packets as MQTT does: a byte of type and flags, a varint of at
// most four bytes, and that many bytes of body. A message is the first byte
// followed by the body, without the length, and the limit counts both.
func MQTT(limit int) VarintCodec { return VarintCodec{head: 1, digits: 4, limit: limit} }

// Validate reports a limit that is not positive.
func (c VarintCodec) Validate() error { return validateLimit("varint prefix", c.limit) }

// MaxFrame returns the size of the largest message with the longest form of its length.
func (c VarintCodec) MaxFrame() int { return withOverhead(c.limit, c.digits) }

// Decode returns the first message in buf.
func (c VarintCodec) Decode(buf []byte, _ int, _ bool) (msg []byte, n int, err error) {
	if len(buf) < c.head {
		return nil, 0, nil
	}
	field := buf[c.head:min(len(buf), c.head+c.digits)]
	body, used := binary.Uvarint(field)
	switch {
	case used > 0:
		return cutBody(buf, c.head, c.head+used, body, c.limit)
	case len(field) == c.digits:
		return nil, 0, fmt.Errorf("%w: the length (% x) overflows %d bits, limit %d", ErrMalformed, field, c.bits(), c.limit)
	}
	return nil, 0, nil
}

// FrameSize returns the size of the frame that Decode is waiting for, or 0 if buf does not say yet.
func (c VarintCodec) FrameSize(buf []byte) int {
	if body, used := binary.Uvarint(buf[min(c.head, len(buf)):]); used > 0 {
		return c.head + used + int(body)
	}
	return 0
}

// Encode appends msg with its length. For MQTT it refuses an empty message,
// and a body of 256 MiB or more.
func (c VarintCodec) Encode(dst, msg []byte) ([]byte, error) {
	if len(msg) < c.head {
		return dst, fmt.Errorf("%w: it is empty, but needs a header byte", ErrCannotEncode)
	}
	body := msg[c.head:]
	if most := uint64(1)<<c.bits() - 1; uint64(len(body)) > most {
		return dst, fmt.Errorf("%w: length %d, but the field holds at most %d", ErrCannotEncode, len(body), most)
	}
	if c.head > 0 {
		dst = append(dst, msg[0])
	}
	dst = binary.AppendUvarint(dst, uint64(len(body)))
	return append(dst, body...), nil
}

func (c VarintCodec) bits() int { return min(7*c.digits, 64) }
