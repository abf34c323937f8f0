// Package buffer holds the bytes that a connection cannot use or send yet:
// pooled buffers in size classes, and a queue of output made of them.
package buffer

import (
	"math/bits"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
	"weak"

	"github.com/wharf/wharf/internal/fault"
	"github.com/wharf/wharf/internal/socket"
)

const (
	minShift = 6  // the smallest class holds 64 B
	maxShift = 27 // the largest 128 MiB; a larger buffer is not kept

	// maxRoom keeps one read into a large buffer from taking long.
	maxRoom = 256 << 10

	// trimShift is the smallest class whose idle buffers give their pages back.
	trimShift = 14
	// Large is the smallest buffer for which Retire asks Pool.Tight.
	Large = 32 << 10
	// veryLarge is the same for Put.
	veryLarge = 512 << 10
	// hugeShift is the smallest class that is kept in a list, not a sync.Pool.
	hugeShift = 21
	// trimPeriod is how long such a buffer lies unused first, at the least.
	trimPeriod = time.Second
)

// Buffer is bytes in a pooled array. B[Off:] is what has not been used.
type Buffer struct {
	B   []byte
	Off int
	// Seen is how much of B[Off:] its reader has already looked at.
	Seen int

	pins    int32  // see Pin
	given   bool   // its owner has given it back while it was pinned
	epoch   uint32 // the Pool's, when the buffer came back
	cleanup runtime.Cleanup
}

// Bytes returns what has not been used. A nil Buffer is empty.
func (b *Buffer) Bytes() []byte {
	if b == nil {
		return nil
	}
	return b.B[b.Off:len(b.B):len(b.B)]
}

// Len returns how many bytes have not been used.
func (b *Buffer) Len() int {
	if b == nil {
		return 0
	}
	return len(b.B) - b.Off
}

// Cap returns the size of the array.
func (b *Buffer) Cap() int {
	if b == nil {
		return 0
	}
	return cap(b.B)
}

// Spare returns the room after the bytes.
func (b *Buffer) Spare() []byte { return b.B[len(b.B):cap(b.B)] }

// Extend takes in n bytes that were written to Spare.
func (b *Buffer) Extend(n int) { b.B = b.B[:len(b.B)+n] }

// Holds reports whether p, which is not empty, lies in b's array.
func (b *Buffer) Holds(p []byte) bool {
	return uintptr(unsafe.Pointer(unsafe.SliceData(p)))-uintptr(unsafe.Pointer(unsafe.SliceData(b.B))) < uintptr(cap(b.B))
}

// Pin keeps the bytes that are in b where they are until [Pool.Unpin], even if b is given back
// meanwhile. It reports whether this is the first pin. It needs the lock of b's owner.
func (b *Buffer) Pin() (first bool) {
	b.pins++
	return b.pins == 1
}

// Pinned reports whether b has a pin. It may be nil.
func (b *Buffer) Pinned() bool { return b != nil && b.pins > 0 }

// Reuse rewinds b and reports true, if it has that size and all of it has been used.
func (b *Buffer) Reuse(size int) bool {
	if b == nil || cap(b.B) != size || b.Off != len(b.B) || b.pins > 0 {
		return false
	}
	b.B, b.Off, b.Seen = b.B[:0], 0, 0
	return true
}

// Pool recycles Buffers and Queues. Its zero value is ready.
//
// A sync.Pool empties only at garbage collections, and a server that allocates
// nothing has few. So while large buffers come back, a timer returns the pages
// of the unused ones to the kernel. It stops when there are none.
type Pool struct {
	// Tight, if set, reports whether memory is short. Large buffers then give their pages back at once.
	Tight func() bool

	classes [hugeShift]sync.Pool
	queues  sync.Pool

	epoch    atomic.Uint32
	trimming atomic.Bool

	mu fault.SharedMutex
	// Each P keeps one item of a sync.Pool where trim cannot reach it, which for these
	// classes is too much. They are weak, so that a collection empties them as well.
	huge   [maxShift + 1][]weak.Pointer[Buffer]
	timer  *time.Timer
	closed bool
}

// SizeFor returns the capacity of the buffer that Get gives for n bytes.
func SizeFor(n int) int {
	if class := classOf(n); class <= maxShift {
		return 1 << class
	}
	return n
}

func classOf(n int) int { return bits.Len(uint(max(n, 1<<minShift) - 1)) }

// Get returns an empty buffer with room for at least n bytes.
func (p *Pool) Get(n int) *Buffer {
	class := classOf(n)
	if class <= maxShift {
		if b := p.take(class); b != nil {
			return b
		}
		n = 1 << class
	}
	b := &Buffer{B: make([]byte, 0, n)}
	if class > trimShift {
		// What the collector takes from the pool stays resident until the next collection.
		b.cleanup = runtime.AddCleanup(b, socket.ReleasePages, b.B[:n])
	}
	return b
}

