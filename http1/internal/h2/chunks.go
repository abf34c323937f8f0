package h2

import (
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/internal/ring"
)

const chunkSize = 16 << 10

// A chunkQueue holds the part of a body that has arrived and not been read, and keeps its Conn's total.
type chunkQueue struct {
	chunks ring.Ring[kit.Buffer]
	taken  int // of the first chunk
	size   int
}

// push does not ask for memory, since the window has.
func (q *chunkQueue) push(c *Conn, p []byte) {
	q.size += len(p)
	c.bodyBytes += len(p)
	for len(p) > 0 {
		if q.chunks.Len() == 0 || len(q.last().B) == cap(q.last().B) {
			q.chunks.Push(kit.Buffer{})
			q.last().ForceGrow(c.conn, min(q.size, chunkSize))
		}
		last := q.last()
		n := min(len(p), cap(last.B)-len(last.B))
		last.B = append(last.B, p[:n]...)
		p = p[n:]
	}
}

func (q *chunkQueue) last() *kit.Buffer { return q.chunks.At(q.chunks.Len() - 1) }

func (q *chunkQueue) pop(c *Conn, p []byte) (total int) {
	for q.chunks.Len() > 0 && total < len(p) {
		first := q.chunks.At(0).B
		n := copy(p[total:], first[q.taken:])
		total += n
		q.taken += n
		if q.taken == len(first) {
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
	q.chunks.At(0).Free(c.conn)
	q.chunks.Pop()
	q.taken = 0
}
