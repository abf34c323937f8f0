package pool_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/pool"
)

type scheduleFunc = func(*pool.Pool, time.Duration, func(context.Context)) (*pool.Timer, error)

func (f *fixture) schedule(how scheduleFunc, d time.Duration, job func()) *pool.Timer {
	f.t.Helper()
	timer, err := how(f.Pool, d, func(context.Context) { job() })
	require.NoError(f.t, err)
	return timer
}

func TestScheduledJobsStartOnTime(t *testing.T) {
	for name, c := range map[string]struct {
		how     scheduleFunc
		runTime time.Duration
		starts  []int
	}{
		"once":        {(*pool.Pool).After, 3 * time.Second, []int{10}},
		"fixed rate":  {(*pool.Pool).AtFixedRate, 3 * time.Second, []int{10, 20, 30, 40}},
		"overrun":     {(*pool.Pool).AtFixedRate, 25 * time.Second, []int{10, 40}},
		"fixed delay": {(*pool.Pool).WithFixedDelay, 3 * time.Second, []int{10, 23, 36}},
	} {
		bubble(t, pool.Config{}, func(t *testing.T, p *fixture) {
			began := time.Now()
			var starts []int
			timer := p.schedule(c.how, 10*time.Second, func() {
				starts = append(starts, int(time.Since(began).Seconds()))
				time.Sleep(c.runTime)
			})
			time.Sleep(45 * time.Second)
			assert.Equal(t, len(c.starts) > 1, timer.Stop(), name)
			time.Sleep(time.Minute)
			p.shutdown()
			assert.Equal(t, c.starts, starts, name)
		})
	}
}

func TestStopCancelsADelayedJobEvenInTheQueue(t *testing.T) {
	bubble(t, noQueue, func(t *testing.T, p *fixture) {
		p.occupy(1)
		never := func() { t.Error("a stopped job ran") }
		due, later := p.schedule((*pool.Pool).After, 0, never), p.schedule((*pool.Pool).After, time.Second, never)
		st := p.rest()
		assert.Equal(t, []int{1, 1}, []int{st.Queued, st.Scheduled})
		assert.Equal(t, []bool{true, true, false}, []bool{due.Stop(), later.Stop(), later.Stop()})
		p.release()
		time.Sleep(2 * time.Second)
	})
}

func TestPeriodicJobSurvivesItsPanic(t *testing.T) {
	bubble(t, pool.Single(), func(t *testing.T, p *fixture) {
		p.schedule((*pool.Pool).AtFixedRate, time.Second, explode)
		time.Sleep(3 * time.Second)
		assert.EqualValues(t, 3, p.rest().Panics)
	})
}

func TestStoppingDropsJobsThatAreNotDue(t *testing.T) {
	bubble(t, pool.Single(), func(t *testing.T, p *fixture) {
		p.schedule((*pool.Pool).WithFixedDelay, time.Second, p.block)
		timer := p.schedule((*pool.Pool).After, time.Hour, p.block)
		time.Sleep(time.Second)
		synctest.Wait()
		assert.Equal(t, 1, p.Close())
		assert.False(t, timer.Stop())
		p.release()
		assert.Zero(t, p.rest().Scheduled)
		_, err := p.After(0, func(context.Context) {})
		assert.ErrorIs(t, err, pool.ErrClosed)
	})
}

func TestPeriodMustBePositive(t *testing.T) {
	_, err := start(t, pool.Single()).AtFixedRate(0, func(context.Context) {})
	assert.ErrorContains(t, err, "period")
}
