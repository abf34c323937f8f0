// Package budget bounds the memory that a Reactor holds on behalf of its peers.
//
// While less than a quarter of the limit is held, the budget is calm. Nobody asks then, and each
// event loop only counts in a [Share], so the loops write to no common counter. Beyond that,
// whoever needs more than a small allowance asks through a [Claim], under four rules:
//
//   - A [Kind] of holder may have twice as much as is left free. So one kind gets two thirds of
//     the limit, and each leaves room for the next.
//   - What does not fit waits in its kind's line, oldest first. The oldest may finish its job
//     whatever that takes, so holders that wait for each other's memory are never stuck. If it
//     rests, that right passes on.
//   - While there is a line, a holder whose peer has stopped making progress is dropped.
//   - What the holders of memory are waiting for is [Nested] or [Needed], and does not wait behind them.
package budget

import (
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/fault"
)

const (
	// Allowance is what a connection may hold for one purpose without asking.
	Allowance = 16 << 10
	// smallInput is the largest SmallInput.
	smallInput = 128 << 10
	// maxStep is the most that a Share keeps from its Budget.
	maxStep = 256 << 10
)

// Kind is a use of memory. Each has its own line, so that none waits behind another.
type Kind uint8

// The kinds. A Claim that is allowed to finish moves only to a later one.
const (
	SmallInput  Kind = iota // frames and bodies, by their size
	MediumInput             //
	LargeInput              // also those that have outgrown SmallInput and whose size is unknown
	Handshakes
	Backends // the input of dialed connections, which the holders of other input may be waiting for
	Messages // input behind messages that calls of Go still use
	Work     // the goroutines of those calls
	Output
	Nested  // input, and its calls of Go, that unfinished work waits for. Both are one job, which its protocol bounds.
	Needed  // the same on a dialed connection. It never waits, or two servers could each wait for the other's line.
	Stopped // input that a shutdown holds back until the others have finished, so none of them may wait for it
	kinds
)

// InputKind returns the kind for input of some size. whole says that it will grow no further.
func InputKind(size int64, whole bool) Kind {
	switch {
	case size <= smallInput:
		return SmallInput
	case size <= 4<<20 && whole:
		return MediumInput
	}
	return LargeInput
}

// Budget is the memory of a whole Reactor. Any goroutine may use it.
type Budget struct {
	// Fixed.
	limit, step int64
	shares      []Share

	total       atomic.Int64
	lasting     atomic.Int64 // the part of it that no job will give back, from holders that keep much
	outputShort atomic.Bool  // written under mu

	mu       fault.SharedMutex // taken after a holder's lock, and never held while one is called
	pools    [kinds]pool
	tickets  uint64
	granted  []Holder // those that have yet to be told
	telling  bool     // a goroutine is telling them
	watching bool     // the watch is due or running
	timer    *time.Timer
	closed   bool
}

// New returns a Budget with n Shares.
func New(limit int64, n int) *Budget {
	b := &Budget{limit: limit, step: min(maxStep, limit/int64(64*n)), shares: make([]Share, n)}
	for i := range b.shares {
		b.shares[i].budget = b
	}
	for i := range b.pools {
		b.pools[i].claims = map[*Claim]struct{}{}
	}
	return b
}

// Limit returns the limit.
func (b *Budget) Limit() int64 { return b.limit }

// Share returns the count of the ith event loop.
func (b *Budget) Share(i int) *Share { return &b.shares[i] }

// Total returns how many bytes are held or promised.
func (b *Budget) Total() int64 {
	total := b.total.Load()
	for i := range b.shares {
		total += b.shares[i].unreported.Load()
	}
	return max(total, 0)
}

// Calm reports whether n more bytes may be taken without asking.
func (b *Budget) Calm(n int64) bool { return b.total.Load()+n <= b.limit/4 }

// Tight reports whether so much is held that idle buffers should not add to it.
func (b *Budget) Tight() bool { return !b.Calm(0) }

// Roomy reports whether there is room for buffers that only save system calls.
func (b *Budget) Roomy() bool { return b.total.Load() <= b.limit/2 }

// OutputIsShort reports whether output has more than its part, so that none should wait in
// memory that could wait with its writer.
func (b *Budget) OutputIsShort() bool { return b.outputShort.Load() }

// Keep notes that a holder's lasting memory has changed from one size to another.
func (b *Budget) Keep(from, to int64) {
	if change := max(to-Allowance, 0) - max(from-Allowance, 0); change != 0 {
		b.lasting.Add(change)
	}
}

// KeptTooMuch reports whether lasting memory fills half the limit. Waiting cannot free that.
func (b *Budget) KeptTooMuch() bool { return b.lasting.Load() > b.limit/2 }

// Fits applies the first rule to a kind of holder that has held bytes, and wants n more.
func (b *Budget) Fits(held, n int64) bool { return (held+n)/2 <= b.limit-b.total.Load()-n }

// Close stops the dropping of holders. The rest still works.
func (b *Budget) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	if b.timer != nil {
		b.timer.Stop()
	}
}

// Share is one event loop's count of the memory that no Claim covers.
type Share struct {
	budget     *Budget
	unreported atomic.Int64
	broadcasts atomic.Int64
	_          [64]byte // keeps Shares on cache lines of their own
}

// Add counts memory. A negative size gives it back.
func (s *Share) Add(bytes int64) {
	b := s.budget
	step := s.unreported.Add(bytes)
	if step < -b.step || step > b.step {
		s.unreported.Add(-step)
		b.total.Add(step)
	}
}

// AddBroadcast is Add for output that several connections hold together. It counts as [Output].
func (s *Share) AddBroadcast(bytes int64) {
	s.broadcasts.Add(bytes)
	s.Add(bytes)
}
