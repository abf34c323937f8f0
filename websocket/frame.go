package websocket

import (
	"errors"
	"fmt"
	"io"
	"slices"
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

// checkOutgoing refuses a message that would make its receiver fail the connection.
func checkOutgoing(kind Kind, msg []byte) error {
	switch {
	case kind != Text && kind != Binary:
		return fmt.Errorf("websocket: cannot send %v: a message is Text or Binary", kind)
	case kind == Text && !utf8.Valid(msg):
		return ErrInvalidUTF8
	}
	return nil
}

// appendHeader appends the header of a final, unmasked frame of size bytes.
func appendHeader(dst []byte, op ws.OpCode, size int) []byte {
	h := ws.Header{Fin: true, OpCode: op, Length: int64(size)}
	dst = slices.Grow(dst, ws.MaxHeaderSize)
	// The header is built in the buffer given, which is all that is wanted.
	// With that much room and this writer the call cannot fail.
	_ = ws.WriteHeaderBuffer(io.Discard, h, dst[len(dst):])
	return dst[:len(dst)+ws.HeaderSize(h)]
}

// headerParser lets ws, which reads from an io.Reader, parse a header that is
// already in memory. Being part of the connection, it costs no allocation.
type headerParser struct {
	in       [ws.MaxHeaderSize]byte // a copy, so that an idle connection pins no buffer
	scratch  [ws.MaxHeaderSize - 2]byte
	pos, end uint8
}

// Read is all or nothing: ws asks for whole fields only.
func (p *headerParser) Read(dst []byte) (int, error) {
	if len(dst) > int(p.end-p.pos) {
		return 0, io.EOF
	}
	n := copy(dst, p.in[p.pos:])
	p.pos += uint8(n)
	return n, nil
}

// parse returns the header at the start of buf and its size, or size 0 if it is incomplete.
func (p *headerParser) parse(buf []byte) (h ws.Header, size int, err error) {
	p.pos, p.end = 0, uint8(copy(p.in[:], buf))
	h, err = ws.ReadHeaderBuffer(p, p.scratch[:])
	switch {
	case err == nil && int(p.pos) == ws.HeaderSize(h):
		return h, int(p.pos), nil
	case err == nil:
		return h, 0, fmt.Errorf("%w: length %d is not in its shortest form", ErrProtocol, h.Length)
	case errors.Is(err, io.EOF):
		return h, 0, nil
	}
	return h, 0, fmt.Errorf("%w: %w", ErrProtocol, err)
}
