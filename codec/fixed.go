package codec

import "fmt"

// FixedCodec is the codec that [Fixed] returns.
type FixedCodec struct{ size int }

// Fixed frames records of exactly size bytes.
func Fixed(size int) FixedCodec { return FixedCodec{size} }

// Validate reports a size that is not positive.
func (c FixedCodec) Validate() error {
	if c.size <= 0 {
		return fmt.Errorf("codec: Fixed: the size must be positive, not %d", c.size)
	}
	return nil
}

// MaxFrame returns the size of a record.
func (c FixedCodec) MaxFrame() int { return c.size }

// Decode returns the first record in buf.
func (c FixedCodec) Decode(buf []byte, _ int, _ bool) (msg []byte, n int, err error) {
	if err := c.Validate(); err != nil || len(buf) < c.size {
		return nil, 0, err
	}
	return buf[:c.size:c.size], c.size, nil
}

// Encode appends msg. It refuses a message of any other size, which would
// shift every record after it.
func (c FixedCodec) Encode(dst, msg []byte) ([]byte, error) {
	if len(msg) != c.size {
		return dst, fmt.Errorf("%w: %d bytes, but a record has %d", ErrCannotEncode, len(msg), c.size)
	}
	return append(dst, msg...), nil
}
