package reactor

import (
	"math"
	"runtime/debug"
	"testing"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMaxBufferedIsHalfOfTheSmallerMemoryLimitOrElseOneGiB(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	none := func() (uint64, error) { return 0, memlimit.ErrNoLimit }
	assert.EqualValues(t, 1<<30, Config{}.maxBuffered(none))
	assert.EqualValues(t, 256<<20, Config{}.maxBuffered(memlimit.Limit(512<<20)))

	debug.SetMemoryLimit(6 << 30)
	assert.Equal(t, int64(3<<30), Config{}.maxBuffered(none))
	assert.Equal(t, int64(3<<30), Config{}.maxBuffered(memlimit.Limit(8<<30)))
	assert.EqualValues(t, 256<<20, Config{}.maxBuffered(memlimit.Limit(512<<20)))
	assert.EqualValues(t, 1<<30, Config{MaxBuffered: 1 << 30}.maxBuffered(memlimit.Limit(512<<20)))
}

func TestReactorTakesItsLimitFromThisProcessOrFromItsConfig(t *testing.T) {
	for given, want := range map[int64]int64{0: Config{}.maxBuffered(memlimit.FromCgroup), 5 << 20: 5 << 20} {
		r, err := New(Config{MaxBuffered: given})
		require.NoError(t, err)
		assert.Equal(t, want, r.Stats().MaxBuffered)
		require.NoError(t, r.Shutdown(t.Context()))
	}
	_, err := New(Config{MaxBuffered: -1})
	assert.ErrorContains(t, err, "Config.MaxBuffered")
}
