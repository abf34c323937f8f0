package http1

import (
	"math/bits"
	"sync"

	"github.com/wharf/wharf/endpoint"
)

const (
	// A buffer owns up to ownSize bytes, and borrows beyond that, so that no exchange keeps a large one for good.
	ownSize = 4 << 10
	// Past hugeSize, memory is not worth keeping at all.
	hugeSize = 64 << 20
)

// A lender has a pool of *[]byte for each power of two.
type lender [bits.UintSize]sync.Pool

// An account is where buffers borrow, and the connection whose share of MaxBuffered that counts against.
type account struct {
	lender *lender
	conn   *endpoint.Conn
}

// A buffer is a slice that grows into borrowed memory. The zero value is empty.
type buffer struct {
	bytes []byte
	loan  *[]byte // while bytes is borrowed, this holds the buffer's own memory
}

func (b *buffer) empty() { b.bytes = b.bytes[:0] }

// reserve makes room for n more bytes.
func (b *buffer) reserve(from *account, n int) {
	if n > cap(b.bytes)-len(b.bytes) {
		b.grow(from, len(b.bytes)+n)
	}
}

func (b *buffer) grow(from *account, need int) {
	if need <= ownSize {
		b.bytes = append(make([]byte, 0, ownSize), b.bytes...)
		return
	}
	class := bits.Len(uint(need - 1))
	from.conn.Charge(1 << class)
	loan, ok := from.lender[class].Get().(*[]byte)
	if !ok {
		loan = new(make([]byte, 0, 1<<class))
	}
	grown := append((*loan)[:0], b.bytes...)
	b.free(from)
	b.bytes, *loan, b.loan = grown, b.bytes, loan
}

// free empties the buffer, and gives back what it has borrowed.
func (b *buffer) free(to *account) {
	if b.loan != nil {
		b.repay(to)
	}
	b.empty()
}

func (b *buffer) repay(to *account) {
	size := cap(b.bytes)
	b.bytes, *b.loan = *b.loan, b.bytes
	if size <= hugeSize {
		to.lender[bits.Len(uint(size-1))].Put(b.loan)
	}
	b.loan = nil
	to.conn.Charge(-size)
}

// recycle empties a slice that is kept for its memory, and lets go of it if one large exchange has grown it.
func recycle(buf []byte) []byte {
	if cap(buf) > 4*ownSize {
		return nil
	}
	return buf[:0]
}
