package h2

const chunkSize = 16 << 10

// A chunk is one piece of a body that has arrived and not been read.
type chunk struct {
	next       *chunk
	start, end int
	data       *[chunkSize]byte
}

// A chunkQueue holds a body in pooled memory, and keeps its Conn's totals.
type chunkQueue struct {
	first, last *chunk
	size        int
}

func (q *chunkQueue) push(c *Conn, p []byte) {
	q.size += len(p)
	c.bodyBytes += len(p)
	for len(p) > 0 {
		if q.last == nil || q.last.end == chunkSize {
			q.addChunk(c)
		}
		n := copy(q.last.data[q.last.end:], p)
		q.last.end += n
		p = p[n:]
	}
}

func (q *chunkQueue) addChunk(c *Conn) {
	k, ok := c.srv.chunks.Get().(*chunk)
	if !ok {
		k = &chunk{data: new([chunkSize]byte)}
	}
	if q.last == nil {
		q.first = k
	} else {
		q.last.next = k
	}
	q.last = k
	c.chunks++
}

func (q *chunkQueue) pop(c *Conn, p []byte) (total int) {
	for q.first != nil && total < len(p) {
		k := q.first
		n := copy(p[total:], k.data[k.start:k.end])
		total += n
		if k.start += n; k.start == k.end {
			q.freeChunk(c)
		}
	}
	q.size -= total
	c.bodyBytes -= total
	return total
}

func (q *chunkQueue) drop(c *Conn) {
	for q.first != nil {
		q.freeChunk(c)
	}
	c.bodyBytes -= q.size
	q.size = 0
}

func (q *chunkQueue) freeChunk(c *Conn) {
	k := q.first
	if q.first = k.next; q.first == nil {
		q.last = nil
	}
	*k = chunk{data: k.data}
	c.srv.chunks.Put(k)
	c.chunks--
}
