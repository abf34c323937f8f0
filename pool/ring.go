package pool

// ring is a first-in, first-out queue that grows as needed. The zero value is empty.
type ring[T any] struct {
	items []T // its length is zero or a power of two
	head  int
	len   int
}

func (r *ring[T]) push(item T) {
	if r.len == len(r.items) {
		r.grow()
	}
	r.items[(r.head+r.len)&(len(r.items)-1)] = item
	r.len++
}

func (r *ring[T]) grow() {
	items := make([]T, max(16, 2*len(r.items)))
	n := copy(items, r.items[r.head:])
	copy(items[n:], r.items[:r.head])
	r.items, r.head = items, 0
}

func (r *ring[T]) first() T { return r.items[r.head] }

func (r *ring[T]) pop() T {
	var zero T
	item := r.items[r.head]
	r.items[r.head] = zero
	r.head = (r.head + 1) & (len(r.items) - 1)
	r.len--
	return item
}
