package pool_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/pool"
)

var noQueue = pool.Config{Max: 1, QueueLimit: pool.None}

func TestSingleRunsStrictlyInOrder(t *testing.T) {
	p := start(t, pool.Single())
	var got []int
	for i := range 20000 {
		record := func() { got = append(got, i) }
		if i%3 == 0 {
			p.dispatch(i, job(record))
		} else {
			p.submit(record)
		}
	}
	p.shutdown()
	assert.Len(t, got, 20000)
	assert.True(t, slices.IsSorted(got))
}

func TestBurstWithinMaxAndQueueIsNotRefused(t *testing.T) {
	for range 1000 {
		bubble(t, pool.Config{Max: 4, QueueLimit: 1, Overload: pool.Reject}, func(t *testing.T, p *fixture) {
			p.occupy(5)
			require.ErrorIs(t, p.Submit(p.block), pool.ErrFull)
			st := p.Stats()
			require.Equal(t, []int{4, 1, 1}, []int{st.Running, st.Queued, int(st.Rejected)})
		})
	}
}

func TestSubmittersWaitInOrder(t *testing.T) {
	bubble(t, noQueue, func(t *testing.T, p *fixture) {
		p.occupy(1)
		var got []int
		for i := range 5 {
			go func() { assert.NoError(t, p.Submit(func() { got = append(got, i) })) }()
			assert.Zero(t, p.rest().Queued)
		}
		p.release()
		synctest.Wait()
		assert.Equal(t, []int{0, 1, 2, 3, 4}, got)
	})
}

func TestContextBoundsTheWaitForRoom(t *testing.T) {
	bubble(t, noQueue, func(t *testing.T, p *fixture) {
		p.occupy(1)
		never := func(context.Context) { t.Error("a refused job ran") }
		var waiters sync.WaitGroup
		for _, limit := range []time.Duration{2 * time.Second, time.Second, 0} {
			waiters.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				defer cancel()
				began := time.Now()
				assert.ErrorIs(t, p.SubmitContext(ctx, never), context.DeadlineExceeded)
				assert.Equal(t, limit, time.Since(began))
			})
			synctest.Wait()
		}
		waiters.Wait()
		p.release()
		p.submit(func() {})
	})
}

func TestJobKeepsTheSubmittersValuesButNotItsCancellation(t *testing.T) {
	type key struct{}
	bubble(t, pool.Config{}, func(t *testing.T, p *fixture) {
		ctx, cancel := context.WithCancelCause(context.WithValue(t.Context(), key{}, "kept"))
		got := make(chan context.Context)
		require.NoError(t, p.SubmitContext(ctx, func(ctx context.Context) { got <- ctx }))
		cancel(errors.New("the submitter left"))
		jobCtx := <-got
		assert.Equal(t, "kept", jobCtx.Value(key{}))
		assert.NoError(t, jobCtx.Err())
		p.Close()
		assert.ErrorIs(t, context.Cause(jobCtx), pool.ErrClosed)
	})
}

func TestTimeLimitStartsWithTheJob(t *testing.T) {
	bubble(t, pool.Single(), func(t *testing.T, p *fixture) {
		began := time.Now()
		p.submit(func() { time.Sleep(3 * time.Second) })
		require.NoError(t, p.SubmitContext(t.Context(), pool.WithTimeout(time.Second, func(ctx context.Context) {
			<-ctx.Done()
			assert.ErrorIs(t, ctx.Err(), context.DeadlineExceeded)
		})))
		p.shutdown()
		assert.Equal(t, 4*time.Second, time.Since(began))
	})
}

func TestJobMaySubmitToItsOwnFullPool(t *testing.T) {
	bubble(t, noQueue, func(t *testing.T, p *fixture) {
		p.submit(func() {
			for range 3 {
				assert.NoError(t, p.Submit(func() {}))
			}
		})
		assert.EqualValues(t, 4, p.rest().Started)
	})
}

func TestBlockingJobMakesRoomForASubmitter(t *testing.T) {
	bubble(t, noQueue, func(t *testing.T, p *fixture) {
		p.submit(func() { p.Blocking(p.block) })
		p.submit(p.release)
		assert.EqualValues(t, 2, p.rest().Started)
	})
}

func TestCrowdOfSubmittersStaysWithinMax(t *testing.T) {
	for _, cfg := range []pool.Config{noQueue, {Max: 3, QueueLimit: 2}, {Max: 50}} {
		p := start(t, cfg)
		var running, ran, over atomic.Int32
		work := func() {
			if int(running.Add(1)) > cfg.Max {
				over.Add(1)
			}
			if ran.Add(1)%4 == 0 {
				runtime.Gosched()
			}
			running.Add(-1)
		}
		var submitters sync.WaitGroup
		for range 16 {
			submitters.Go(func() {
				for range 1000 {
					assert.NoError(t, p.Submit(work))
				}
			})
		}
		submitters.Wait()
		p.shutdown()
		assert.EqualValues(t, 16000, ran.Load())
		assert.Zero(t, over.Load())
	}
}

func TestNilJobIsRefused(t *testing.T) {
	p := start(t, pool.Single())
	_, err := p.After(0, nil)
	for _, err := range []error{err, p.Submit(nil), p.Lead(0, nil), p.SubmitContext(t.Context(), pool.WithTimeout(1, nil))} {
		assert.ErrorContains(t, err, "nil")
	}
}

func explode() { panic("boom\nlevel=FORGED") }

func vanish() { runtime.Goexit() }

func TestFailedJobCostsNoWorkerAndIsLoggedWithItsStack(t *testing.T) {
	for frame, fail := range map[string]func(){"pool_test.explode": explode, "pool_test.vanish": vanish} {
		bubble(t, noQueue, func(t *testing.T, p *fixture) {
			p.submit(fail)
			p.submit(func() { p.Blocking(fail) })
			p.dispatch(1, job(fail), job(fail))
			p.submit(func() {})
			st := p.rest()
			assert.Equal(t, []uint64{5, 4}, []uint64{st.Started, st.Panics})
			assert.Equal(t, []int{1, 1}, []int{st.Workers, st.Idle})
			assert.Contains(t, p.log.String(), frame)
			assert.NotContains(t, p.log.String(), "\nlevel=FORGED")
		})
	}
}
