package buffer

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type meter int64

func (m *meter) AddBroadcast(bytes int64) { *m += meter(bytes) }

// source returns bytes that never repeat.
func source() []byte {
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestQueueAgreesWithAPlainSlice(t *testing.T) {
	data := source() // It stands for a file's content too.
	pristine, p := bytes.Clone(data), newPool(t)
	for seed := range uint64(30) {
		var counted meter
		random := rand.New(rand.NewPCG(seed, 0))
		q, model := p.Queue(), []byte(nil)
		block, blockAt, shared := NewBlock(data[:0:BlockSize], &counted), 0, 0
		for step := range 300 {
			n := 1 + random.IntN(1<<random.IntN(18))
			at := random.IntN(len(data) - n - BlockSize)
			switch op := random.IntN(11); {
			case op == 0:
				q.Append(data[at : at+n])
			case op == 1:
				room := q.Spare(n)
				require.GreaterOrEqual(t, len(room), n)
				n = random.IntN(n + 1) // An encoder may use less than it asked for, or nothing.
				q.Extend(copy(room, data[at:at+n]))
			case op <= 3:
				if op == 2 || shared+n > blockAt+cap(block.B) {
					block, blockAt, shared = NewBlock(data[at:at:at+max(n, BlockSize)], &counted), at, at
				}
				at, shared = shared, shared+n
				q.Share(block.B[at-blockAt:at-blockAt+n], block)
			case op == 4:
				q.AppendFile(&File{Offset: int64(at), Size: int64(n)})
			case op == 5:
				if f := q.FrontFile(); f != nil {
					q.Load(p.Append(nil, data[f.Offset:][:min(f.Size, int64(n))]))
				}
				n = 0
			case op == 6:
				moved := p.Queue()
				q.MoveTo(moved, q.Len())
				p.PutQueue(q)
				q, n = moved, 0
			default:
				if len(model) > 0 {
					front := frontOf(q, data, 1+random.IntN(64))
					require.True(t, len(front) > 0 && bytes.HasPrefix(model, front), "seed %d, step %d", seed, step)
					n = min(len(front), n*op)
					q.Discard(int64(n))
					model = model[n:]
				}
				n = 0
			}
			model = append(model, data[at:at+n]...)
			require.EqualValues(t, len(model), q.Len(), "seed %d, step %d", seed, step)
			owned, pinned := q.Footprint()
			require.GreaterOrEqual(t, owned+pinned, q.Len()-q.FileBytes(), "seed %d, step %d", seed, step)
		}
		p.PutQueue(q)
		assert.Zero(t, counted, "shared blocks are still counted")
		assert.EqualValues(t, q.open.Cap(), q.owned+q.pinned+q.fileBytes+int64(q.files))
	}
	assert.True(t, bytes.Equal(pristine, data), "shared bytes were written to")
}

func frontOf(q *Queue, fileData []byte, most int) []byte {
	if f := q.FrontFile(); f != nil {
		return fileData[f.Offset:][:f.Size]
	}
	return bytes.Join(q.Front(make([][]byte, most), math.MaxInt64), nil)
}

func TestSharedBytesAreNotCopiedAndNeighboursMerge(t *testing.T) {
	q, block := newPool(t).Queue(), NewBlock(make([]byte, 1000), new(meter))
	for i := 0; i < len(block.B); i += 10 {
		q.Share(block.B[i:i+10], block)
	}
	require.Len(t, q.Only(), len(block.B))
	assert.Same(t, &block.B[0], &q.Only()[0])
}

func TestABlockCountsOnceWhileAnyQueueHoldsIt(t *testing.T) {
	var counted meter
	p, block := newPool(t), NewBlock(make([]byte, 5000), &counted)
	a, b := p.Queue(), p.Queue()
	a.Share(block.B, block)
	b.Share(block.B, block)
	a.Clear()
	assert.EqualValues(t, 5000, counted)
	b.Discard(5000)
	assert.Zero(t, counted)
}

func TestAFileSaysWhetherItWasSentOrDropped(t *testing.T) {
	q, sent, dropped := newPool(t).Queue(), &File{Size: 10}, &File{Size: 10}
	q.AppendFile(sent)
	q.AppendFile(dropped)
	q.Discard(9)
	assert.False(t, sent.Gone)
	q.Discard(2)
	q.Clear()
	assert.Equal(t, File{Offset: 10, Gone: true}, *sent)
	assert.True(t, dropped.Gone && dropped.Dropped)
}

func TestAQueueThatNeverEmptiesStaysSmall(t *testing.T) {
	q, block := newPool(t).Queue(), NewBlock(make([]byte, 100), new(meter))
	for range 10_000 {
		q.Share(block.B, block)
		q.Append(block.B)
		if q.Len() > 2000 {
			q.Discard(200)
		}
	}
	assert.LessOrEqual(t, cap(q.segments), 100)
}

func TestOutputTakesMemoryInProportion(t *testing.T) {
	piece := make([]byte, 100)
	for name, add := range map[string]func(*Queue){
		"own bytes":                        func(q *Queue) { q.Append(piece) },
		"a few bytes of many blocks":       func(q *Queue) { b := NewBlock(make([]byte, BlockSize), new(meter)); q.Share(b.B[:6], b) },
		"replies between large broadcasts": func(q *Queue) { b := NewBlock(make([]byte, 2048), new(meter)); q.Share(b.B, b); q.Append(piece[:3]) },
	} {
		for q := newPool(t).Queue(); q.Len() < 200<<10; {
			add(q)
			if owned, shared := q.Footprint(); owned+shared > 3*q.Len()+maxChunk+2*BlockSize {
				t.Fatalf("%s: %d bytes take %d", name, q.Len(), owned+shared)
			}
		}
	}
}
