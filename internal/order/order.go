// Package order keeps a connection's output in the order in which its places were reserved,
// however late each is filled. It needs its owner's lock.
package order

import (
	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/ring"
)

// Number names a place. Numbers only grow, even as a Line passes from one connection to
// another, so an old one never matches a new place.
type Number uint64

// Line is the output from the first unfilled place on. Each place has a note of type T.
type Line[T any] struct {
	places ring.Ring[place[T]]
	first  Number
	behind buffer.Queue // what was written between and after the places

	bytes       int64 // in behind, and in places
	earlyMemory int64
}

type place[T any] struct {
	note     T
	filled   bool
	early    *buffer.Buffer // its bytes, if they came before those of an earlier place
	trailing int64          // how much of behind comes between it and the next place
}

// Init gives the Line the pool that its buffers come from.
func (l *Line[T]) Init(buffers *buffer.Pool) { l.behind.Pool = buffers }

// Len returns the number of places, filled or not.
func (l *Line[T]) Len() int { return l.places.Len() }

// First returns the number of the place that holds up the others.
func (l *Line[T]) First() Number { return l.first }

// Next returns the number that the next place will get.
func (l *Line[T]) Next() Number { return l.first + Number(l.places.Len()) }

// Bytes returns how much output waits in the Line.
func (l *Line[T]) Bytes() int64 { return l.bytes }

// Footprint returns the memory that the Line holds alone, and that it shares with others.
func (l *Line[T]) Footprint() (owned, shared int64) {
	owned, shared = l.behind.Footprint()
	return owned + l.earlyMemory, shared
}

// Reserve adds a place at the end.
func (l *Line[T]) Reserve(note T) Number {
	l.places.Push(place[T]{note: note})
	return l.Next() - 1
}

// Empty returns the note of place n, or nil if that has been filled or dropped.
func (l *Line[T]) Empty(n Number) *T {
	if i := n - l.first; i < Number(l.places.Len()) && !l.places.At(int(i)).filled {
		return &l.places.At(int(i)).note
	}
	return nil
}

// Behind returns the queue for what is written after the last place. Wrote must follow each write to it.
func (l *Line[T]) Behind() *buffer.Queue { return &l.behind }

// Wrote notes that size bytes have been added to Behind.
func (l *Line[T]) Wrote(size int64) {
	l.places.At(l.places.Len() - 1).trailing += size
	l.bytes += size
}

// Fill gives the empty place n its bytes, which may be nil, and takes their buffer. Then it moves
// all that may leave to the end of out. So the first place's bytes may as well be put there directly.
func (l *Line[T]) Fill(n Number, b *buffer.Buffer, out *buffer.Queue) {
	p := l.places.At(int(n - l.first))
	p.filled = true
	p.early = b
	l.bytes += int64(b.Len())
	l.earlyMemory += int64(b.Cap())
	for ; l.places.Len() > 0 && l.places.At(0).filled; l.first++ {
		p := l.places.Pop()
		l.bytes -= int64(p.early.Len()) + p.trailing
		if p.early != nil {
			out.Append(p.early.Bytes())
			l.earlyMemory -= int64(p.early.Cap())
			out.Pool.Put(p.early)
		}
		l.behind.MoveTo(out, p.trailing)
	}
}

// Drop forgets every place, and what is behind them.
func (l *Line[T]) Drop() {
	for ; l.places.Len() > 0; l.first++ {
		l.behind.Pool.Put(l.places.Pop().early)
	}
	l.behind.Clear()
	l.bytes = 0
	l.earlyMemory = 0
}
