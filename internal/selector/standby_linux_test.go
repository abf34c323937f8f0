package selector_test

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/internal/tests/testkit"
)

// leavingLoop runs work in its own place, as a pool's leader does.
type leavingLoop struct {
	loop
	taken chan bool

	offered, kept func() // loop only
}

func startWithTwoPs(t *testing.T) *leavingLoop {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	l := &leavingLoop{taken: make(chan bool)}
	l.loop = open(t, selector.Config{EndCycle: l.endCycle})
	go l.lead()
	return l
}

func (l *leavingLoop) endCycle() bool {
	l.kept = nil
	if l.offered != nil {
		if l.MayLeave() {
			l.kept = l.offered
		}
		l.offered = nil
		l.taken <- l.kept != nil
	}
	return l.kept != nil
}

func (l *leavingLoop) lead() {
	for l.Select() {
		work, follower := l.kept, make(chan struct{}, 1)
		go func() {
			if _, appointed := <-follower; appointed {
				l.lead()
			}
		}()
		left := l.Leave(follower)
		work()
		if !l.Return(left) {
			return
		}
		close(follower)
	}
}

// offerHere offers f to the loop, after before has run in the same cycle.
func (l *leavingLoop) offerHere(before, f func()) bool {
	l.Submit(selector.ChangeFunc(func() {
		before()
		l.offered = f
	}))
	return testkit.Receive(l.t, l.taken, "the end of the cycle")
}

func (l *leavingLoop) runHere(before, f func()) {
	testkit.Until(l.t, "the loop to take the work", func() bool { return l.offerHere(before, f) })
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

func TestSlowWorkKeepsTheLoopFromLeavingForAWhile(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	l := open(t, selector.Config{EndCycle: func() bool { return true }})
	defer func() { go l.run() }()
	require.True(t, l.MayLeave())

	left := l.Leave(make(chan struct{}, 1))
	testkit.Until(t, "the work to be slow", func() bool { return l.Now()-left > 20*time.Millisecond })
	returning := l.Now()
	l.Return(left)
	l.Select()
	assert.True(t, !l.MayLeave() || l.Now()-returning > 2*time.Second)
}
