package kit

import (
	"context"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/buffer"
)

// Memory is an amount that counts against MaxBuffered, for what is not in a [Buffer]: a
// decompressor, or a flow-control window. Its methods take the new total. Whatever is left goes
// back after OnClose. It is for one goroutine at a time.
type Memory struct {
	size  int
	asked int // the part of size that Reserve has added
}

// Reserve waits its turn to raise the amount to size. While others wait in turn, a peer that then
// stalls in Read, inside a frame or in [Cond.WaitForPeer] is dropped.
//
// It fails if ctx ends or the connection closes during the wait, and with
// [endpoint.ErrMemoryLimit] if the connection has twice the whole limit already.
func (m *Memory) Reserve(ctx context.Context, c *endpoint.Conn, size int) error {
	return m.reserve(ctx, c, size, true)
}

func (m *Memory) reserve(ctx context.Context, c *endpoint.Conn, size int, whole bool) error {
	more := size - m.size
	if more <= 0 {
		return nil
	}
	if err := endpoint.Core().Reserve(ctx, c, more, whole); err != nil {
		return err
	}
	m.size = size
	m.asked += more
	return nil
}

// TryReserve raises the amount to size if that can be spared now, and reports whether it is that large.
func (m *Memory) TryReserve(c *endpoint.Conn, size int) bool {
	if size > m.size && endpoint.Core().TryReserve(c, size-m.size) {
		m.size = size
	}
	return size <= m.size
}

// Set changes the amount without asking. Use it to give memory back, or for what exists already.
func (m *Memory) Set(c *endpoint.Conn, size int) {
	if size != m.size {
		endpoint.Core().Count(c, size-m.size, max(m.asked-size, 0))
		m.size = size
		m.asked = min(m.asked, size)
	}
}

// uncounted is the largest Buffer that is not counted. That would cost more than filling it.
const uncounted = 4 << 10

// Buffer is a slice in the Reactor's pooled memory, whose capacity counts against MaxBuffered once
// it is over 4 KiB. It is for one goroutine at a time, and must not be copied while it is in use.
type Buffer struct {
	// B is the bytes. Append to it within the room that has been made, or shorten it from the end.
	B []byte

	array   *buffer.Buffer
	memory  Memory
	message bool
}

// Grow makes room for n more bytes, which may move B. It waits and fails as [Memory.Reserve] does.
// The buffer that has waited longest may grow to any size, so buffers never wait for each other for ever.
func (b *Buffer) Grow(c *endpoint.Conn, n int) error {
	if b.hasRoom(n) {
		return nil
	}
	if err := b.memory.reserve(context.Background(), c, b.countFor(n), false); err != nil {
		return err
	}
	b.move(c, n)
	return nil
}

// TryGrow is Grow for room that the caller can do without. It reports false where Grow might wait.
func (b *Buffer) TryGrow(c *endpoint.Conn, n int) bool {
	if !b.hasRoom(n) && b.memory.TryReserve(c, b.countFor(n)) {
		b.move(c, n)
	}
	return b.hasRoom(n)
}

// ForceGrow is Grow without asking, for bytes that something else bounds, such as a reserved window.
func (b *Buffer) ForceGrow(c *endpoint.Conn, n int) {
	if !b.hasRoom(n) {
		b.memory.Set(c, b.countFor(n))
		b.move(c, n)
	}
}

func (b *Buffer) hasRoom(n int) bool { return n <= cap(b.B)-len(b.B) }

// sizeFor grows by half at the least, so that the copying is linear.
func (b *Buffer) sizeFor(n int) int { return buffer.SizeFor(len(b.B) + max(n, len(b.B)/2)) }

func (b *Buffer) countFor(n int) int {
	if size := b.sizeFor(n); size > uncounted {
		return size
	}
	return 0
}

func (b *Buffer) move(c *endpoint.Conn, n int) {
	buffers, outgrown := endpoint.Core().Buffers(c), b.array
	b.array = buffers.Get(b.sizeFor(n))
	b.B = append(b.array.B, b.B...)
	if b.message {
		endpoint.Core().ReplaceMessage(c, outgrown, b.array)
	} else {
		buffers.Retire(outgrown)
	}
}

// UseAsMessage says that the codec makes its next message in b, which from then on only callbacks
// may use. When Decode returns B or a part of it, that is not copied, and stays valid for the calls
// of [endpoint.Conn.Go] that the handler starts, even after Free. If the connection closes first,
// it frees the memory after OnClose. A connection has one such Buffer at a time.
func (b *Buffer) UseAsMessage(c *endpoint.Conn) {
	if !b.message && b.array != nil {
		b.message = true
		endpoint.Core().ReplaceMessage(c, nil, b.array)
	}
}

// Free empties b, and gives its memory back.
func (b *Buffer) Free(c *endpoint.Conn) {
	switch {
	case b.message:
		endpoint.Core().ReplaceMessage(c, b.array, nil)
	case b.array != nil:
		endpoint.Core().Buffers(c).Put(b.array)
	}
	b.memory.Set(c, 0)
	*b = Buffer{}
}

// Reset is Free for a Buffer that is itself pooled. It keeps an array that is too small to count.
func (b *Buffer) Reset(c *endpoint.Conn) {
	b.B = b.B[:0]
	if b.memory.size > 0 || b.message {
		b.Free(c)
	}
}
