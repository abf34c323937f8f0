// Package ring has a first-in, first-out queue.
package ring

// Ring is a queue that grows as needed. The zero value is empty.
type Ring[T any] struct {
	items []T // its length is zero or a power of two
	head  int
	len   int
}

// Len returns the number of items.
func (r *Ring[T]) Len() int { return r.len }

// Cap returns how many items there is room for.
func (r *Ring[T]) Cap() int { return len(r.items) }

// Push adds an item at the back.
func (r *Ring[T]) Push(item T) { *r.Add() = item }

// Add adds a zero item at the back, for the caller to fill in.
func (r *Ring[T]) Add() *T {
	if r.len == len(r.items) {
		r.grow()
	}
	r.len++
	return r.At(r.len - 1)
}

func (r *Ring[T]) grow() {
	items := make([]T, max(4, 2*len(r.items)))
	n := copy(items, r.items[r.head:])
	copy(items[n:], r.items[:r.head])
	r.items, r.head = items, 0
}

// At returns the ith item from the front.
func (r *Ring[T]) At(i int) *T { return &r.items[(r.head+i)&(len(r.items)-1)] }

// Pop removes the item at the front.
func (r *Ring[T]) Pop() T {
	item := r.items[r.head]
	r.Drop()
	return item
}

// Drop is Pop without the copy.
func (r *Ring[T]) Drop() {
	var zero T
	r.items[r.head] = zero
	r.head = (r.head + 1) & (len(r.items) - 1)
	r.len--
}
