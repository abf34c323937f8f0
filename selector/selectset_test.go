package selector_test

import (
	"errors"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/selector"
)

// drive gives each cycle to a new goroutine.
func drive(s *selector.SelectSet) error {
	go func() {
		if s.Select() {
			_ = drive(s)
		}
	}()
	return nil
}

func inEveryMode(t *testing.T, test func(*testing.T, loop)) {
	for name, cfg := range map[string]selector.Config{"plain": {}, "driven": {Drive: drive}, "busy": {BusyPoll: 50 * time.Microsecond}} {
		t.Run(name, func(t *testing.T) { test(t, start(t, cfg)) })
	}
}

func TestThereIsASetPerGOMAXPROCS(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	m, err := selector.New(selector.Config{})
	require.NoError(t, err)
	defer m.Close()
	require.Len(t, m.Sets(), 3)
	for i, s := range m.Sets() {
		assert.Equal(t, i, s.Index())
	}
}

func TestAFailedStartNamesItsCauseAndLeavesNothing(t *testing.T) {
	testkit.NoLeaks(t)
	for want, cfg := range map[string]selector.Config{
		"Config.Sets":     {Sets: -1},
		"Config.BusyPoll": {BusyPoll: -1},
		"no third": {Sets: 3, Drive: func(s *selector.SelectSet) error {
			if s.Index() == 2 {
				return errors.New("no third")
			}
			return drive(s)
		}},
	} {
		_, err := selector.New(cfg)
		assert.ErrorContains(t, err, want)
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

func TestDeferredChangesEndTheCycle(t *testing.T) {
	l := start(t, selector.Config{})
	var order []string
	note := func(s string) selector.ChangeFunc { return func() { order = append(order, s) } }
	release := l.hold()
	l.Submit(selector.ChangeFunc(func() {
		l.Defer(selector.ChangeFunc(func() { l.Defer(note("deferred twice")) }))
		l.Defer(note("deferred"))
	}))
	l.Submit(note("submitted"))
	release()
	l.settle()
	assert.Equal(t, []string{"submitted", "deferred", "deferred twice"}, order)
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
			l.manager.Close()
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
