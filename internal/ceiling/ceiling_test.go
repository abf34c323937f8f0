package ceiling

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	miB   = 1 << 20
	limit = 64 * miB // so pausing begins at 48 MiB, and closing stops at 40
)

// world is a Meter and its holders, in a bubble's time.
type world struct {
	*Meter
	mu      sync.Mutex
	holders []*holder
	scans   int
}

type holder struct {
	w *world
	Holding
	block           *block
	stuck           bool // it keeps its memory after Evict
	resumes, evicts int
}

// block is memory that is freed with the last of its holders.
type block struct{ size, users int64 }

func inWorld(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := new(world)
		w.Meter = New(limit, 2, func() (all []Holding) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.scans++
			for _, h := range w.holders {
				all = append(all, h.Holding)
			}
			return all
		})
		defer w.Close()
		test(t, w)
	})
}

// add makes a holder of the given size. The Meter has not reacted when it returns.
func (w *world) add(size int64) (*holder, Verdict) {
	h := &holder{w: w}
	h.Holder = h
	w.mu.Lock()
	w.holders = append(w.holders, h)
	w.mu.Unlock()
	return h, h.hold(size)
}

func (h *holder) hold(size int64) Verdict {
	h.w.mu.Lock()
	defer h.w.mu.Unlock()
	from := h.Own
	h.Own = size
	return h.w.Share(0).Change(h, from, size, h.Served)
}

func (h *holder) Resume() { h.resumes++ }

func (h *holder) Evict() {
	if h.evicts, h.Leaving = h.evicts+1, true; !h.stuck {
		h.hold(0)
	}
	if b := h.block; b != nil {
		if b.users--; b.users == 0 {
			h.w.Share(1).Add(-b.size)
		}
	}
}

func after(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestTotalIsExactThoughSharesReportOnlyLargeSteps(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		h, _ := w.add(1000)
		w.Share(1).Add(500)
		assert.EqualValues(t, 1500, w.Total())
		assert.Zero(t, w.total.Load())
		h.hold(20 * miB)
		assert.EqualValues(t, 20*miB+500, w.Total())
		assert.True(t, w.Tight())
		h.hold(0)
		w.Share(1).Add(-500)
		assert.Zero(t, w.Total())
		assert.False(t, w.Tight())
		after(time.Hour)
		assert.Zero(t, w.scans)
	})
}

func TestOnlyTheLargerHoldersArePausedAndOnlyTheLargestClosed(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		largest, first := w.add(30 * miB)
		larger, second := w.add(20 * miB)
		smaller, third := w.add(miB)
		_, fourth := w.add(modest)
		assert.Equal(t, []Verdict{Proceed, Pause, Proceed, Proceed}, []Verdict{first, second, third, fourth})
		after(patience - 1)
		w.mu.Lock() // The Meter's goroutine comes next, and the passing of time orders nothing.
		assert.Zero(t, largest.evicts+larger.resumes)
		w.mu.Unlock()
		after(1)
		assert.Equal(t, []int{1, 0, 0}, []int{largest.evicts, larger.evicts, smaller.evicts})
		assert.Equal(t, 1, larger.resumes)
	})
}

func TestReliefResumesAtOnceAndClosesNobodyEvenIfItIsBrief(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		other, _ := w.add(30 * miB)
		paused, _ := w.add(20 * miB)
		for round := 1; round <= 10; round++ {
			require.Equal(t, Pause, paused.hold(20*miB))
			after(patience / 2)
			w.Meter.mu.Lock()
			w.evicting = true // The Meter is late, and the pressure is back before it looks.
			w.Meter.mu.Unlock()
			other.hold(10 * miB)
			other.hold(30 * miB)
			w.evicting = false
			w.relieve()
			require.Equal(t, round, paused.resumes)
		}
		assert.Zero(t, other.evicts+paused.evicts)
	})
}

func TestAtTheLimitALargerHolderThatGrowsIsClosedAndModestOnesGoOn(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.Close() // What follows needs no help from the Meter's own goroutine.
		w.add(40 * miB)
		h, verdict := w.add(30 * miB)
		assert.Equal(t, Close, verdict)
		assert.NotEqual(t, Close, h.hold(29*miB), "it is shrinking")
		for _, size := range []int64{modest, miB} {
			_, verdict = w.add(size)
			assert.NotEqual(t, Close, verdict)
		}
	})
}

func TestManyModestHoldersAreClosedAtTheLimitAndThoseBeingServedLast(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		served, _ := w.add(0)
		served.Served = true
		for range limit/modest + 8 {
			_, verdict := w.add(modest)
			require.Equal(t, Proceed, verdict)
			if verdict := served.hold(passing); w.Total() < limit-miB {
				require.Equal(t, Proceed, verdict)
			}
			synctest.Wait()
		}
		assert.InDelta(t, 40*miB, w.Total(), miB)
		assert.Zero(t, served.evicts)
	})
}

func TestHoldersThatAreBeingServedPauseAtTheLimit(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.evicting = true // The Meter is late.
		for i := range limit/passing + 4 {
			h, _ := w.add(0)
			h.Served = true
			if verdict := h.hold(passing); i < limit/passing-4 {
				require.Equal(t, Proceed, verdict)
			} else if i > limit/passing {
				require.Equal(t, Pause, verdict)
			}
		}
	})
}

func TestMemoryThatIsOnItsWayBackCostsNobodyElseTheirConnection(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		blocked, _ := w.add(30 * miB)
		blocked.stuck = true
		paused, _ := w.add(20 * miB)
		after(10 * patience)
		assert.Equal(t, []int{1, 0, 0}, []int{blocked.evicts, paused.evicts, paused.resumes})
		blocked.hold(0)
		synctest.Wait()
		assert.Equal(t, 1, paused.resumes)
	})
}

func TestSharedMemoryIsFreedInOneRoundByClosingAllItsHolders(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		share := func(size, users int64) (members []*holder) {
			b := &block{size, users}
			for range users {
				h, _ := w.add(0)
				h.block, h.Shared = b, size/users
				members = append(members, h)
			}
			w.Share(1).Add(size)
			return members
		}
		crowd, few := share(30*miB, 1000), share(35*miB, 10)
		synctest.Wait()
		assert.EqualValues(t, 30*miB, w.Total())
		assert.Equal(t, []int{0, 1, 1}, []int{crowd[0].evicts, few[9].evicts, w.scans})
	})
}

func TestClosedMeterPausesNobody(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.Close()
		_, verdict := w.add(50 * miB)
		assert.Equal(t, Proceed, verdict)
		after(time.Hour)
		assert.Zero(t, w.scans)
	})
}
