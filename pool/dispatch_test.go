package pool_test

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/pool"
)

func TestEveryBlockedJobHasASuccessor(t *testing.T) {
	bubble(t, pool.Config{}, func(t *testing.T, p *fixture) {
		p.dispatch(0, batch(3000, p.block)...)
		st := p.rest()
		assert.Equal(t, 3000, st.Running)
		assert.Equal(t, 3000, st.Workers)
		assert.Zero(t, st.Queued)
	})
}

func TestBatchOfOneWakesOneWorker(t *testing.T) {
	bubble(t, pool.Config{Min: pool.None}, func(t *testing.T, p *fixture) {
		p.dispatch(0, job(func() {}))
		assert.Equal(t, 1, p.rest().Workers)
	})
}

func TestQuickJobsShareAWarmWorker(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	bubble(t, pool.Config{Min: pool.None}, func(t *testing.T, p *fixture) {
		p.dispatch(0, batch(256, func() {})...)
		st := p.rest()
		assert.EqualValues(t, 256, st.Started)
		assert.LessOrEqual(t, st.Workers, 8, "one worker and its spare, and one more for each preemption")
	})
}

func TestDispatchCopiesTheBatchAndBypassesTheLimit(t *testing.T) {
	bubble(t, pool.Config{Max: 1, QueueLimit: pool.None, Overload: pool.Reject}, func(t *testing.T, p *fixture) {
		p.occupy(1)
		ran := 0
		jobs := batch(100, func() { ran++ })
		p.dispatch(-7, jobs...)
		p.dispatch(0)
		clear(jobs)
		p.release()
		p.shutdown()
		assert.Equal(t, 100, ran)
		assert.ErrorIs(t, p.Dispatch(0, batch(1, p.block)), pool.ErrClosed)
	})
}

func TestNoShardStarvesBehindAFlood(t *testing.T) {
	bubble(t, pool.Config{Max: 1, Shards: 16}, func(t *testing.T, p *fixture) {
		p.occupy(1)
		flooded, floodedBefore := 0, -1
		p.dispatch(0, batch(1000, func() { flooded++ })...)
		p.dispatch(11, job(func() { floodedBefore = flooded }))
		p.release()
		p.shutdown()
		assert.Contains(t, []int{0, 1}, floodedBefore)
	})
}

func TestHotPathsDoNotAllocate(t *testing.T) {
	p := start(t, pool.Fixed(2))
	done := make(chan struct{}, 64)
	signal := func() { done <- struct{}{} }
	jobs := batch(cap(done), signal)
	assert.Zero(t, testing.AllocsPerRun(200, func() {
		_ = p.Submit(signal)
		<-done
	}), "Submit")
	assert.Zero(t, testing.AllocsPerRun(200, func() {
		_ = p.Dispatch(0, jobs)
		for range jobs {
			<-done
		}
	}), "Dispatch")
}

func TestBlockingGivesUpThePlaceAndTakesItBack(t *testing.T) {
	bubble(t, pool.Fixed(1), func(t *testing.T, p *fixture) {
		peer, finish := make(chan struct{}), make(chan struct{})
		p.submit(func() {
			p.Blocking(func() { p.Blocking(func() { <-peer }) })
			<-finish
		})
		p.occupy(1)
		p.submit(func() {})
		st := p.rest()
		assert.Equal(t, []int{1, 1, 1}, []int{st.Waiting, st.Running, st.Queued})

		close(peer)
		assert.Equal(t, 2, p.rest().Running, "it carries on without waiting for a place")
		p.release()
		assert.Equal(t, 1, p.rest().Queued, "nothing starts until the pool is under Max")
		close(finish)
		st = p.rest()
		assert.Equal(t, []int{0, 1}, []int{st.Queued, st.Workers})
	})
}

func TestBlockingFindsTheCallersOwnPool(t *testing.T) {
	bubble(t, pool.Fixed(1), func(t *testing.T, own *fixture) {
		other := start(t, pool.Fixed(1))
		go own.Blocking(own.block)
		assert.Zero(t, own.rest().Waiting, "not a worker")
		own.submit(func() { pool.Blocking(own.block, other.Pool, own.Pool) })
		assert.Equal(t, 1, own.rest().Waiting)
		assert.Zero(t, other.rest().Waiting)
	})
}

// source leads with a step that hands out the batches sent to it, in one reused slice.
func (f *fixture) source() chan<- []pool.Job {
	batches := make(chan []pool.Job)
	var reused []pool.Job // unguarded, so that the race detector sees overlapping steps
	require.NoError(f.t, f.Lead(0, func() ([]pool.Job, bool) {
		clear(reused)
		jobs, more := <-batches
		reused = append(reused[:0], jobs...)
		return reused, more
	}))
	return batches
}

