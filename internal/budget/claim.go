package budget

import (
	"container/heap"
	"slices"
	"sync/atomic"
	"time"
)

// A Holder is a connection. The Budget holds no lock when it calls one.
type Holder interface {
	// Granted says that a Claim of its may have stopped waiting.
	Granted()
	// Progress describes it, for the choice of whom to drop.
	Progress(c *Claim) Progress
	// Evict closes it, to free its memory.
	Evict()
}

// Claim is what one Holder has and wants for one purpose. Its methods need the Holder's lock.
type Claim struct {
	// Fixed.
	budget *Budget
	holder Holder

	// Under the Budget's lock. Only the Holder writes held and asked, so it may read them without.
	kind     Kind
	held     int64
	asked    bool // since its last Spend or Settle
	peak     int64
	promised int64
	wanted   int64  // 0 unless it is in line
	ticket   uint64 // its age, from the first time that it asked for this job
	place    int    // in the line

	rested time.Duration // how long it has kept a line waiting; see endRest
	unused time.Duration // how long its promise has; see endPromises

	waiting, favoured atomic.Bool

	stall stall // the watch only
}

// Init makes c an empty Claim of h's.
func (c *Claim) Init(b *Budget, h Holder) { c.budget, c.holder = b, h }

// Kind returns the kind that c counts as.
func (c *Claim) Kind() Kind { return c.kind }

// Promised returns how much is kept for c.
func (c *Claim) Promised() int64 {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	return c.promised
}

// Waiting reports whether c is in line.
func (c *Claim) Waiting() bool { return c.waiting.Load() }

// Favoured reports whether c is the one of its kind that may finish its job whatever that takes.
func (c *Claim) Favoured() bool { return c.favoured.Load() }

// Spent reports whether c is not in line, and has no promise.
func (c *Claim) Spent() bool { return !c.asked }

// Idle reports whether c only counts.
func (c *Claim) Idle() bool { return c.Spent() && !c.Favoured() }

func (c *Claim) counted() int64 { return max(c.held, c.promised) }

// Hold records how much is in use, and as which kind unless c has asked as another. A job that has
// given back half of its memory counts as finished.
func (c *Claim) Hold(kind Kind, size int64) {
	if size == c.held && (kind == c.kind || !c.Idle()) {
		return
	}
	c.change(func() {
		finished := size < c.held && size <= c.peak/2 && !c.asked
		c.held = size
		c.peak = max(c.peak, size)
		if finished {
			c.endJob()
		}
		if c.Idle() {
			c.kind = kind
		}
	})
}

// Ask reports whether c may hold size bytes in all. If not, it joins the line, and its Holder is
// told when it may. Either way the bytes are kept for it until Spend or Settle.
func (c *Claim) Ask(kind Kind, size int64) bool {
	granted := false
	c.change(func() {
		c.asked = true
		c.unused = 0
		if c.kind != Nested {
			c.rested = 0
		}
		granted = c.promised > 0 && size <= c.promised
		if !granted {
			c.moveTo(kind)
			c.wanted = max(c.wanted, size, 1)
		}
	})
	return granted || !c.Waiting()
}

// Try is Ask for memory that the Holder can do without. It joins no line, and passes nobody in one.
func (c *Claim) Try(kind Kind, size int64) (granted bool) {
	c.change(func() {
		b := c.budget
		switch {
		case size <= c.promised:
			granted = true
		case c.wanted == 0 && len(b.pools[kind].line) == 0:
			c.moveTo(kind)
			// The change has taken c out of its pool, but not out of the total.
			granted = b.Fits(b.heldBy(c.kind)+c.counted(), max(size-c.counted(), 0))
		}
		if granted {
			c.asked = true
			c.promised = max(c.promised, size)
		}
	})
	return granted
}

// Spend gives up what was promised and is not held, and any place in the line.
func (c *Claim) Spend() {
	if c.asked {
		c.change(c.forgetAsking)
	}
}

// Settle is Spend at the end of a job. The next job starts at the back of the line.
func (c *Claim) Settle() {
	if !c.Idle() {
		c.change(func() {
			c.forgetAsking()
			c.endJob()
		})
	}
}

func (c *Claim) forgetAsking() {
	c.asked = false
	c.promised, c.wanted, c.unused = 0, 0, 0
}

func (c *Claim) endJob() {
	c.ticket = 0
	c.peak = c.held
	c.dropFavour()
}

func (c *Claim) dropFavour() {
	c.rested = 0
	if c.favoured.Swap(false) {
		c.budget.pools[c.kind].favoured = nil
	}
}

func (c *Claim) moveTo(kind Kind) {
	if kind > c.kind || kind < c.kind && !c.Favoured() {
		c.dropFavour()
		c.kind = kind
	}
}

// change is how a Holder alters c. It then serves the lines, since any change can make room.
func (c *Claim) change(alter func()) {
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.alter(c, alter)
	b.serve(c)
}

