package h2

import (
	"slices"

	"github.com/wharf/wharf/endpoint/kit"
)

const chunkSize = 16 << 10

// A chunkQueue holds the part of a body that has arrived and not been read, and keeps its Conn's total.
type chunkQueue struct {
	chunks []kit.Buffer
	taken  int // of the first chunk
	size   int
}

// push does not ask for memory, since the window has.
func (q *chunkQueue) push(c *Conn, p []byte) {
	q.size += len(p)
	c.bodyBytes += len(p)
	for len(p) > 0 {
		if len(q.chunks) == 0 || len(q.last().B) == cap(q.last().B) {
			q.chunks = append(q.chunks, kit.Buffer{})
			q.last().ForceGrow(c.conn, min(q.size, chunkSize))
		}
		last := q.last()
		n := min(len(p), cap(last.B)-len(last.B))
		last.B = append(last.B, p[:n]...)
		p = p[n:]
	}
}

func (q *chunkQueue) last() *kit.Buffer { return &q.chunks[len(q.chunks)-1] }

func (q *chunkQueue) pop(c *Conn, p []byte) (total int) {
	for len(q.chunks) > 0 && total < len(p) {
		first := q.chunks[0].B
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
	for len(q.chunks) > 0 {
		q.freeChunk(c)
	}
	c.bodyBytes -= q.size
	q.size = 0
}

func (q *chunkQueue) freeChunk(c *Conn) {
	q.chunks[0].Free(c.conn)
	q.chunks = slices.Delete(q.chunks, 0, 1)
	q.taken = 0
}
