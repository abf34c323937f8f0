package pool_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wharf/wharf/pool"
)

func TestShutdownFinishesTheQueue(t *testing.T) {
	bubble(t, pool.Fixed(2), func(t *testing.T, p *fixture) {
		began := time.Now()
		for range 6 {
			require.NoError(t, p.SubmitContext(t.Context(), func(ctx context.Context) {
				time.Sleep(time.Second)
				assert.NoError(t, ctx.Err())
			}))
		}
		p.shutdown()
		assert.Equal(t, 3*time.Second, time.Since(began))
		assert.ErrorIs(t, p.Submit(p.block), pool.ErrClosed)
		assert.Zero(t, p.Close())

		ended, cancel := context.WithCancel(t.Context())
		cancel()
		assert.NoError(t, p.Shutdown(ended), "there is nothing to wait for")
	})
}

func TestShutdownThatRunsOutOfTimeSaysWhatIsLeft(t *testing.T) {
	bubble(t, pool.Fixed(2), func(t *testing.T, p *fixture) {
		p.occupy(5)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		err := p.Shutdown(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "2 jobs running, 3 queued")
		assert.Equal(t, 3, p.Close())
	})
}

func TestCloseDropsTheQueueAndCancelsRunningJobs(t *testing.T) {
	bubble(t, pool.Fixed(2), func(t *testing.T, p *fixture) {
		var cause error
		require.NoError(t, p.SubmitContext(t.Context(), func(ctx context.Context) {
			<-ctx.Done()
			cause = context.Cause(ctx)
		}))
		p.occupy(4)
		assert.Equal(t, 3, p.Close())
		assert.Zero(t, p.Close())
		st := p.rest()
		assert.ErrorIs(t, cause, pool.ErrClosed)
		assert.Equal(t, []int{1, 2, 3}, []int{st.Workers, int(st.Started), int(st.Dropped)})
	})
}

func TestCloseAloneLeavesNoGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	p, err := pool.New(pool.Config{})
	require.NoError(t, err)
	require.NoError(t, p.Submit(func() { p.Close() }))
}

func TestShutdownFromAJobDoesNotWaitForItself(t *testing.T) {
	bubble(t, pool.Single(), func(t *testing.T, p *fixture) {
		result := make(chan error)
		p.submit(func() { result <- p.Shutdown(context.Background()) })
		assert.ErrorContains(t, <-result, "the job that called it")
		assert.ErrorIs(t, p.Submit(p.block), pool.ErrClosed)
	})
}

func TestStoppingReleasesWaitingSubmitters(t *testing.T) {
	bubble(t, noQueue, func(t *testing.T, p *fixture) {
		p.occupy(1)
		var waiters sync.WaitGroup
		for range 3 {
			waiters.Go(func() { assert.ErrorIs(t, p.Submit(p.block), pool.ErrClosed) })
		}
		synctest.Wait()
		p.Close()
		waiters.Wait()
		assert.ErrorIs(t, p.Submit(p.block), pool.ErrClosed)
	})
}

func TestWorkersReturningDuringShutdownEnd(t *testing.T) {
	for range 1000 {
		bubble(t, pool.Fixed(2), func(t *testing.T, p *fixture) {
			p.dispatch(0, batch(2, func() { time.Sleep(10 * time.Millisecond) })...)
			time.Sleep(10 * time.Millisecond)
			p.shutdown()
			require.Zero(t, p.Stats().Workers)
		})
	}
}

func TestStoppingRacesWithSubmitting(t *testing.T) {
	for round := range 500 {
		bubble(t, pool.Config{Min: pool.None, Max: 1 + round%3, QueueLimit: 4}, func(t *testing.T, p *fixture) {
			var accepted, ended atomic.Int64
			work := func() { ended.Add(1) }
			var racers sync.WaitGroup
			for i := range 4 {
				racers.Go(func() {
					for n := 0; n < round%40 && p.Submit(work) == nil; n++ {
						accepted.Add(1)
						if p.Dispatch(n, batch(2, work)) == nil {
							accepted.Add(2)
						}
					}
					if (round>>i)&1 == 0 {
						assert.NoError(t, p.Shutdown(t.Context()))
					} else {
						ended.Add(int64(p.Close()))
					}
				})
			}
			racers.Wait()
			p.shutdown()
			require.Equal(t, accepted.Load(), ended.Load())
		})
	}
}
