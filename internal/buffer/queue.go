package buffer

import (
	"slices"
	"sync/atomic"

	"github.com/wharf/wharf/internal/socket"
)

// A Queue's own buffers grow from minChunk to maxChunk, so that a little output takes
// little memory, and a lot is given back piece by piece as it leaves.
const (
	minChunk, maxChunk = 2 << 10, 64 << 10
	// An empty Queue keeps its last buffer, up to this size, and room for this many segments.
	keptChunk, keptSegments = 16 << 10, 64
	// BlockSize is the size of a Block that holds many small frames.
	BlockSize = 8 << 10
)

// File stands for a range of a file. Whoever queued it sends it when it is at the front.
type File struct {
	Offset, Size int64
	// Gone says that the range has left the Queue, and Dropped that it was not sent.
	Gone, Dropped bool
}

// Block is an array whose bytes several Queues share. Nobody changes bytes that are queued.
type Block struct {
	// B is the bytes so far. Its owner may append within the capacity.
	B []byte

	size  int64
	meter Meter
	users atomic.Int32 // the Queues that hold it
	holds atomic.Int32 // those, and its owner
}

// Meter counts the memory of Blocks. A negative size gives it back.
type Meter interface{ AddBroadcast(bytes int64) }

// NewBlock makes a Block of b's array. It counts in meter, once, while any Queue holds it.
func NewBlock(b []byte, meter Meter) *Block {
	block := &Block{B: b, size: int64(cap(b)), meter: meter}
	block.holds.Store(1)
	return block
}

// LetGo says that the owner will share no more of block. While memory is short, a large one gives
// its pages back as soon as no Queue holds it, since the collector would let as many again pile up.
func (p *Pool) LetGo(block *Block) {
	if block.holds.Add(-1) == 0 && block.size >= Large && p.Tight != nil && p.Tight() {
		socket.ReleasePages(block.B[:block.size])
	}
}

// A segment is a file, or bytes: in a shared block, or else in a buffer of the Queue's.
type segment struct {
	data  []byte
	block *Block
	file  *File
	// spent is a buffer that no later segment points into. It is given back with this one.
	spent *Buffer
}

// Queue is output in order. It needs its owner's lock, and must not be copied.
type Queue struct {
	// Pool supplies the buffers. Set it first.
	Pool *Pool

	segments []segment
	head     int
	open     *Buffer // being filled; own bytes go on in it even behind a shared segment
	room     []byte  // what is left of it
	joins    bool    // the last segment ends where room begins

	// A burst that took several buffers is likely to come again, and then fits one.
	used, lastUsed int

	size, fileBytes int64
	removed         int64
	files           int
	owned, pinned   int64 // the capacity of own buffers, and of shared blocks
}

// Queue returns an empty Queue, to be given back with PutQueue.
func (p *Pool) Queue() *Queue {
	if q, ok := p.queues.Get().(*Queue); ok {
		return q
	}
	return &Queue{Pool: p}
}

// PutQueue drops what is in q, and takes it back. It may be nil.
func (p *Pool) PutQueue(q *Queue) {
	if q != nil {
		q.Clear()
		p.queues.Put(q)
	}
}

// Len returns the number of bytes queued, those of files included.
func (q *Queue) Len() int64 { return q.size }

// Removed returns how many bytes have ever left the front.
func (q *Queue) Removed() int64 { return q.removed }

// FileBytes returns how many of them are in files.
func (q *Queue) FileBytes() int64 { return q.fileBytes }

// Files returns the number of file ranges queued.
func (q *Queue) Files() int { return q.files }

// Footprint returns the memory that the queued bytes keep in use: the Queue's own, and the
// blocks that it shares with others.
func (q *Queue) Footprint() (owned, shared int64) {
	if q.size == 0 {
		return 0, 0
	}
	return q.owned, q.pinned
}

