package h2

import (
	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/ring"
)

const chunkSize = 16 << 10

// A chunkQueue holds the part of a body that has arrived and not been read, and keeps its Conn's totals.
// It borrows its memory from the Reactor, which gives idle memory back to the system.
type chunkQueue struct {
	chunks ring.Ring[*buffer.Buffer]
	size   int
}

func (q *chunkQueue) push(c *Conn, p []byte) {
	q.size += len(p)
	c.bodyBytes += len(p)
	for len(p) > 0 {
		if q.chunks.Len() == 0 || len(q.last().Spare()) == 0 {
			q.chunks.Push(c.conn.Core().Buffers().Get(chunkSize))
			c.chunks++
		}
		last := q.last()
		n := copy(last.Spare(), p)
		last.Extend(n)
		p = p[n:]
	}
}

func (q *chunkQueue) last() *buffer.Buffer { return *q.chunks.At(q.chunks.Len() - 1) }

func (q *chunkQueue) pop(c *Conn, p []byte) (total int) {
	for q.chunks.Len() > 0 && total < len(p) {
		first := *q.chunks.At(0)
		n := copy(p[total:], first.Bytes())
		total += n
		if first.Off += n; first.Len() == 0 {
			q.freeChunk(c)
		}
	}
	q.size -= total
	c.bodyBytes -= total
	return total
}

func (q *chunkQueue) drop(c *Conn) {
	for q.chunks.Len() > 0 {
		q.freeChunk(c)
	}
	c.bodyBytes -= q.size
	q.size = 0
}

func (q *chunkQueue) freeChunk(c *Conn) {
	c.conn.Core().Buffers().Put(q.chunks.Pop())
	c.chunks--
}
