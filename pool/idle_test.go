package pool

import (
	"slices"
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
		assert.LessOrEqual(t, p.shards[0].ready.Cap()+p.shards[0].inbox.Cap(), keptEntries)
	})
}

type signal chan struct{}

func (s signal) Run() { s <- struct{}{} }

func TestBusyShardsShareNoLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const shards = 4
		p, err := New(Config{Shards: shards})
		require.NoError(t, err)
		defer p.Close()
		ran := make(signal)
		batches := func() {
			for shard := range shards {
				require.NoError(t, p.Dispatch(shard, slices.Repeat([]Job{ran}, ownWorkers)))
				synctest.Wait()
				for range ownWorkers {
					<-ran
				}
				synctest.Wait()
			}
		}
		batches()
		st := p.Stats()
		require.Equal(t, []int{0, ownWorkers * shards}, []int{st.Running, st.Idle})

		p.mu.Lock()
		defer p.mu.Unlock()
		batches()
	})
}

func TestABurstThatMovesBetweenShardsBorrowsItsWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const shards, burst = 8, 500
		p, err := New(Config{Shards: shards})
		require.NoError(t, err)
		defer p.Close()
		ran := make(signal)
		for shard := range shards {
			require.NoError(t, p.Dispatch(shard, slices.Repeat([]Job{ran}, burst)))
			synctest.Wait()
			require.Equal(t, burst, p.Stats().Running)
			for range burst {
				<-ran
			}
			synctest.Wait()
		}
		assert.LessOrEqual(t, p.Stats().Workers, burst+shards*(ownWorkers+1))
	})
}

func TestParkedWorkersGiveUpTheirPlacesToAnotherShard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := New(Config{Max: 2, Shards: 2})
		require.NoError(t, err)
		defer p.Close()
		ran := make(signal)
		for shard := range 4 {
			require.NoError(t, p.Dispatch(shard, []Job{ran, ran}))
			synctest.Wait()
			assert.Equal(t, 2, p.Stats().Running)
			<-ran
			<-ran
			synctest.Wait()
			assert.Equal(t, 2, p.Stats().Workers)
		}
	})
}