// PartOfShared is the blocks' memory, each divided by the number of its users. It visits every segment.
func (q *Queue) PartOfShared() (bytes int64) {
	for _, s := range q.segments[q.head:] {
		if s.block != nil {
			bytes += s.block.size/int64(s.block.users.Load()) + 1
		}
	}
	return bytes
}

// Fits reports whether Spare would find room for n bytes without another buffer.
func (q *Queue) Fits(n int) bool { return len(q.room) >= n }

// Spare returns room for at least n bytes at the end, for Extend to take in.
func (q *Queue) Spare(n int) []byte {
	if len(q.room) < n {
		q.grow(n)
	}
	return q.room
}

func (q *Queue) grow(n int) {
	size := max(n, minChunk, int(min(4*q.owned, maxChunk)))
	if q.size == 0 {
		size = max(n, minChunk, q.lastUsed)
		q.free(q.open)
	} else {
		q.used += q.open.Cap() - len(q.room)
		if q.last().spent == nil {
			q.last().spent = q.open
		} else {
			q.push(segment{spent: q.open})
		}
	}
	q.open, q.joins = q.Pool.Get(size), false
	q.room = q.open.Spare()
	q.owned += int64(len(q.room))
}

// Extend takes in n bytes that were written to what Spare returned.
func (q *Queue) Extend(n int) {
	if q.joins {
		last := &q.segments[len(q.segments)-1].data
		*last = (*last)[:len(*last)+n]
	} else if n > 0 {
		q.push(segment{data: q.room[:n]})
		q.joins = true
	}
	q.room = q.room[n:]
	q.size += int64(n)
}

// Append copies p to the end.
func (q *Queue) Append(p []byte) {
	for len(p) > 0 {
		if len(q.room) == 0 || q.size == 0 {
			q.Spare(min(len(p), maxChunk))
		}
		n := copy(q.room, p)
		q.Extend(n)
		p = p[n:]
	}
}

// Share adds p, which lies in block and is not empty, without copying it. But a few bytes
// must not keep a whole block in memory, so p is copied if the Queue would then pin much
// more than it holds.
func (q *Queue) Share(p []byte, block *Block) {
	if q.size > 0 {
		last := q.last()
		if n := len(last.data); last.block == block && cap(last.data)-n >= len(p) && &last.data[:n+1][n] == &p[0] {
			last.data = last.data[:n+len(p)]
			q.size += int64(len(p))
			return
		}
	}
	if q.pinned+block.size > 2*(q.size-q.fileBytes+int64(len(p))+BlockSize) {
		q.Append(p)
		return
	}
	block.holds.Add(1)
	if block.users.Add(1) == 1 {
		block.meter.AddBroadcast(block.size)
	}
	q.pinned += block.size
	q.size += int64(len(p))
	q.push(segment{data: p, block: block})
}

// AppendFile adds a file range that is not empty.
func (q *Queue) AppendFile(f *File) {
	q.size += f.Size
	q.fileBytes += f.Size
	q.files++
	q.push(segment{file: f})
}

// FrontFile returns the file that the Queue begins with, or nil.
func (q *Queue) FrontFile() *File {
	if q.files == 0 {
		return nil
	}
	return q.segments[q.head].file
}

// Load puts b in the place of the first bytes of the front file, which b holds. The Queue takes b.
func (q *Queue) Load(b *Buffer) {
	n := len(b.B)
	q.owned += int64(cap(b.B))
	q.segments = slices.Insert(q.segments, q.head+1, q.segments[q.head])
	q.segments[q.head] = segment{data: b.B, spent: b}
	rest := &q.segments[q.head+1]
	rest.file.Offset, rest.file.Size, q.fileBytes = rest.file.Offset+int64(n), rest.file.Size-int64(n), q.fileBytes-int64(n)
	if rest.file.Size == 0 {
		rest.file.Gone, rest.file = true, nil
		q.files--
	}
}

// Only returns the bytes of a Queue that is not empty if they are one run, and otherwise nil.
func (q *Queue) Only() []byte {
	if q.head != len(q.segments)-1 {
		return nil
	}
	return q.segments[q.head].data
}

