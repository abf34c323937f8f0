package pool

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Timers and storage cannot be seen from outside the package.
func TestPoolAtRestHasNoTimerAndNoLargeQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := New(Config{Min: 2, Max: 4, Shards: 1})
		require.NoError(t, err)
		defer p.Close()
		timers := func() []bool {
			synctest.Wait()
			p.mu.Lock()
			defer p.mu.Unlock()
			return []bool{p.shrinker.armed, p.monitor.armed}
		}
		assert.Equal(t, []bool{false, false}, timers())

		for range 4 * keptEntries {
			require.NoError(t, p.Submit(func() { time.Sleep(time.Millisecond) }))
		}
		assert.True(t, timers()[1])

		time.Sleep(time.Minute)
		assert.Equal(t, []bool{false, false}, timers())
		assert.LessOrEqual(t, len(p.shards[0].ready.items)+len(p.shards[0].inbox.items), keptEntries)
	})
}
