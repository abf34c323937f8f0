package pool_test

import (
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/pool"
)

// sizesAfterBurst returns the number of workers at the end of each idle period after a burst.
func (f *fixture) sizesAfterBurst(burst, periods int, period time.Duration) []int {
	f.occupy(burst)
	f.release()
	sizes := make([]int, periods)
	for i := range sizes {
		time.Sleep(period)
		sizes[i] = f.rest().Workers
	}
	return sizes
}

// workerGoroutines counts the goroutines of ants that belong to a bubble.
func workerGoroutines() (n int) {
	buf := make([]byte, 1<<20)
	for stack := range strings.SplitSeq(string(buf[:runtime.Stack(buf, true)]), "\n\n") {
		if strings.Contains(stack, "synctest bubble") && strings.Contains(stack, "goWorker") {
			n++
		}
	}
	return n
}

func TestDefaultShrinksByHalfTheExcess(t *testing.T) {
	bubble(t, pool.Config{}, func(t *testing.T, p *fixture) {
		// The first period begins while all are busy, so none is idle throughout it.
		assert.Equal(t, []int{40, 24, 16, 12, 10, 9, 8}, p.sizesAfterBurst(40, 7, 10*time.Second))
		time.Sleep(30 * time.Second)
		synctest.Wait()
		assert.Equal(t, 8, workerGoroutines(), "retired workers really end")
	})
}

func TestANewWorkerReusesTheGoroutineOfARetiredOne(t *testing.T) {
	bubble(t, pool.Config{Min: pool.None, MaxSpare: 1}, func(t *testing.T, p *fixture) {
		for range 3 {
			p.occupy(20)
			assert.Equal(t, 20, workerGoroutines())
			p.release()
			assert.Equal(t, 1, p.rest().Workers)
			assert.Equal(t, 20, workerGoroutines(), "ants keeps them")
		}
	})
}

func TestJettyRetiresOneWorkerAPeriod(t *testing.T) {
	bubble(t, pool.Jetty(), func(t *testing.T, p *fixture) {
		assert.Equal(t, []int{12, 11, 10, 9, 8}, p.sizesAfterBurst(12, 5, time.Minute))
	})
}

func TestCachedGrowsWithoutLimitAndEmpties(t *testing.T) {
	bubble(t, pool.Cached(), func(t *testing.T, p *fixture) {
		sizes := p.sizesAfterBurst(300, 2, time.Minute)
		assert.GreaterOrEqual(t, sizes[0], 299)
		assert.Zero(t, sizes[1])
	})
}

func TestNegativeIdleTimeoutKeepsWorkers(t *testing.T) {
	bubble(t, pool.Config{IdleTimeout: -1}, func(t *testing.T, p *fixture) {
		assert.Equal(t, []int{20}, p.sizesAfterBurst(20, 1, 5*time.Minute))
	})
}

func TestTomcatStartsSparesInStepsAndTrimsThem(t *testing.T) {
	bubble(t, pool.Tomcat(), func(t *testing.T, p *fixture) {
		var sizes []int
		for range 7 {
			p.occupy(1)
			sizes = append(sizes, p.Stats().Workers)
		}
		assert.Equal(t, []int{10, 10, 10, 10, 10, 15, 15}, sizes)
		p.occupy(193)
		assert.Equal(t, 200, p.Stats().Workers, "spares stay within Max")
		p.release()
		assert.Equal(t, 50, p.rest().Workers)
	})
}

func TestWarmWorkerIsReusedSoColdOnesExpire(t *testing.T) {
	bubble(t, pool.Config{Min: pool.None, IdleTimeout: time.Second}, func(t *testing.T, p *fixture) {
		p.occupy(10)
		p.release()
		used := map[goroutine.ID]bool{}
		for range 100 {
			time.Sleep(100 * time.Millisecond)
			p.submit(func() { used[goroutine.Current()] = true })
			synctest.Wait()
		}
		assert.Len(t, used, 1)
		assert.Equal(t, 1, p.rest().Workers)
	})
}

func TestLastWorkerExpiringStrandsNoJob(t *testing.T) {
	cfg := pool.Config{Min: pool.None, Max: 1, IdleTimeout: 10 * time.Millisecond}
	bubble(t, cfg, func(t *testing.T, p *fixture) {
		ran := make(chan time.Time)
		for i := range 2000 {
			time.Sleep(time.Duration(9+i%13) * time.Millisecond) // some land on the very tick
			p.submit(func() { ran <- time.Now() })
			require.Equal(t, time.Now(), <-ran)
		}
	})
}

func TestRaisingMaxStartsWaitingJobs(t *testing.T) {
	bubble(t, pool.Config{Max: 1, QueueLimit: 2}, func(t *testing.T, p *fixture) {
		p.occupy(3)
		for range 2 {
			go func() { assert.NoError(t, p.Submit(p.block)) }()
		}
		require.Equal(t, 1, p.rest().Running)
		require.NoError(t, p.Resize(1, 5))
		assert.Equal(t, 5, p.rest().Running)
	})
}

func TestResizeMovesBothBounds(t *testing.T) {
	bubble(t, pool.Fixed(4), func(t *testing.T, p *fixture) {
		require.NoError(t, p.Resize(10, 20))
		assert.Equal(t, 10, p.rest().Idle)
		p.occupy(4)
		require.NoError(t, p.Resize(0, 2))
		assert.Equal(t, 4, p.rest().Workers, "running jobs are left alone")
		p.release()
		assert.Equal(t, 2, p.rest().Workers)

		assert.ErrorContains(t, p.Resize(3, 2), "Min")
		assert.ErrorContains(t, p.Resize(0, 0), "Max")
		assert.Equal(t, 2, p.Stats().Max)
		p.Close()
		assert.ErrorIs(t, p.Resize(1, 1), pool.ErrClosed)
	})
}

func TestAPoolAtRestLetsAntsGoAndStillGrows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ticking := func() bool {
			stacks := make([]byte, 1<<20)
			for stack := range strings.SplitSeq(string(stacks[:runtime.Stack(stacks, true)]), "\n\n") {
				if strings.Contains(stack, "synctest bubble") && strings.Contains(stack, ".ticktock") {
					return true
				}
			}
			return false
		}
		p, err := pool.New(pool.Config{Min: 1, Max: 10})
		require.NoError(t, err)
		for range 2 {
			for range 10 {
				require.NoError(t, p.Submit(func() { time.Sleep(time.Second) }))
			}
			synctest.Wait()
			assert.Equal(t, 10, p.Stats().Running)
			assert.True(t, ticking())
			time.Sleep(time.Hour)
			assert.False(t, ticking())
		}
		require.NoError(t, p.Shutdown(t.Context()))
	})
}