// Front fills pieces with the runs of bytes that the Queue begins with, up to the first
// file and at most limit bytes.
func (q *Queue) Front(pieces [][]byte, limit int64) [][]byte {
	n := 0
	for i := q.head; i < len(q.segments) && n < len(pieces) && limit > 0 && q.segments[i].file == nil; i++ {
		if data := q.segments[i].data; len(data) > 0 {
			pieces[n] = data[:min(int64(len(data)), limit)]
			limit -= int64(len(data))
			n++
		}
	}
	return pieces[:n]
}

// Discard removes the first n bytes.
func (q *Queue) Discard(n int64) {
	q.removed += min(n, q.size)
	for q.head < len(q.segments) {
		s := &q.segments[q.head]
		if f := s.file; f != nil {
			taken := min(n, f.Size)
			f.Offset, f.Size, n = f.Offset+taken, f.Size-taken, n-taken
			q.size, q.fileBytes = q.size-taken, q.fileBytes-taken
			if f.Size > 0 {
				return
			}
			f.Gone = true
		} else {
			taken := min(n, int64(len(s.data)))
			q.size, n = q.size-taken, n-taken
			if taken < int64(len(s.data)) {
				s.data = s.data[taken:]
				return
			}
		}
		q.pop()
	}
}

// MoveTo moves the first n bytes to the end of another Queue. They must not end inside a file.
func (q *Queue) MoveTo(to *Queue, n int64) {
	for n > 0 {
		s := &q.segments[q.head]
		if f := s.file; f != nil {
			to.AppendFile(f)
			n, q.size, q.fileBytes = n-f.Size, q.size-f.Size, q.fileBytes-f.Size
			q.pop()
			q.Discard(0)
			continue
		}
		data := s.data[:min(int64(len(s.data)), n)]
		if s.block != nil {
			to.Share(data, s.block)
		} else {
			to.Append(data)
		}
		n -= int64(len(data))
		q.Discard(int64(len(data)))
	}
}

// Clear drops all that is queued.
func (q *Queue) Clear() {
	for i := q.head; q.files > 0 && i < len(q.segments); i++ {
		if f := q.segments[i].file; f != nil {
			f.Dropped = true
		}
	}
	q.Discard(q.size)
	q.rewind()
}

func (q *Queue) last() *segment { return &q.segments[len(q.segments)-1] }

func (q *Queue) push(s segment) {
	if len(q.segments) == cap(q.segments) && q.head > len(q.segments)/2 {
		n := copy(q.segments, q.segments[q.head:])
		clear(q.segments[n:])
		q.segments, q.head = q.segments[:n], 0
	}
	q.segments, q.joins = append(q.segments, s), false
}

func (q *Queue) pop() {
	s := &q.segments[q.head]
	q.free(s.spent)
	if s.file != nil {
		q.files--
	} else if b := s.block; b != nil {
		q.pinned -= b.size
		if b.users.Add(-1) == 0 {
			b.meter.AddBroadcast(-b.size)
		}
		q.Pool.LetGo(b)
	}
	*s = segment{}
	q.head++
	if q.head == len(q.segments) {
		q.rewind()
	}
}

// rewind makes an empty Queue ready for use again, and small.
func (q *Queue) rewind() {
	q.segments = q.segments[:0]
	q.head = 0
	q.joins = false
	if cap(q.segments) > keptSegments {
		q.segments = nil
	}
	b := q.open
	if used := q.used + b.Cap() - len(q.room); used > 0 {
		q.used, q.lastUsed = 0, min(used+used/8, maxChunk)
	}
	if b != nil && q.lastUsed <= cap(b.B) && cap(b.B) <= keptChunk {
		q.room = b.Spare()
	} else {
		q.free(b)
		q.open, q.room = nil, nil
	}
}

func (q *Queue) free(b *Buffer) {
	if b != nil {
		q.owned -= int64(cap(b.B))
		q.Pool.Put(b)
	}
}
