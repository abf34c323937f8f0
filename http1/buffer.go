package http1

import (
	"github.com/wharf/wharf/endpoint"
	pooled "github.com/wharf/wharf/internal/buffer"
)

// A buffer owns up to ownSize bytes, and borrows beyond that, so that no exchange keeps a large one for good.
const ownSize = 4 << 10

// A buffer is a slice that grows into memory borrowed from a connection's Reactor. That counts against MaxBuffered,
// and the Reactor gives idle memory back to the system. The zero value is empty.
type buffer struct {
	bytes []byte
	loan  *pooled.Buffer // nil unless bytes is borrowed
	own   []byte         // set aside while it is
}

func (b *buffer) empty() { b.bytes = b.bytes[:0] }

// reserve makes room for n more bytes.
func (b *buffer) reserve(c *endpoint.Conn, n int) {
	if n > cap(b.bytes)-len(b.bytes) {
		b.grow(c, len(b.bytes)+n)
	}
}

func (b *buffer) grow(c *endpoint.Conn, need int) {
	if need <= ownSize {
		b.bytes = append(make([]byte, 0, ownSize), b.bytes...)
		return
	}
	loan := c.Core().Buffers().Get(need)
	c.Charge(loan.Cap())
	grown := append(loan.B, b.bytes...)
	b.free(c)
	b.bytes, b.loan, b.own = grown, loan, b.bytes
}

// free empties the buffer, and gives back what it has borrowed.
func (b *buffer) free(c *endpoint.Conn) {
	if b.loan != nil {
		b.repay(c)
	}
	b.empty()
}

func (b *buffer) repay(c *endpoint.Conn) {
	size := b.loan.Cap()
	c.Core().Buffers().Put(b.loan)
	*b = buffer{bytes: b.own}
	c.Charge(-size)
}

// recycle empties a slice that is kept for its memory, and lets go of it if one large exchange has grown it.
func recycle(buf []byte) []byte {
	if cap(buf) > 4*ownSize {
		return nil
	}
	return buf[:0]
}
