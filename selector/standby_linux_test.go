package selector_test

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/selector"
)

func startWithTwoPs(t *testing.T) loop {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	return start(t, selector.Config{})
}

// offerHere offers f to RunHere, after before has run in the same cycle.
func (l loop) offerHere(before, f func()) bool {
	taken := make(chan bool)
	l.Submit(selector.ChangeFunc(func() {
		before()
		l.Defer(selector.ChangeFunc(func() { taken <- l.RunHere(selector.ChangeFunc(f)) }))
	}))
	return testkit.Receive(l.t, taken, "the end of the cycle")
}

func (l loop) runHere(before, f func()) {
	testkit.Until(l.t, "RunHere to take the work", func() bool { return l.offerHere(before, f) })
}

func TestQuickWorkRunsOnTheLoopsOwnGoroutine(t *testing.T) {
	l, ids := startWithTwoPs(t), make(chan goroutine.ID, 1)
	var loopID goroutine.ID
	l.runHere(func() { loopID = goroutine.Current() }, func() { ids <- goroutine.Current() })
	assert.Equal(t, testkit.Receive(t, ids, "the work"), loopID)
}

func TestWorkThatBlocksOrComputesInTheLoopsPlaceStopsNothing(t *testing.T) {
	var done atomic.Bool
	defer done.Store(true)
	for name, work := range map[string]func(){
		"blocks": testkit.NewGate(t).Wait,
		"ends":   runtime.Goexit,
		"computes": func() {
			for !done.Load() {
				continue
			}
		},
	} {
		t.Run(name+", and a change comes", func(t *testing.T) {
			l := startWithTwoPs(t)
			l.runHere(func() {}, work)
			l.do(func() {})
		})
		t.Run(name+", and a timer falls due", func(t *testing.T) {
			l, fired := startWithTwoPs(t), make(chan struct{}, 1)
			timer := &selector.Timer{Change: selector.ChangeFunc(func() {
				select {
				case fired <- struct{}{}:
				default:
				}
			})}
			l.runHere(func() { l.Schedule(timer, l.Now()+5*time.Millisecond) }, work)
			testkit.Receive(t, fired, "the timer")
		})
	}
}

func TestALoopThatWasReplacedDoesNotComeBack(t *testing.T) {
	l, gate := startWithTwoPs(t), testkit.NewGate(t)
	var first, second, third goroutine.ID
	l.runHere(func() { first = goroutine.Current() }, gate.Wait)
	l.do(func() { second = goroutine.Current() })
	gate.Open()
	for range 100 {
		l.do(func() { third = goroutine.Current() })
		require.Equal(t, second, third)
	}
	assert.NotEqual(t, first, second)
}

func TestSlowWorkGoesToOtherGoroutinesForAWhile(t *testing.T) {
	l, returned := startWithTwoPs(t), make(chan struct{})
	l.runHere(func() {}, func() { time.Sleep(50 * time.Millisecond); close(returned) })
	testkit.Receive(t, returned, "the work")
	time.Sleep(100 * time.Millisecond)
	for range 20 {
		require.False(t, l.offerHere(func() {}, func() {}))
	}
}
