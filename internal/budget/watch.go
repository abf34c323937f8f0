package budget

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// The watch runs while anybody waits. It counts in ticks and not by the clock, so a time in which
// the process was stopped is blamed on nobody.
const (
	tick = 50 * time.Millisecond

	// Patience is how long a holder may make no real progress while others wait. It covers a
	// packet that is lost three times in a row.
	Patience = 3 * time.Second
	// Each round of drops halves that, down to minPatience, or a crowd of hoarders could keep the
	// line waiting for minutes. It is whole again after forgiveness with no drop.
	minPatience = 250 * time.Millisecond
	forgiveness = 10 * time.Second

	// maxRest is longer than Patience, so that a holder that has stalled is dropped first.
	maxRest = Patience + time.Second

	// Real progress is a 256th of what the holder has, and at least minProgress. At that pace a
	// peer needs 13 minutes for its frame.
	progressPart = 256
	minProgress  = 2 << 10
)

// Progress is a Holder as the watch sees it.
type Progress struct {
	// Moved grows by each byte that the peer sends or takes.
	Moved int64
	// Size is about what dropping it would free.
	Size int64
	// AwaitsPeer says that only its peer keeps it from giving that back.
	AwaitsPeer bool
}

// A stall is how long a Claim has waited for its peer since the last real progress.
type stall struct {
	begun  bool
	moved  int64
	waited time.Duration
}

func (s *stall) note(p Progress) {
	switch {
	case !s.begun || p.Moved-s.moved >= max(p.Size/progressPart, minProgress):
		*s = stall{begun: true, moved: p.Moved}
	case p.AwaitsPeer:
		s.waited += tick
	}
}

// patience is how long one pool's holders may stall.
type patience struct {
	halvings int
	lastDrop time.Time
}

func (p *patience) left() time.Duration {
	if time.Since(p.lastDrop) > forgiveness {
		p.halvings = 0
	}
	return max(Patience>>p.halvings, minPatience)
}

// shortfall returns how much memory of this kind is missed. It needs mu.
func (b *Budget) shortfall(kind Kind) (bytes int64) {
	for _, c := range b.pools[kind].line {
		bytes += c.wanted
	}
	// Some writes cannot wait, and so are in no line.
	if kind == Output && b.OutputIsShort() {
		bytes += max(min(b.total.Load()-b.limit, b.heldBy(Output)), 0)
	}
	return bytes
}

// startWatch needs mu.
func (b *Budget) startWatch() {
	if b.watching || b.closed {
		return
	}
	b.watching = b.OutputIsShort() || slices.ContainsFunc(b.pools[:], func(p pool) bool { return len(p.line) > 0 })
	if b.watching {
		b.timer = time.AfterFunc(tick, b.watch)
	}
}

func (b *Budget) watch() {
	for kind := range kinds {
		b.dropStalled(kind)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.watching = false
	for kind := range kinds {
		b.endRest(kind)
	}
	b.endPromises()
	b.serve(nil) // Memory that no Claim covers comes back unannounced.
}

// endRest takes the favour from a Claim that has asked for nothing during maxRest, since it may keep its
// memory for ever. A Nested job ends then even if it asks, since a busy peer's never would. It needs mu.
func (b *Budget) endRest(kind Kind) {
	c := b.pools[kind].favoured
	if c == nil || len(b.pools[kind].line) == 0 {
		return
	}
	if c.asked && !b.mayFavour(kind) {
		return // Nobody else could have the favour, and its job may need it to finish.
	}
	c.rested += tick
	if c.rested < maxRest {
		return
	}
	c.dropFavour()
	if kind == Nested {
		b.alter(c, c.endJob)
	}
}

// endPromises takes back the output that was promised and not used during maxRest. It may be kept for an OnWritable
// that cannot run, because the connection's callback waits in this very line. It needs mu.
func (b *Budget) endPromises() {
	p := &b.pools[Output]
	if len(p.line) == 0 {
		return
	}
	for _, c := range slices.Collect(maps.Keys(p.claims)) {
		if c.wanted > 0 || c.promised <= c.held {
			continue
		}
		c.unused += tick
		if c.unused >= maxRest {
			b.alter(c, func() { c.promised = 0 })
			c.dropFavour()
		}
	}
}

// dropStalled drops the largest holders that have stalled for too long, until that is enough.
func (b *Budget) dropStalled(kind Kind) {
	p := &b.pools[kind]
	b.mu.Lock()
	missed := b.shortfall(kind)
	var claims []*Claim
	if missed > 0 {
		claims = slices.Collect(maps.Keys(p.claims))
		missed = max(missed, b.heldBy(kind)/2) // or the line would form again at once
	}
	limit := p.patience.left()
	b.mu.Unlock()

	type offender struct {
		holder Holder
		size   int64
	}
	var stalled []offender
	for _, c := range claims {
		progress := c.holder.Progress(c)
		c.stall.note(progress)
		if progress.AwaitsPeer && c.stall.waited >= limit {
			stalled = append(stalled, offender{c.holder, progress.Size})
		}
	}
	if len(stalled) == 0 {
		return
	}
	slices.SortFunc(stalled, func(a, b offender) int { return cmp.Compare(b.size, a.size) })
	for _, o := range stalled {
		if missed > 0 {
			o.holder.Evict()
			missed -= o.size
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	p.patience.halvings++
	p.patience.lastDrop = time.Now()
}
