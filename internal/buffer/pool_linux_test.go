package buffer

import (
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// released counts the arrays whose pages the kernel has taken back.
func released(arrays [][]byte) (n int) {
	for _, a := range arrays {
		n += 1 - int(a[len(a)/2])
	}
	return n
}

func TestUnusedLargeBuffersGiveTheirPagesBackAndTheTimerStops(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // A collection would empty the pools first.
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t)
		small := putMarked(p, 1<<(trimShift-1))
		assert.False(t, p.trimming.Load())
		large := putMarked(p, 256<<10)
		time.Sleep(trimPeriod + time.Millisecond)
		assert.Zero(t, released(large), "they have not lain for a whole period")
		time.Sleep(trimPeriod)
		assert.Positive(t, released(large))
		assert.Zero(t, released(small))
		assert.False(t, p.trimming.Load())
	})
}

func TestVeryLargeBuffersGiveTheirPagesBackAtOnceWhileMemoryIsTight(t *testing.T) {
	p, tight := newPool(t), false
	p.Tight = func() bool { return tight }
	assert.Zero(t, released(putMarked(p, veryLarge)))
	tight = true
	assert.Equal(t, 24, released(putMarked(p, veryLarge)))
	assert.Zero(t, released(putMarked(p, veryLarge/2)))
}
