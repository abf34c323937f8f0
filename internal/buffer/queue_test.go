package buffer

import (
	"bytes"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/internal/socket"
)

// source is bytes that never repeat, and a file that holds them.
func source(t *testing.T) ([]byte, *os.File) {
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	file, err := os.Create(t.TempDir() + "/source")
	require.NoError(t, err)
	t.Cleanup(func() { file.Close() })
	_, err = file.Write(data)
	require.NoError(t, err)
	return data, file
}

func openDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	return len(entries)
}

func TestQueueAgreesWithAPlainSlice(t *testing.T) {
	data, file := source(t)
	pristine, descriptors, p := bytes.Clone(data), openDescriptors(t), newPool(t)
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		size := func() int { return 1 + random.IntN(1<<random.IntN(19)) }
		q, model, shared := p.Queue(), []byte(nil), 0
		for step := range 300 {
			n := size()
			at := random.IntN(len(data) - n)
			switch op := random.IntN(9); {
			case op == 0:
				q.Append(data[at : at+n])
			case op == 1:
				room := q.Spare(n)
				require.GreaterOrEqual(t, len(room), n)
				n = random.IntN(n + 1) // An encoder may use less than it asked for, or nothing.
				q.Extend(copy(room, data[at:at+n]))
			case op <= 3:
				if op == 3 && shared+n <= len(data) {
					at = shared
				}
				q.Share(data[at : at+n])
				shared = at + n
			case op == 4:
				fd, err := socket.Dup(file)
				require.NoError(t, err)
				q.AppendFile(&File{FD: fd, Offset: int64(at), Size: int64(n)})
			default:
				if len(model) > 0 {
					front := frontOf(q, data, 1+random.IntN(socket.MaxPieces))
					require.True(t, len(front) > 0 && bytes.HasPrefix(model, front), "seed %d, step %d", seed, step)
					n = min(len(front), n*op)
					q.Discard(n)
					model = model[n:]
				}
				n = 0
			}
			model = append(model, data[at:at+n]...)
			require.EqualValues(t, len(model), q.Len(), "seed %d, step %d", seed, step)
		}
		q.Release()
	}
	assert.True(t, bytes.Equal(pristine, data), "shared bytes were written to")
	assert.Equal(t, descriptors, openDescriptors(t))
}

func frontOf(q *Queue, fileData []byte, most int) []byte {
	pieces, file := q.Front(make([][]byte, most))
	if file != nil {
		return fileData[file.Offset:][:file.Size]
	}
	return bytes.Join(pieces, nil)
}

func TestANilQueueIsEmpty(t *testing.T) {
	var q *Queue
	q.Release()
	assert.Zero(t, q.Len())
}

func TestSharedBytesAreNotCopiedAndNeighboursMerge(t *testing.T) {
	q, data := newPool(t).Queue(), make([]byte, 1000)
	for i := 0; i < len(data); i += 10 {
		q.Share(data[i : i+10])
	}
	pieces, _ := q.Front(make([][]byte, 2))
	require.Len(t, pieces, 1)
	assert.Len(t, pieces[0], len(data))
	assert.Same(t, &data[0], &pieces[0][0])
}

func TestAFileIsClosedWithItsLastByte(t *testing.T) {
	_, file := source(t)
	fd, err := socket.Dup(file)
	require.NoError(t, err)
	isOpen := func() bool { _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); return err == nil }
	q := newPool(t).Queue()
	q.AppendFile(&File{FD: fd, Size: 10})
	q.Discard(9)
	assert.True(t, isOpen())
	q.Discard(1)
	assert.False(t, isOpen())
}

func TestAQueueThatNeverEmptiesStaysSmall(t *testing.T) {
	q, piece := newPool(t).Queue(), make([]byte, 100)
	for range 10_000 {
		q.Share(piece)
		q.Append(piece)
		if q.Len() > 2000 {
			q.Discard(200)
		}
	}
	assert.LessOrEqual(t, cap(q.segments), 100)
}

func TestOutputTakesMemoryInProportion(t *testing.T) {
	q, piece := newPool(t).Queue(), make([]byte, 100)
	for q.Len() < 1<<20 {
		q.Append(piece)
		held := 0
		for _, s := range q.segments {
			held += cap(s.owner.B)
		}
		if waste := int64(held) - q.Len(); waste > min(maxChunk, minChunk+8*q.Len()) {
			t.Fatalf("%d bytes take %d", q.Len(), held)
		}
	}
}