func (p *Pool) take(class int) (b *Buffer) {
	if class < hugeShift {
		b, _ = p.classes[class].Get().(*Buffer)
		return b
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for list := &p.huge[class]; b == nil && len(*list) > 0; {
		last := len(*list) - 1
		b, *list = (*list)[last].Value(), (*list)[:last]
	}
	return b
}

func (p *Pool) keep(class int, b *Buffer) {
	if class < hugeShift {
		p.classes[class].Put(b)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.huge[class] = append(p.huge[class], weak.Make(b))
}

// Put takes b back. It may be nil.
func (p *Pool) Put(b *Buffer) { p.put(b, veryLarge) }

// Retire is Put for a buffer whose size may not be needed again soon. Messages that grow side by
// side outgrow each size together, and would leave the whole limit's worth of every size behind.
func (p *Pool) Retire(b *Buffer) { p.put(b, Large) }

// Unpin undoes one Pin, and reports whether that was the last.
func (p *Pool) Unpin(b *Buffer) (last bool) {
	b.pins--
	last = b.pins == 0
	if last && b.given {
		b.given = false
		p.Put(b)
	}
	return last
}

func (p *Pool) put(b *Buffer, releaseFrom int) {
	if b == nil {
		return
	}
	if b.pins > 0 {
		b.given = true
		return
	}
	if cap(b.B) > 1<<maxShift {
		socket.ReleasePages(b.B[:cap(b.B)])
		return
	}
	class := bits.Len(uint(cap(b.B) - 1))
	if cap(b.B) >= releaseFrom && p.Tight != nil && p.Tight() {
		socket.ReleasePages(b.B[:cap(b.B)])
	}
	b.B, b.Off, b.Seen, b.epoch = b.B[:0], 0, 0, p.epoch.Load()
	p.keep(class, b)
	if class >= trimShift && !p.trimming.Load() {
		p.trimLater()
	}
}

// Reserve returns b, or a buffer that has taken its place and its bytes, with
// room for n more. b may be nil.
func (p *Pool) Reserve(b *Buffer, n int) *Buffer {
	if b == nil {
		return p.Get(n)
	}
	switch size := b.regrownSize(n); {
	case size > 0:
		defer p.Retire(b)
		return p.clone(b, size)
	case len(b.Spare()) < n:
		b.B, b.Off = b.B[:copy(b.B, b.Bytes())], 0
	}
	return b
}

// regrownSize returns the size of the buffer that must take b's place for n more bytes, or 0 if b will do.
func (b *Buffer) regrownSize(n int) int {
	size := b.Len()
	// Sliding costs size, so it must win as much, or the copying is not linear.
	slides := b.Off >= size && size+n <= cap(b.B) && b.pins == 0
	if len(b.Spare()) >= n || slides {
		return 0
	}
	return size + max(n, size/2)
}

// roomFor returns how much room a read needs that is to bring b to about size bytes.
func (b *Buffer) roomFor(size int) int { return max(size-b.Len(), size/4, 1) }

// CapAfterRoom returns the capacity that [Pool.Room] would leave b with. b may be nil.
func (b *Buffer) CapAfterRoom(size int) int {
	return b.CapAfter(b.roomFor(size))
}

// CapAfter returns the capacity that [Pool.Reserve] would leave b with. b may be nil.
func (b *Buffer) CapAfter(n int) int {
	if b == nil {
		return SizeFor(n)
	}
	if grown := b.regrownSize(n); grown > 0 {
		return SizeFor(grown)
	}
	return cap(b.B)
}

// Room makes room in *b, which may be nil, for a read that is to bring it to about size bytes.
// It returns at most maxRoom of that room.
func (p *Pool) Room(b **Buffer, size int) []byte {
	if need := (*b).roomFor(size); *b == nil || len((*b).Spare()) < need {
		*b = p.Reserve(*b, need)
	}
	room := (*b).Spare()
	return room[:min(len(room), maxRoom)]
}

// Append returns b, or a buffer that has taken its place, with a copy of data at its end. b may be nil.
func (p *Pool) Append(b *Buffer, data []byte) *Buffer {
	b = p.Reserve(b, len(data))
	b.B = append(b.B, data...)
	return b
}

// Shrink returns nil for an empty b, and moves a few bytes out of a large one.
func (p *Pool) Shrink(b *Buffer) *Buffer {
	switch size := b.Len(); {
	case size == 0:
		p.Put(b)
		return nil
	case cap(b.B) > 1<<minShift && size <= cap(b.B)/8:
		defer p.Put(b)
		return p.clone(b, size)
	}
	return b
}

func (p *Pool) clone(b *Buffer, size int) *Buffer {
	to := p.Get(size)
	to.B, to.Seen = append(to.B, b.Bytes()...), b.Seen
	return to
}

// Close stops the timer. The Pool still works.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	if p.timer != nil {
		p.timer.Stop()
	}
}

func (p *Pool) trimLater() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.trimming.Swap(true) && !p.closed {
		p.timer = time.AfterFunc(trimPeriod, p.trim)
	}
}

func (p *Pool) trim() {
	p.trimming.Store(false)
	recent := p.epoch.Add(1) - 1
	for class := trimShift; class <= maxShift; class++ {
		var cold, warm []*Buffer
		for b := p.take(class); b != nil; b = p.take(class) {
			if int32(b.epoch-recent) >= 0 {
				warm = append(warm, b)
			} else {
				cold = append(cold, b)
			}
		}
		for _, b := range warm {
			p.keep(class, b)
		}
		if len(warm) > 0 {
			p.trimLater()
		}
		// The cold ones are left to the collector, which may be a long time coming.
		for _, b := range cold {
			socket.ReleasePages(b.B[:cap(b.B)])
			b.cleanup.Stop() // It would keep the array through one more collection.
		}
	}
}
