package codec

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
)

// LengthField frames messages that declare their length in a field of fixed size:
//
//	| Offset bytes of header | Size bytes of length | length + Adjust bytes of body |
//
// A message is its frame without the length field: the header, if there is
// one, and then the body. Encode takes the same and puts the length in.
//
//	PostgreSQL  LengthField{Offset: 1, Size: 4, Adjust: -4, Limit: n}
//	Modbus TCP  LengthField{Offset: 4, Size: 2, Limit: 258}
//	HTTP/2      LengthField{Size: 3, Adjust: 6, Limit: n}
//	MySQL       LengthField{Size: 3, LittleEndian: true, Adjust: 1, Limit: n}
type LengthField struct {
	// Offset is the number of header bytes before the length field.
	Offset int
	// Size is the size of the length field: 1, 2, 3, 4 or 8. The field is
	// unsigned, so a negative length reads as a huge one and is over the limit.
	Size int
	// LittleEndian selects that byte order instead of network order.
	LittleEndian bool
	// Adjust is added to the field's value to give the number of bytes after
	// the field. It is -(Offset+Size) if the field counts the whole frame.
	Adjust int
	// KeepLength leaves the length field in the message, which is then the whole
	// frame, as a checksum may need it. Encode overwrites the field in its output.
	KeepLength bool
	// Limit is the size of the largest message that Decode accepts.
	Limit int
}

// LengthPrefix frames messages that follow their length, which is big-endian,
// takes size bytes (1, 2, 3, 4 or 8) and counts the payload only. For any
// other layout, fill in a [LengthField].
func LengthPrefix(size, limit int) LengthField { return LengthField{Size: size, Limit: limit} }

// maxShift bounds Offset and Adjust, so that their sums fit a 32-bit int.
const maxShift = 1 << 29

// Validate reports a layout that is impossible or that no message could fit.
func (c LengthField) Validate() error {
	switch {
	case c.Size < 1 || c.Size > 4 && c.Size != 8:
		return fmt.Errorf("codec: the length field's size must be 1, 2, 3, 4 or 8, not %d", c.Size)
	case c.Offset < 0 || c.Offset > maxShift:
		return fmt.Errorf("codec: the length field's offset must be from 0 to %d, not %d", maxShift, c.Offset)
	case c.Adjust < -maxShift || c.Adjust > maxShift:
		return fmt.Errorf("codec: the length field's adjustment must be within ±%d, not %d", maxShift, c.Adjust)
	case c.Limit > 0 && c.Limit < c.head()+max(c.Adjust, 0):
		return fmt.Errorf("codec: the limit of %d is below the smallest message, of %d bytes", c.Limit, c.head()+max(c.Adjust, 0))
	}
	return validateLimit("length prefix", c.Limit)
}

// head returns how many bytes of a message come before its body.
func (c *LengthField) head() int {
	if c.KeepLength {
		return c.Offset + c.Size
	}
	return c.Offset
}

// plain spots the usual settings, which are valid, for less than Validate costs each frame.
func (c *LengthField) plain() bool {
	return c.Offset|c.Adjust == 0 && c.Size >= 1 && c.Size <= 4 && c.Limit >= c.Size
}

// MaxFrame returns the size of the largest message with its length field.
func (c LengthField) MaxFrame() int { return withOverhead(c.Limit, c.Offset+c.Size-c.head()) }

// Decode returns the first message in buf. To join a header to its body it
// moves the header over the length field; the body stays where it is.
func (c LengthField) Decode(buf []byte, _ int, _ bool) (msg []byte, n int, err error) {
	start := c.Offset + c.Size
	if !c.plain() {
		err = c.Validate()
	}
	if err != nil || len(buf) < start {
		return nil, 0, err
	}
	length := c.length(buf)
	if length > math.MaxInt64-4*maxShift { // the sums below would overflow
		return nil, 0, tooLarge(length, c.Limit)
	}
	body := int64(length) + int64(c.Adjust)
	if body < 0 {
		return nil, 0, fmt.Errorf("%w: length %d is below the minimum of %d", ErrMalformed, length, -c.Adjust)
	}
	return cutBody(buf, c.head(), start, uint64(body), c.Limit)
}

// FrameSize returns the size of the frame that Decode is waiting for, or 0 if buf does not say yet.
func (c LengthField) FrameSize(buf []byte) int {
	if start := c.Offset + c.Size; len(buf) >= start {
		return start + int(c.length(buf)) + c.Adjust
	}
	return 0
}

func (c *LengthField) length(buf []byte) (length uint64) {
	for _, b := range buf[c.Offset : c.Offset+c.Size] {
		length = length<<8 | uint64(b)
	}
	return c.ordered(length)
}

// Encode appends msg with its length. It refuses a message that is shorter
// than the header, or whose length the field cannot hold.
func (c LengthField) Encode(dst, msg []byte) ([]byte, error) {
	if !c.plain() {
		if err := c.Validate(); err != nil {
			return dst, err
		}
	}
	if least := c.head() + max(c.Adjust, 0); len(msg) < least {
		return dst, fmt.Errorf("%w: %d bytes, but the header alone has %d", ErrCannotEncode, len(msg), least)
	}
	body := msg[c.head():]
	length := uint64(int64(len(body)) - int64(c.Adjust))
	if most := uint64(math.MaxUint64) >> c.unusedBits(); length > most {
		return dst, fmt.Errorf("%w: length %d, but a %d-byte field holds at most %d", ErrCannotEncode, length, c.Size, most)
	}
	if c.Offset > 0 {
		dst = append(dst, msg[:c.Offset]...)
	}
	end := len(dst) + c.Size
	dst = binary.BigEndian.AppendUint64(dst, c.ordered(length)<<c.unusedBits())
	return append(dst[:end], body...), nil
}

// ordered converts between a length and its field read as big-endian.
func (c *LengthField) ordered(v uint64) uint64 {
	if c.LittleEndian {
		return bits.ReverseBytes64(v) >> c.unusedBits()
	}
	return v
}

func (c *LengthField) unusedBits() uint { return uint(64-8*c.Size) % 64 }

// cutBody finishes decoding a frame whose body has the given size and begins
// at buf[start]. The message is the first head bytes of buf and the body.
func cutBody(buf []byte, head, start int, body uint64, limit int) (msg []byte, n int, err error) {
	if size := max(body, body+uint64(head)); size > uint64(max(limit, 0)) { // max: the sum may wrap
		return nil, 0, tooLarge(size, limit)
	}
	if int(body) > len(buf)-start {
		return nil, 0, nil
	}
	n = start + int(body)
	if head > 0 {
		copy(buf[start-head:], buf[:head])
	}
	return buf[start-head : n : n], n, nil
}
