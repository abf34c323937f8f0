package selector

import (
	"container/heap"
	"time"
)

// Timer applies a Change on the loop, never before its time. It belongs to one
// SelectSet, and must not be copied while it is scheduled.
type Timer struct {
	Change Change

	when  time.Duration
	place int // in the heap, from 1; 0 while not scheduled
}

// Schedule sets t to fire once when [SelectSet.Now] reaches when, in place of any
// earlier setting. Loop only.
func (s *SelectSet) Schedule(t *Timer, when time.Duration) {
	t.when = max(when, 1)
	if t.place == 0 {
		heap.Push(&s.timers, t)
	} else {
		heap.Fix(&s.timers, t.place-1)
	}
}

// Cancel keeps t from firing. Loop only.
func (s *SelectSet) Cancel(t *Timer) {
	if t.place != 0 {
		heap.Remove(&s.timers, t.place-1)
	}
}

func (s *SelectSet) fireTimers() (fired int) {
	if len(s.timers) == 0 {
		return 0
	}
	for now := s.Now(); fired < cycleSize && len(s.timers) > 0 && s.timers[0].when <= now; fired++ {
		t := s.timers[0]
		s.Cancel(t)
		t.Change.Apply()
	}
	return fired
}

type timerHeap []*Timer

// next returns when the first timer is due, or 0 if there is none.
func (h timerHeap) next() time.Duration {
	if len(h) == 0 {
		return 0
	}
	return h[0].when
}

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].when < h[j].when }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (h *timerHeap) Push(x any) {
	t := x.(*Timer)
	*h = append(*h, t)
	t.place = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], t.place = nil, 0
	*h = (*h)[:last]
	return t
}
