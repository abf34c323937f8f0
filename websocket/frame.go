package websocket

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"unicode/utf8"

	"github.com/gobwas/ws"
)

// Kind says whether a message is text or binary.
type Kind uint8

// The two kinds of message.
const (
	Text   = Kind(ws.OpText)
	Binary = Kind(ws.OpBinary)
)

// String returns "text" or "binary".
func (k Kind) String() string {
	switch k {
	case Text:
		return "text"
	case Binary:
		return "binary"
	}
	return fmt.Sprintf("Kind(%d)", uint8(k))
}

// checkMessage refuses a message that would make its receiver fail the connection.
func checkMessage(kind Kind, msg []byte) error {
	switch {
	case kind != Text && kind != Binary:
		return fmt.Errorf("websocket: cannot send %v: a message is Text or Binary", kind)
	case kind == Text && !utf8.Valid(msg):
		return ErrInvalidUTF8
	}
	return nil
}

// The fields of a frame's first two bytes (RFC 6455 section 5.2). Package ws reads and
// writes headers only through interfaces, which costs more than the rest of a small message.
const (
	finalBit      = 0x80
	reservedBits  = 0x70
	compressedBit = 0x40 // the first of the reserved bits
	opcodeBits    = 0x0f

	maskedBit  = 0x80
	lengthBits = 0x7f
	length16   = 126 // two bytes of length follow
	length64   = 127 // eight do
	maskSize   = 4

	maxControlFrame = ws.MaxHeaderSize + ws.MaxControlFramePayloadSize
)

// frame is a frame to be sent.
type frame struct {
	flags   byte // the header's first byte
	payload []byte
}

// wholeFrame is a control frame, or a message in one frame.
func wholeFrame(op ws.OpCode, payload []byte) frame { return frame{finalBit | byte(op), payload} }

// appendHeader appends the header that a server puts before the payload.
func (f frame) appendHeader(dst []byte) []byte {
	switch n := len(f.payload); {
	case n < length16:
		return append(dst, f.flags, byte(n))
	case n <= math.MaxUint16:
		return binary.BigEndian.AppendUint16(append(dst, f.flags, length16), uint16(n))
	default:
		return binary.BigEndian.AppendUint64(append(dst, f.flags, length64), uint64(n))
	}
}

// appendTo appends the whole frame. A client's is masked.
func (f frame) appendTo(dst []byte, client bool) []byte {
	start := len(dst)
	dst = f.appendHeader(dst)
	if !client {
		return append(dst, f.payload...)
	}
	// The mask must be unpredictable. This generator is ChaCha8, seeded by the system.
	mask := rand.Uint32()
	dst[start+1] |= maskedBit
	dst = append(binary.LittleEndian.AppendUint32(dst, mask), f.payload...)
	applyMask(dst[len(dst)-len(f.payload):], mask)
	return dst
}

// header is a frame's header. It is small enough to stay in registers.
type header struct {
	length int64
	mask   uint32 // in the order of a little-endian load
	masked bool
	flags  byte
}

// applyMask masks or unmasks p, and returns the mask for the bytes that follow it.
func applyMask(p []byte, mask uint32) uint32 {
	var key [maskSize]byte
	binary.LittleEndian.PutUint32(key[:], mask)
	ws.Cipher(p, key, 0)
	return bits.RotateLeft32(mask, -8*(len(p)%maskSize))
}

// parseHeader returns the header at the start of buf and its size, or size 0 if it is incomplete.
func parseHeader(buf []byte) (h header, size int, err error) {
	if len(buf) < 2 {
		return h, 0, nil
	}
	h = header{flags: buf[0], masked: buf[1]&maskedBit != 0, length: int64(buf[1] & lengthBits)}
	lengthEnd, least := 2, int64(0)
	switch h.length {
	case length16:
		lengthEnd, least = 4, length16
	case length64:
		lengthEnd, least = 10, math.MaxUint16+1
	}
	size = lengthEnd
	if h.masked {
		size += maskSize
	}
	if len(buf) < size {
		return h, 0, nil
	}
	if h.masked {
		h.mask = binary.LittleEndian.Uint32(buf[lengthEnd:])
	}
	if least > 0 {
		h.length = 0
		for _, b := range buf[2:lengthEnd] {
			h.length = h.length<<8 | int64(b)
		}
	}
	if h.length < least {
		return h, 0, fmt.Errorf("%w: length %d is negative, or not in its shortest form", ErrProtocol, h.length)
	}
	return h, size, nil
}
