package budget

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	kiB   = 1 << 10
	miB   = 1 << 20
	limit = 12 * miB
)

// A holder has one Claim, under its own lock, as a connection has.
type holder struct {
	mu       sync.Mutex
	claim    Claim
	progress Progress
	granted  chan struct{}
	evicted  atomic.Bool
}

func newHolder(b *Budget) *holder {
	h := &holder{granted: make(chan struct{}, 1)}
	h.claim.Init(b, h)
	return h
}

func (h *holder) Granted() {
	select {
	case h.granted <- struct{}{}:
	default:
	}
}

func (h *holder) Progress(*Claim) Progress {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.progress
}

func (h *holder) Evict() {
	h.evicted.Store(true)
	h.finish()
}

func (h *holder) locked(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

// take asks for size bytes in all, and holds them if it may.
func (h *holder) take(kind Kind, size int64) (granted bool) {
	h.locked(func() {
		if granted = h.claim.Ask(kind, size); granted {
			h.claim.Hold(kind, size)
			h.progress.Size = size
		}
	})
	return granted
}

func (h *holder) finish() {
	h.locked(func() {
		h.claim.Settle()
		h.claim.Hold(h.claim.Kind(), 0)
	})
}

func (h *holder) wasTold() bool {
	synctest.Wait()
	return len(h.granted) > 0
}

func withBudget(t *testing.T, test func(*testing.T, *Budget)) {
	synctest.Test(t, func(t *testing.T) {
		b := New(limit, 2)
		defer b.Close()
		test(t, b)
	})
}

// fill returns a holder that has a kind's whole part, and one that has gone over it as the favoured.
func fill(t *testing.T, b *Budget, kind Kind) (within, over *holder) {
	within, over = newHolder(b), newHolder(b)
	require.True(t, within.take(kind, 8*miB))
	require.False(t, within.claim.Favoured())
	require.True(t, over.take(kind, miB))
	require.True(t, over.claim.Favoured())
	return within, over
}

func TestSharesAreCountedExactlyAndEndTheCalm(t *testing.T) {
	b := New(limit, 2)
	b.Share(0).Add(100)
	b.Share(1).AddBroadcast(limit / 4)
	assert.EqualValues(t, limit/4+100, b.Total())
	assert.False(t, b.Calm(1))
	b.Share(1).AddBroadcast(-limit / 4)
	assert.True(t, b.Calm(miB))
	assert.EqualValues(t, 100, b.Total())
}

func TestOneKindGetsTwoThirdsAndLeavesRoomForTheNext(t *testing.T) {
	withBudget(t, func(t *testing.T, b *Budget) {
		assert.False(t, newHolder(b).claim.Try(Work, 8*miB+2))
		assert.True(t, newHolder(b).take(Work, 8*miB))
		assert.False(t, newHolder(b).take(Work, 64*kiB))
		assert.True(t, newHolder(b).claim.Try(Output, 2*miB))
	})
}

func TestLineIsServedOldestFirstAndIsNotPassed(t *testing.T) {
	withBudget(t, func(t *testing.T, b *Budget) {
		first, large, small := newHolder(b), newHolder(b), newHolder(b)
		require.True(t, first.take(Work, 4*miB))
		require.False(t, large.take(Work, 8*miB))
		require.False(t, small.take(Work, miB))
		require.False(t, newHolder(b).claim.Try(Work, miB))
		first.finish()
		assert.True(t, large.wasTold())
		assert.False(t, small.wasTold())
		assert.EqualValues(t, 8*miB, b.Total(), "a promise counts")
		large.finish()
		assert.True(t, small.wasTold())
	})
}

func TestOnlyTheFavouredGrowsPastTheLimitUntilItsJobEnds(t *testing.T) {
	withBudget(t, func(t *testing.T, b *Budget) {
		within, over := fill(t, b, LargeInput)
		require.False(t, within.take(LargeInput, 16*miB))
		require.True(t, over.take(LargeInput, 3*limit))
		over.finish()
		assert.True(t, within.wasTold())
		assert.True(t, within.take(LargeInput, 16*miB))
	})
}

func TestSlowJobLosesTheFavourOnlyIfAnotherCanHaveIt(t *testing.T) {
	for size, passes := range map[int64]bool{miB: true, limit: false} {
		withBudget(t, func(t *testing.T, b *Budget) {
			within, slow := fill(t, b, LargeInput)
			within.finish()
			require.True(t, slow.take(LargeInput, size))
			waiter := newHolder(b)
			require.False(t, waiter.take(LargeInput, limit))
			time.Sleep(maxRest + tick)
			assert.Equal(t, passes, waiter.wasTold())
			assert.Equal(t, passes, !slow.claim.Favoured())
		})
	}
}

func TestUnusedPromiseOfOutputGoesToWhoeverWaits(t *testing.T) {
	withBudget(t, func(t *testing.T, b *Budget) {
		idle, waiter := newHolder(b), newHolder(b)
		idle.locked(func() { require.True(t, idle.claim.Ask(Output, 2*limit)) })
		require.False(t, waiter.take(Output, miB))
		time.Sleep(maxRest - tick)
		assert.False(t, waiter.wasTold())
		time.Sleep(2 * tick)
		assert.True(t, waiter.wasTold())
	})
}

func TestLargeFrameWaitsForLargeMessagesOfBlockedCallsButNotForSmallOnes(t *testing.T) {
	for size, served := range map[int64]bool{32 * kiB: true, miB: false} {
		withBudget(t, func(t *testing.T, b *Budget) {
			for range limit / size {
				newHolder(b).claim.Hold(Messages, size)
			}
			assert.Equal(t, served, newHolder(b).take(MediumInput, miB))
		})
	}
}

func TestStalledHolderIsDroppedOnlyAfterOthersHaveWaitedForPatience(t *testing.T) {
	withBudget(t, func(t *testing.T, b *Budget) {
		stalled, busy := fill(t, b, LargeInput)
		stalled.locked(func() { stalled.progress.AwaitsPeer = true })
		time.Sleep(time.Minute)
		waiter := newHolder(b)
		require.False(t, waiter.take(LargeInput, 4*miB))
		time.Sleep(Patience)
		require.False(t, stalled.evicted.Load())
		time.Sleep(2 * tick)
		assert.True(t, waiter.wasTold())
		assert.True(t, stalled.evicted.Load())
		assert.False(t, busy.evicted.Load())
	})
}

func TestHolderIsDroppedForTricklingButNotForRealProgress(t *testing.T) {
	for perSecond, dropped := range map[int64]bool{kiB: true, 16 * kiB: false} {
		withBudget(t, func(t *testing.T, b *Budget) {
			h, _ := fill(t, b, LargeInput)
			require.False(t, newHolder(b).take(LargeInput, 4*miB))
			for range 60 {
				h.locked(func() {
					h.progress.AwaitsPeer = true
					h.progress.Moved += perSecond
				})
				time.Sleep(time.Second)
			}
			assert.Equal(t, dropped, h.evicted.Load())
		})
	}
}

func TestEveryWaiterIsServedAndAllCountsReturnToZero(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			withBudget(t, func(t *testing.T, b *Budget) {
				var running sync.WaitGroup
				for i := range uint64(12) {
					running.Go(func() {
						h, random := newHolder(b), rand.New(rand.NewPCG(seed, i))
						for range 10 {
							assert.True(t, h.runJob(b, random), "a waiter was not served")
						}
					})
				}
				running.Wait()
				time.Sleep(2 * tick)
				synctest.Wait()
				b.mu.Lock()
				defer b.mu.Unlock()
				assert.Zero(t, b.total.Load()+b.shares[0].unreported.Load())
				assert.False(t, b.watching || b.telling || b.OutputIsShort())
				for _, p := range b.pools {
					assert.Zero(t, p.held|p.parked|p.bulk)
					assert.Zero(t, len(p.claims)+len(p.line))
					assert.Nil(t, p.favoured)
				}
			})
		})
	}
}

// runJob grows in steps, and keeps what it has while it waits for more. Now and then it gives up a wait.
func (h *holder) runJob(b *Budget, random *rand.Rand) (served bool) {
	defer h.finish()
	kind, size, steps := Kind(random.IntN(int(kinds))), int64(1)<<(10+random.IntN(13)), 1+random.IntN(4)
	if kind == Work || kind == Messages {
		steps = 1 // Their holders free what they have without needing more.
	}
	for range steps {
		if kind <= LargeInput {
			kind = InputKind(size, steps == 1)
		}
		for !h.take(kind, size) {
			if random.IntN(10) == 0 {
				return true
			}
			select {
			case <-h.granted:
			case <-time.After(time.Minute):
				return false
			}
		}
		if random.IntN(2) == 0 {
			h.locked(h.claim.Spend)
		}
		unclaimed := random.Int64N(miB)
		b.Share(0).Add(unclaimed)
		time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		b.Share(0).Add(-unclaimed)
		size *= 2
	}
	return true
}