func TestLeaderRunsTheFirstJobItself(t *testing.T) {
	bubble(t, pool.Fixed(4), func(t *testing.T, p *fixture) {
		var polled, served goroutine.ID
		require.NoError(t, p.Lead(0, func() ([]pool.Job, bool) {
			if polled != 0 {
				p.block()
				return nil, false
			}
			polled = goroutine.Current()
			return []pool.Job{job(func() { served = goroutine.Current(); p.block() }), job(p.block)}, true
		}))
		st := p.rest()
		assert.Equal(t, polled, served)
		assert.Equal(t, []int{1, 2}, []int{st.Leaders, st.Running})
	})
}

// standby hands the test the follower of each absence, and takes its word on whether that has led.
type standby struct {
	followers  chan chan<- struct{}
	stillLeads chan bool
}

func (s standby) Leave(follower chan<- struct{}) time.Duration {
	s.followers <- follower
	return 0
}

func (s standby) Return(time.Duration) bool { return <-s.stillLeads }

func TestACoveredJobGetsANextLeaderOnlyIfItsStandbyCallsOne(t *testing.T) {
	bubble(t, pool.Fixed(1), func(t *testing.T, p *fixture) {
		batches, watch := p.source(), standby{make(chan chan<- struct{}), make(chan bool)}
		defer close(batches)
		ran := make(chan goroutine.ID, 4)
		covered := []pool.Job{&goroutine.Covered{Job: job(func() { ran <- goroutine.Current() }), Standby: watch}}

		batches <- covered
		<-watch.followers
		watch.stillLeads <- true
		batches <- covered
		follower := <-watch.followers
		assert.Equal(t, <-ran, <-ran)

		follower <- struct{}{}
		batches <- covered
		st := p.rest()
		assert.Equal(t, []int{1, 1, 1}, []int{st.Leaders, st.Running, st.Queued}, "Max leaves no place for the third")
		watch.stillLeads <- false
		<-ran
	})
}

func TestLeaderKeepsLeadingWhileThePoolIsFull(t *testing.T) {
	bubble(t, pool.Fixed(1), func(t *testing.T, p *fixture) {
		batches := p.source()
		for range 3 {
			batches <- batch(2, p.block)
		}
		st := p.rest()
		assert.Equal(t, []int{1, 1, 5}, []int{st.Leaders, st.Running, st.Queued})
		close(batches)
		p.release()
		p.shutdown()
		assert.EqualValues(t, 6, p.Stats().Started)
	})
}

func TestShutdownWaitsForStepsAndRunsTheirJobs(t *testing.T) {
	bubble(t, pool.Config{}, func(t *testing.T, p *fixture) {
		batches := p.source()
		var ran atomic.Int32
		go func() {
			time.Sleep(time.Second)
			batches <- batch(3, func() { ran.Add(1) })
			close(batches)
		}()
		p.shutdown()
		assert.EqualValues(t, 3, ran.Load())
		assert.ErrorIs(t, p.Lead(0, func() ([]pool.Job, bool) { return nil, false }), pool.ErrClosed)
	})
}

func TestJobsOfAStepAreDroppedAfterClose(t *testing.T) {
	bubble(t, pool.Config{}, func(t *testing.T, p *fixture) {
		batches := p.source()
		p.Close()
		batches <- batch(3, func() { t.Error("ran after Close") })
		close(batches)
		assert.EqualValues(t, 3, p.rest().Dropped)
	})
}

func TestLastStepMayReturnJobs(t *testing.T) {
	bubble(t, pool.Config{}, func(t *testing.T, p *fixture) {
		require.NoError(t, p.Lead(0, func() ([]pool.Job, bool) { return batch(3, func() {}), false }))
		st := p.rest()
		assert.EqualValues(t, 3, st.Started)
		assert.Zero(t, st.Leaders)
	})
}

func TestPanickingStepEndsItsLead(t *testing.T) {
	bubble(t, pool.Fixed(1), func(t *testing.T, p *fixture) {
		require.NoError(t, p.Lead(0, func() ([]pool.Job, bool) { panic("bad step") }))
		st := p.rest()
		assert.Equal(t, []int{0, 1, 1}, []int{st.Leaders, st.Workers, int(st.Panics)})
		assert.Contains(t, p.log.String(), "bad step")
	})
}

func TestBusyLeadersLoseNoJob(t *testing.T) {
	for _, limit := range []int{1, 3, 100} {
		p := start(t, pool.Config{Max: limit})
		var ran atomic.Int32
		var feeders sync.WaitGroup
		for range 4 {
			batches := p.source()
			feeders.Go(func() {
				defer close(batches)
				for i := range 1000 {
					batches <- batch(i%4, func() { ran.Add(1) })
				}
			})
		}
		feeders.Wait()
		p.shutdown()
		assert.EqualValues(t, 4*1500, ran.Load())
	}
}

func TestBusyLeadersLetOtherGoroutinesRun(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	p := start(t, pool.Config{})
	var steps atomic.Int32
	jobs := batch(1, func() {})
	require.NoError(t, p.Lead(0, func() ([]pool.Job, bool) { return jobs, steps.Add(1) < 1000 }))
	turns := 0
	for ; steps.Load() < 1000; turns++ {
		runtime.Gosched()
	}
	assert.Greater(t, turns, 100)
}
