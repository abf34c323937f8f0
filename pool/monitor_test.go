package pool_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/pool"
)

func TestDeadlockIsReportedWithTheOldestAge(t *testing.T) {
	bubble(t, pool.Fixed(2), func(t *testing.T, p *fixture) {
		p.occupy(2)
		time.Sleep(time.Minute)
		assert.False(t, p.rest().Saturated, "busy, but nothing waits")

		p.submit(p.release) // what they wait for is behind them
		time.Sleep(4 * time.Second)
		st := p.rest()
		assert.Equal(t, 4*time.Second, st.OldestWait)
		assert.Equal(t, []bool{true, false}, []bool{st.Saturated, st.Stalled})
		assert.Empty(t, p.log.String())

		time.Sleep(96 * time.Second)
		st = p.rest()
		assert.True(t, st.Stalled)
		assert.EqualValues(t, 1, st.Stalls)
		assert.Contains(t, p.log.String(), "oldest=5s")
		assert.Equal(t, 2, strings.Count(p.log.String(), "\n"), "one line a minute")

		assert.NoError(t, p.Resize(2, 3))
		st = p.rest()
		assert.False(t, st.Saturated || st.Stalled)
		assert.Zero(t, st.OldestWait)
	})
}

func TestWaitingSubmitterCountsAsAStall(t *testing.T) {
	bubble(t, noQueue, func(t *testing.T, p *fixture) {
		p.occupy(1)
		time.AfterFunc(6*time.Second, p.release)
		p.submit(func() {})
		assert.Contains(t, p.log.String(), "oldest=5s")
	})
}

func TestFullPoolThatKeepsUpIsNotStalled(t *testing.T) {
	bubble(t, pool.Config{Max: 1, QueueLimit: 10}, func(t *testing.T, p *fixture) {
		for range 600 {
			p.submit(func() { time.Sleep(100 * time.Millisecond) })
		}
		assert.InDelta(t, 1, p.rest().OldestWait.Seconds(), 0.5)
		assert.Empty(t, p.log.String())
	})
}

func TestMonitorCanBeTurnedOff(t *testing.T) {
	bubble(t, pool.Config{Max: 1, StallTime: -1}, func(t *testing.T, p *fixture) {
		p.occupy(2)
		time.Sleep(time.Minute)
		assert.True(t, p.rest().Saturated)
		assert.Empty(t, p.log.String())
	})
}

func TestMeasurementsAreOptIn(t *testing.T) {
	for _, measure := range []bool{false, true} {
		bubble(t, pool.Config{Max: 1, Measure: measure}, func(t *testing.T, p *fixture) {
			p.dispatch(0, batch(3, func() { time.Sleep(time.Second) })...)
			p.shutdown()
			var wait, run pool.Timing
			if measure {
				wait = pool.Timing{Count: 3, Total: 3 * time.Second, Max: 2 * time.Second}
				run = pool.Timing{Count: 3, Total: 3 * time.Second, Max: time.Second}
			}
			st := p.Stats()
			assert.Equal(t, wait, st.QueueWait)
			assert.Equal(t, run, st.RunTime)
			assert.Equal(t, run.Max, st.RunTime.Mean())
		})
	}
}
