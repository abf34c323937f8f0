// Package schedule keeps things in the order in which they fall due.
package schedule

import (
	"container/heap"
	"slices"
	"time"
)

// Entry is what an item of a Heap holds for it. It must not be copied while it is in one.
type Entry struct {
	When  time.Duration
	place int // from 1; 0 while it is in no Heap
}

// Scheduled reports whether the item is in a Heap.
func (e *Entry) Scheduled() bool { return e.place != 0 }

// An Item has an Entry.
type Item interface{ Entry() *Entry }

// Heap is a set of items. Its zero value is empty.
type Heap[T Item] struct{ items items[T] }

// Set adds item, or moves it if it is there already. No time is earlier than 1.
func (h *Heap[T]) Set(item T, when time.Duration) {
	e := item.Entry()
	e.When = max(when, 1)
	if e.Scheduled() {
		heap.Fix(&h.items, e.place-1)
	} else {
		heap.Push(&h.items, item)
	}
}

// Remove takes item out, if it is there.
func (h *Heap[T]) Remove(item T) {
	if e := item.Entry(); e.Scheduled() {
		heap.Remove(&h.items, e.place-1)
	}
}

// Next returns when the first item is due, or 0 if there is none.
func (h *Heap[T]) Next() time.Duration {
	if len(h.items) == 0 {
		return 0
	}
	return h.items[0].Entry().When
}

// TakeDue removes the first item and returns it, if it is due by now.
func (h *Heap[T]) TakeDue(now time.Duration) (item T, due bool) {
	if len(h.items) == 0 || h.Next() > now {
		return item, false
	}
	return heap.Pop(&h.items).(T), true
}

type items[T Item] []T

func (h items[T]) Len() int           { return len(h) }
func (h items[T]) Less(i, j int) bool { return h[i].Entry().When < h[j].Entry().When }

func (h items[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].Entry().place, h[j].Entry().place = i+1, j+1
}

func (h *items[T]) Push(x any) {
	item := x.(T)
	if len(*h) == cap(*h) {
		*h = slices.Grow(*h, len(*h)) // append's small steps would leave four times its size as garbage.
	}
	*h = append(*h, item)
	item.Entry().place = len(*h)
}

func (h *items[T]) Pop() any {
	last := len(*h) - 1
	item := (*h)[last]
	item.Entry().place = 0
	clear((*h)[last:])
	*h = (*h)[:last]
	return item
}
