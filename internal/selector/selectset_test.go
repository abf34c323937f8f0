package selector_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func inEveryMode(t *testing.T, test func(*testing.T, loop)) {
	var cycles atomic.Int64
	for name, cfg := range map[string]selector.Config{
		"plain":       {},
		"handed over": {EndCycle: func() bool { return cycles.Add(1)%2 == 0 }},
		"busy":        {BusyPoll: 50 * time.Microsecond},
	} {
		t.Run(name, func(t *testing.T) { test(t, start(t, cfg)) })
	}
}

func TestChangesAreAppliedOnceAndInOrder(t *testing.T) {
	inEveryMode(t, func(t *testing.T, l loop) {
		const each = 5000
		var next [4]int
		var submitters sync.WaitGroup
		for who := range next {
			submitters.Go(func() {
				for i := range each {
					l.Submit(selector.ChangeFunc(func() {
						if next[who] == i {
							next[who]++
						} else {
							next[who] = -1
						}
					}))
				}
			})
		}
		submitters.Wait()
		l.do(func() { assert.Equal(t, [4]int{each, each, each, each}, next) })
	})
}

func TestNoWakeUpIsLostAsTheLoopFallsAsleep(t *testing.T) {
	inEveryMode(t, func(_ *testing.T, l loop) {
		for range 3000 {
			l.do(func() {})
		}
	})
}

func TestChangesThatArriveTogetherShareAWakeUp(t *testing.T) {
	l := start(t, selector.Config{})
	release := l.hold()
	before, applied := l.Stats().Cycles, 0
	for range 200 {
		l.Submit(selector.ChangeFunc(func() { applied++ }))
	}
	cycles := make(chan uint64, 1)
	l.Submit(selector.ChangeFunc(func() { cycles <- l.Stats().Cycles }))
	release()
	assert.Equal(t, before+1, testkit.Receive(t, cycles, "the changes"))
	assert.Equal(t, 200, applied)
}

func TestCloseAppliesExactlyTheChangesThatWereAccepted(t *testing.T) {
	for range 30 {
		inEveryMode(t, func(t *testing.T, l loop) {
			var applied atomic.Int64
			count := selector.ChangeFunc(func() { applied.Add(1) })
			accepted := testkit.Async(func() (n int64) {
				for n < 100_000 && l.Submit(count) {
					n++
				}
				return n
			})
			l.settle()
			l.Close()
			closedAt := applied.Load()
			assert.Equal(t, <-accepted, closedAt)
			assert.False(t, l.Submit(count))
		})
	}
}

func TestBusyPollKeepsPolling(t *testing.T) {
	l := start(t, selector.Config{BusyPoll: time.Hour})
	l.settle()
	testkit.Until(t, "many cycles", func() bool { return l.Stats().Cycles > 1000 })
}

func TestTimersFireOnceInOrderAndNeverEarly(t *testing.T) {
	inEveryMode(t, func(t *testing.T, l loop) {
		random := rand.New(rand.NewPCG(1, 2))
		var want, fired []time.Duration
		done := make(chan struct{})
		l.do(func() {
			now := l.Now()
			timers, due := make([]selector.Timer, 1000), map[int]time.Duration{}
			for i := range timers {
				timers[i].Change = selector.ChangeFunc(func() {
					assert.GreaterOrEqual(t, l.Now(), due[i])
					fired = append(fired, due[i])
				})
			}
			for range 3 * len(timers) {
				i := random.IntN(len(timers))
				if random.IntN(4) == 0 {
					delete(due, i)
					l.Cancel(&timers[i])
				} else {
					due[i] = now + time.Duration(random.Int64N(int64(20*time.Millisecond)))
					l.Schedule(&timers[i], due[i])
				}
			}
			want = slices.Sorted(maps.Values(due))
			l.Schedule(&selector.Timer{Change: selector.ChangeFunc(func() { close(done) })}, now+20*time.Millisecond)
		})
		testkit.Receive(t, done, "the last timer")
		assert.Equal(t, want, fired)
	})
}

func TestAnEarlierTimerShortensTheSleep(t *testing.T) {
	inEveryMode(t, func(t *testing.T, l loop) {
		ticks, done := 0, make(chan struct{})
		timer := new(selector.Timer)
		timer.Change = selector.ChangeFunc(func() {
			ticks++
			if ticks < 3 {
				l.Schedule(timer, l.Now()+time.Millisecond)
			} else {
				close(done)
			}
		})
		l.do(func() { l.Schedule(timer, l.Now()+time.Hour) })
		l.settle()
		l.do(func() { l.Schedule(timer, l.Now()+time.Millisecond) })
		testkit.Receive(t, done, "the timer")
	})
}

func TestATimerSetFromAnotherGoroutineShortensTheSleep(t *testing.T) {
	inEveryMode(t, func(t *testing.T, l loop) {
		fired := make(chan struct{})
		timer := &selector.Timer{Change: selector.ChangeFunc(func() { fired <- struct{}{} })}
		for range 100 {
			l.Schedule(timer, l.Now()+time.Hour)
			l.settle()
			l.Schedule(timer, l.Now())
			testkit.Receive(t, fired, "the timer")
		}
	})
}