// alter keeps the pools and the total true to what f does to c.
func (b *Budget) alter(c *Claim, f func()) {
	before := c.counted()
	b.pools[c.kind].remove(c)
	f()
	if c.wanted > 0 && c.ticket == 0 {
		b.tickets++
		c.ticket = b.tickets
	}
	b.pools[c.kind].add(c)
	b.total.Add(c.counted() - before)
	c.waiting.Store(c.wanted > 0)
}

// A pool is the Claims of one Kind. It is under the Budget's lock.
type pool struct {
	claims   map[*Claim]struct{} // those that hold anything
	line     line
	favoured *Claim
	held     int64
	parked   int64 // the part of held whose holders are in line
	bulk     int64 // the part of held whose holders have more than a small input each
	patience patience
}

// weight is what c counts for in its pool. What is within the allowance is nobody's to wait for.
func (c *Claim) weight() int64 {
	if c.counted() <= Allowance {
		return 0
	}
	return c.counted()
}

func (c *Claim) bulk() int64 {
	if c.counted() <= smallInput {
		return 0
	}
	return c.counted()
}

func (p *pool) add(c *Claim) {
	p.held += c.weight()
	p.bulk += c.bulk()
	if c.counted() > 0 {
		p.claims[c] = struct{}{}
	}
	if c.wanted > 0 {
		p.parked += c.weight()
		heap.Push(&p.line, c)
	}
}

func (p *pool) remove(c *Claim) {
	p.held -= c.weight()
	p.bulk -= c.bulk()
	delete(p.claims, c)
	if c.wanted > 0 {
		p.parked -= c.weight()
		heap.Remove(&p.line, c.place)
	}
}

func (b *Budget) heldBy(kind Kind) int64 {
	held := b.pools[kind].held
	if kind == Output {
		for i := range b.shares {
			held += b.shares[i].broadcasts.Load()
		}
	}
	return held
}

// serve grants what can be granted. caller, if not nil, looks for itself and need not be told.
func (b *Budget) serve(caller *Claim) {
	for kind := range kinds {
		for c := b.next(kind); c != nil; c = b.next(kind) {
			b.alter(c, func() { c.promised, c.wanted = c.wanted, 0 })
			if c != caller {
				b.granted = append(b.granted, c.holder)
			}
		}
	}
	b.outputShort.Store(b.heldBy(Output) > 0 && !b.Fits(b.heldBy(Output), 0))
	if len(b.granted) > 0 && !b.telling {
		b.telling = true
		go b.tell() // The caller may hold a connection's lock.
	}
	b.startWatch()
}

// next returns the waiting Claim of this kind that may go ahead, or nil.
func (b *Budget) next(kind Kind) *Claim {
	p := &b.pools[kind]
	if len(p.line) == 0 {
		return nil
	}
	if p.favoured != nil && p.favoured.wanted > 0 {
		return p.favoured
	}
	if p.favoured != nil && kind == Nested {
		if i := slices.IndexFunc(p.line, func(c *Claim) bool { return c.holder == p.favoured.holder }); i >= 0 {
			return p.line[i]
		}
	}
	oldest := p.line[0]
	switch {
	case kind == Needed || b.Fits(b.heldBy(kind), max(oldest.wanted-oldest.counted(), 0)):
		return oldest
	case p.favoured == nil && b.mayFavour(kind):
		p.favoured = oldest
		oldest.favoured.Store(true)
		return oldest
	}
	return nil
}

// mayFavour reports whether a kind may go over its part by one job. It may unless it is over that
// already, with memory that will come back whether or not the line moves.
func (b *Budget) mayFavour(kind Kind) bool {
	returning := b.heldBy(kind)
	switch {
	case kind == Work:
		return false // Its jobs need nothing more to finish.
	case kind == SmallInput:
		return true // Modest clients are served whatever the others do.
	case kind == Nested:
		return true // No memory comes back until one of them has been read.
	case kind <= LargeInput && b.pools[Messages].bulk > b.limit-b.limit/4:
		return false // Each frame that finished could end up there too.
	case kind != Messages:
		returning -= b.pools[kind].parked
	}
	return returning == 0 || b.Fits(returning, 0)
}

func (b *Budget) tell() {
	for {
		b.mu.Lock()
		holders := b.granted
		b.granted, b.telling = nil, len(holders) > 0
		b.mu.Unlock()
		if len(holders) == 0 {
			return
		}
		for _, h := range holders {
			h.Granted()
		}
	}
}

// A line is a heap of Claims, the oldest first.
type line []*Claim

func (l line) Len() int           { return len(l) }
func (l line) Less(i, j int) bool { return l[i].ticket < l[j].ticket }

func (l line) Swap(i, j int) {
	l[i], l[j] = l[j], l[i]
	l[i].place, l[j].place = i, j
}

func (l *line) Push(x any) {
	c := x.(*Claim)
	c.place = len(*l)
	*l = append(*l, c)
}

func (l *line) Pop() any {
	last := len(*l) - 1
	c := (*l)[last]
	(*l)[last] = nil
	*l = (*l)[:last]
	return c
}
