package websocket

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/internal/buffer"
)

func TestLargeBuffersGiveTheirPagesBackWhileMemoryIsTight(t *testing.T) {
	for _, tight := range []bool{false, true} {
		mem := memory{buffers: &buffer.Pool{Tight: func() bool { return tight }}, account: uncounted{}}
		fragment := bytes.Repeat([]byte{1}, 256<<10)
		b := mem.append(nil, fragment[:128<<10])
		outgrown := b.B
		b = mem.append(b, fragment[:128<<10])
		assert.True(t, bytes.Equal(fragment, b.B))
		freed := b.B
		mem.free(b)
		mem.buffers.Close()
		for _, array := range [][]byte{outgrown, freed} {
			assert.Equal(t, tight, array[len(array)/2] == 0) // A page that the kernel has taken back reads as zeros.
		}
	}
}
