package goroutine_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/internal/goroutine"
)

func tagAtDepth(depth int) goroutine.Tag {
	if depth == 0 {
		return goroutine.CurrentTag()
	}
	return tagAtDepth(depth - 1)
}

func TestATagIsSeenOnlyInsideItsCall(t *testing.T) {
	for _, tag := range []goroutine.Tag{1, 2, 3, 6, 1000, math.MaxUint64} {
		tag.Call(func() {
			assert.Equal(t, tag, tagAtDepth(0))
			assert.Equal(t, tag, tagAtDepth(1000))
			goroutine.Tag(5).Call(func() { assert.EqualValues(t, 5, goroutine.CurrentTag()) })

			other := make(chan goroutine.Tag)
			go func() { other <- goroutine.CurrentTag() }()
			assert.Zero(t, <-other)
		})
	}
	assert.Zero(t, goroutine.CurrentTag())
}
