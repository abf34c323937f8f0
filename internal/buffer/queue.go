package buffer

import "github.com/wharf/wharf/internal/socket"

// A Queue's own buffers grow from minChunk to maxChunk, so that a little output
// takes little memory, and a lot is given back piece by piece as it leaves.
const (
	minChunk = 2 << 10
	maxChunk = 128 << 10
	// A Queue keeps one used buffer up to this size, through Release too.
	keptChunk = 8 << 10
)

// File is a range of a file, with a descriptor that the Queue closes.
type File struct {
	FD           socket.FD
	Offset, Size int64

	holds int
}

// Hold keeps the descriptor open until Release, even if the Queue drops the File.
// Both need the Queue's lock.
func (f *File) Hold() { f.holds++ }

// Release closes the descriptor, if neither the Queue nor a holder is left.
func (f *File) Release() {
	if f.holds--; f.holds < 0 {
		f.FD.CloseFile()
	}
}

// A segment is bytes in a buffer of the queue's (owner), bytes that several
// queues share (neither), or a file.
type segment struct {
	data  []byte
	owner *Buffer
	file  *File
}

// Queue is output in order. A nil Queue is empty. It needs its owner's lock.
type Queue struct {
	pool     *Pool
	segments []segment
	head     int
	size     int64
	files    int
	tail     *segment // the last one, if it has an owner
	kept     *Buffer
}

// Queue returns an empty Queue, to be given back with Release.
func (p *Pool) Queue() *Queue {
	if q, ok := p.queues.Get().(*Queue); ok {
		return q
	}
	return &Queue{pool: p}
}

// Release drops what is left and recycles q.
func (q *Queue) Release() {
	if q == nil {
		return
	}
	for q.head < len(q.segments) {
		q.pop()
	}
	q.size = 0
	if cap(q.segments) <= socket.MaxPieces {
		q.pool.queues.Put(q)
	}
}

// Len returns the number of bytes queued.
func (q *Queue) Len() int64 {
	if q == nil {
		return 0
	}
	return q.size
}

// Spare returns room for at least n bytes at the end, for Extend to take in.
func (q *Queue) Spare(n int) []byte {
	if room := q.Room(); len(room) >= n {
		return room
	}
	b := q.kept
	if b != nil && cap(b.B) >= n {
		q.kept = nil
	} else {
		b = q.pool.Get(max(n, minChunk, int(min(4*q.size, maxChunk/2))))
	}
	q.push(segment{data: b.B, owner: b})
	return b.Spare()
}

// Room returns the room that the end has already, which may be none.
func (q *Queue) Room() []byte {
	if q == nil || q.tail == nil {
		return nil
	}
	return q.tail.data[len(q.tail.data):cap(q.tail.data)]
}

// Extend takes in n bytes that were written to what Spare returned.
func (q *Queue) Extend(n int) {
	q.tail.data = q.tail.data[:len(q.tail.data)+n]
	q.size += int64(n)
}

// Append copies p to the end.
func (q *Queue) Append(p []byte) {
	for len(p) > 0 {
		room := q.Room()
		if len(room) == 0 {
			room = q.Spare(min(len(p), maxChunk))
		}
		n := copy(room, p)
		q.Extend(n)
		p = p[n:]
	}
}

// Share adds p, which nobody may change, without copying it. Bytes that follow
// the last shared ones in their array only lengthen that segment.
func (q *Queue) Share(p []byte) {
	q.size += int64(len(p))
	if last := q.last(); last != nil && last.owner == nil {
		if n := len(last.data); cap(last.data)-n >= len(p) && &last.data[:n+1][n] == &p[0] {
			last.data = last.data[:n+len(p)]
			return
		}
	}
	q.push(segment{data: p})
}

// AppendFile adds a file range that is not empty.
func (q *Queue) AppendFile(f *File) {
	q.size += f.Size
	q.files++
	q.push(segment{file: f})
}

// HasFile reports whether sending the Queue may wait for a disk.
func (q *Queue) HasFile() bool { return q != nil && q.files > 0 }

// Only returns the bytes of a Queue that is not empty if they are one run, and else nil.
func (q *Queue) Only() []byte {
	if q.head != len(q.segments)-1 {
		return nil
	}
	return q.segments[q.head].data
}

// Front returns what a Queue that is not empty begins with: a file, or else as
// many runs of bytes as fit in pieces.
func (q *Queue) Front(pieces [][]byte) ([][]byte, *File) {
	n := 0
	for i := q.head; i < len(q.segments) && n < len(pieces); i++ {
		s := &q.segments[i]
		if s.file != nil && n == 0 {
			return nil, s.file
		} else if s.file != nil {
			break
		}
		if len(s.data) > 0 {
			pieces[n] = s.data
			n++
		}
	}
	return pieces[:n], nil
}

// Discard removes the first n bytes.
func (q *Queue) Discard(n int) {
	q.size -= int64(n)
	for n > 0 {
		s := &q.segments[q.head]
		switch {
		case s.file != nil && int64(n) < s.file.Size:
			s.file.Offset += int64(n)
			s.file.Size -= int64(n)
			return
		case s.file != nil:
			n -= int(s.file.Size)
		case n < len(s.data):
			s.data = s.data[n:]
			return
		default:
			n -= len(s.data)
		}
		q.pop()
	}
}

func (q *Queue) last() *segment {
	if len(q.segments) == 0 {
		return nil
	}
	return &q.segments[len(q.segments)-1]
}

func (q *Queue) push(s segment) {
	if len(q.segments) == cap(q.segments) && q.head > len(q.segments)/2 {
		n := copy(q.segments, q.segments[q.head:])
		clear(q.segments[n:])
		q.segments, q.head = q.segments[:n], 0
	}
	if q.segments, q.tail = append(q.segments, s), nil; s.owner != nil {
		q.tail = q.last()
	}
}

func (q *Queue) pop() {
	s := &q.segments[q.head]
	if b := s.owner; b != nil && cap(b.B) <= keptChunk && (q.kept == nil || cap(q.kept.B) < cap(b.B)) {
		s.owner, q.kept = q.kept, b
	}
	q.pool.Put(s.owner)
	if s.file != nil {
		s.file.Release()
		q.files--
	}
	*s = segment{}
	if q.head++; q.head == len(q.segments) {
		q.segments, q.head, q.tail = q.segments[:0], 0, nil
	}
}
