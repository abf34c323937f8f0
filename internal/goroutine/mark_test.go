package goroutine_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/internal/goroutine"
)

func markedBelow(frames int) bool {
	if frames == 0 {
		return goroutine.MayBeMarked()
	}
	return markedBelow(frames - 1)
}

func TestMarkIsFoundAtAnyDepth(t *testing.T) {
	assert.False(t, markedBelow(0))
	for frames := range 100 {
		assert.NoError(t, goroutine.Mark(func() error {
			assert.True(t, markedBelow(frames), frames)
			return nil
		}))
	}
}
