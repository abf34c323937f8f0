package buffer

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newPool(t *testing.T) *Pool {
	p := new(Pool)
	t.Cleanup(p.Close)
	return p
}

func TestGetReturnsTheSmallestClassThatFitsAndEmpty(t *testing.T) {
	p := newPool(t)
	for n, class := range map[int]int{0: 64, 64: 64, 65: 128, 4096: 4096, 4097: 8192} {
		for range 2 {
			b := p.Get(n)
			assert.Equal(t, [4]int{0, 0, 0, class}, [4]int{len(b.B), b.Off, b.Seen, len(b.Spare())})
			b.Extend(10)
			b.Off, b.Seen = 3, 4
			p.Put(b)
		}
	}
}

func TestAHugeBufferIsExactAndNotKept(t *testing.T) {
	p := newPool(t)
	b := p.Get(1<<maxShift + 1)
	assert.Equal(t, 1<<maxShift+1, cap(b.B))
	p.Put(b)
	assert.False(t, p.trimming.Load())
}

func TestReserveCopiesEachByteABoundedNumberOfTimes(t *testing.T) {
	const total, piece = 1 << 20, 100
	data := source()
	// How much stays unread. Just under a class is the worst case for sliding.
	for _, backlog := range []int{0, 1000, 64<<10 - 2*piece, total} {
		p := newPool(t)
		var b *Buffer
		copied := 0
		for end := piece; end <= total; end += piece {
			before := b.Bytes()
			if b = p.Reserve(b, piece); len(before) > 0 && &before[0] != &b.Bytes()[0] {
				copied += len(before)
			}
			b.Extend(copy(b.Spare(), data[end-piece:end]))
			used := b.Bytes()[:max(len(b.Bytes())-backlog, 0)]
			if !bytes.HasPrefix(data[end-len(b.Bytes()):], used) {
				t.Fatalf("backlog %d: a byte was lost or changed", backlog)
			}
			b.Off += len(used)
		}
		assert.LessOrEqual(t, copied, 3*total, "backlog %d", backlog)
		assert.LessOrEqual(t, cap(b.B), 4*(backlog+piece), "backlog %d", backlog)
	}
}

func TestShrinkKeepsTheBytesAndWhatWasSeen(t *testing.T) {
	p := newPool(t)
	assert.Nil(t, p.Shrink(nil))
	assert.Nil(t, p.Shrink(p.Get(100)))

	b := p.Get(8192)
	b.B = append(b.B, make([]byte, 8000)...)
	require.Same(t, b, p.Shrink(b))
	b.B, b.Off, b.Seen = append(b.B, "tail"...), 8000, 3
	b = p.Shrink(b)
	assert.Equal(t, "tail", string(b.Bytes()))
	assert.Equal(t, 3, b.Seen)
	assert.Equal(t, 64, cap(b.B))
}

// putMarked returns the arrays of buffers full of ones that it has put back. There
// are several because a sync.Pool may drop any one.
func putMarked(p *Pool, size int) (arrays [][]byte) {
	var taken []*Buffer
	for range 24 {
		b := p.Get(size)
		b.B = append(b.B, bytes.Repeat([]byte{1}, size)...)
		taken, arrays = append(taken, b), append(arrays, b.B)
	}
	for _, b := range taken {
		p.Put(b)
	}
	return arrays
}

func TestTrimmingLeavesABufferInUseAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		putMarked(p, 256<<10)
		b, want := p.Get(256<<10), make([]byte, 256<<10)
		_, _ = rand.NewChaCha8([32]byte{}).Read(want)
		b.B = append(b.B, want...)
		time.Sleep(3 * trimPeriod)
		assert.True(t, bytes.Equal(want, b.B))
	})
}

func TestCloseStopsTheTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		putMarked(p, 1<<trimShift)
		p.Close()
		putMarked(p, 1<<trimShift)
		time.Sleep(3 * trimPeriod)
		assert.Zero(t, p.epoch.Load())
	})
}
