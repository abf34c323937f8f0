package reactor_test

import (
	"math"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/reactor"
)

func TestMaxBufferedIsHalfOfTheMemoryLimitOrElseOneGiB(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	assert.EqualValues(t, 1<<30, start(t, reactor.Config{}).Stats().MaxBuffered)
	debug.SetMemoryLimit(6 << 30)
	assert.EqualValues(t, int64(3<<30), start(t, reactor.Config{}).Stats().MaxBuffered)
	assert.EqualValues(t, 5<<20, start(t, reactor.Config{MaxBuffered: 5 << 20}).Stats().MaxBuffered)
	_, err := reactor.New(reactor.Config{MaxBuffered: -1})
	assert.ErrorContains(t, err, "Config.MaxBuffered")
}
