package websocket

import (
	"sync"

	"github.com/wharf/wharf/internal/buffer"
)

// pools has what a connection needs only while it works on a message, apart from buffers.
type pools struct {
	broadcasts sync.Pool
	inflaters  sync.Pool
	deflaters  [maxWindow - minWindow + 1]sync.Pool // by window
}

// memory lends from pools, and counts the loans against the reactor's MaxBuffered.
type memory struct {
	*pools
	buffers *buffer.Pool // the reactor's, which gives idle pages back when memory is tight
	account account
}

// account is an endpoint, as far as memory goes.
type account interface {
	Charge(delta int)
	AwaitMemory() error
}

// uncounted is the account for a loan that is too brief or too small to count.
type uncounted struct{}

func (uncounted) Charge(int)         {}
func (uncounted) AwaitMemory() error { return nil }

// grow returns b, or a buffer that has taken over its bytes, with room for n more. b may be nil.
func (m memory) grow(b *buffer.Buffer, n int) *buffer.Buffer {
	before := b.Cap()
	if b = m.buffers.Reserve(b, n); b.Cap() != before {
		m.account.Charge(b.Cap() - before)
	}
	return b
}

// append is grow, and then adds p.
func (m memory) append(b *buffer.Buffer, p []byte) *buffer.Buffer {
	b = m.grow(b, len(p))
	b.B = append(b.B, p...)
	return b
}

// free takes back what grow has lent. b may be nil.
func (m memory) free(b *buffer.Buffer) {
	if b != nil {
		m.account.Charge(-b.Cap())
		m.buffers.Retire(b)
	}
}
