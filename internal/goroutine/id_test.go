package goroutine

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCurrentIsStableAndDiffersBetweenGoroutines(t *testing.T) {
	other := make(chan ID)
	go func() { other <- Current() }()

	mine := Current()
	assert.NotZero(t, mine)
	assert.Equal(t, mine, Current())
	assert.NotEqual(t, mine, <-other)
}
