// Package ceiling bounds the memory that a Reactor holds on behalf of its peers.
//
// Each event loop counts its connections' memory in a [Share], which reports to the
// [Meter] only in large steps, so the loops share no busy counter. From three quarters of
// the limit on, the larger holders stop reading. If that has brought no relief after a
// second, or the limit is reached, the largest are closed.
package ceiling

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// modest is a holding that is never paused.
	modest = 64 << 10
	// patience is how long holders stay paused before the largest are closed.
	patience = time.Second
	// maxStep is the most that a Share keeps from its Meter.
	maxStep = 256 << 10
)

// A Holder is a connection. The Meter holds no lock when it calls one.
type Holder interface {
	// Resume says that the pressure has passed.
	Resume()
	// Evict closes the holder, to free its memory.
	Evict()
}

// Holding is how much one Holder has.
type Holding struct {
	Holder Holder
	Bytes  int64
	// Leaving says that it has closed, and frees its memory when its callbacks return.
	Leaving bool
}

// Meter is the count of a whole Reactor.
type Meter struct {
	// Fixed.
	limit, high int64
	step        int64
	shares      []Share
	holdings    func() []Holding

	total atomic.Int64

	mu       sync.Mutex
	paused   map[Holder]struct{}
	timer    *time.Timer
	due      time.Time // when relieve runs; zero if it is not due
	evicting bool      // relieve is running
	closed   bool
}

// New returns a Meter with n Shares. It calls holdings, on a goroutine of its own, when it
// must choose whom to close.
func New(limit int64, n int, holdings func() []Holding) *Meter {
	m := &Meter{
		limit: limit, high: limit - limit/4, step: min(maxStep, limit/int64(64*n)),
		shares: make([]Share, n), holdings: holdings, paused: map[Holder]struct{}{},
	}
	for i := range m.shares {
		m.shares[i].meter = m
	}
	return m
}

// Limit returns the limit.
func (m *Meter) Limit() int64 { return m.limit }

// Share returns the count of the ith event loop.
func (m *Meter) Share(i int) *Share { return &m.shares[i] }

// Total returns how many bytes are held.
func (m *Meter) Total() int64 {
	total := m.total.Load()
	for i := range m.shares {
		total += m.shares[i].unreported.Load()
	}
	return max(total, 0)
}

// Close stops the Meter from pausing and closing. It still counts.
func (m *Meter) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed = true; m.timer != nil {
		m.timer.Stop()
	}
}

// Share is one event loop's part of a Meter. Any goroutine may use it.
type Share struct {
	meter      *Meter
	unreported atomic.Int64
	large      atomic.Int64 // holders over the modest size
	_          [64]byte     // keeps Shares on cache lines of their own
}

// Add counts memory that belongs to no single holder. A negative size gives it back.
func (s *Share) Add(bytes int64) {
	m := s.meter
	step := s.unreported.Add(bytes)
	if -m.step <= step && step <= m.step {
		return
	}
	s.unreported.Add(-step)
	if total := m.total.Add(step); step > 0 && total >= m.limit || total < m.high && total-step >= m.high {
		m.relieveIn(0)
	}
}

// Change records that h has gone from holding one size to another, and reports whether
// it must stop reading. If so, a call of its Resume or its Evict follows.
func (s *Share) Change(h Holder, from, to int64) (pause bool) {
	if from <= modest && to > modest {
		s.large.Add(1)
	} else if from > modest && to <= modest {
		s.large.Add(-1)
	}
	s.Add(to - from)
	return to > modest && s.meter.total.Load() >= s.meter.high && s.meter.pause(h, to)
}

// pause stops those that hold at least half the average of the large holders.
func (m *Meter) pause(h Holder, bytes int64) bool {
	var large int64
	for i := range m.shares {
		large += m.shares[i].large.Load()
	}
	if bytes < m.total.Load()/max(2*large, 1) && m.total.Load() < m.limit {
		return false
	}
	m.mu.Lock()
	m.paused[h] = struct{}{}
	m.mu.Unlock()
	m.relieveIn(patience)
	return true
}

// relieveIn has relieve run after d, unless it is due sooner.
func (m *Meter) relieveIn(d time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	due := time.Now().Add(d)
	if m.closed || !m.due.IsZero() && !due.Before(m.due) {
		return
	}
	if m.due = due; !m.evicting {
		m.arm()
	}
}

func (m *Meter) arm() {
	if m.timer == nil {
		m.timer = time.AfterFunc(time.Until(m.due), m.relieve)
	} else {
		m.timer.Reset(time.Until(m.due))
	}
}

// relieve closes the largest holders if the pressure is still on, and resumes the others
// once it is off.
func (m *Meter) relieve() {
	m.mu.Lock()
	if m.evicting || m.due.IsZero() {
		m.mu.Unlock()
		return
	}
	m.due, m.evicting = time.Time{}, true
	m.mu.Unlock()

	if m.total.Load() >= m.high {
		m.evict()
	}

	m.mu.Lock()
	var resumed map[Holder]struct{}
	if m.total.Load() < m.high {
		resumed, m.paused = m.paused, map[Holder]struct{}{}
	} else if len(m.paused) > 0 && m.due.IsZero() {
		m.due = time.Now().Add(patience)
	}
	if m.evicting = false; !m.due.IsZero() && !m.closed {
		m.arm()
	}
	m.mu.Unlock()
	for h := range resumed {
		h.Resume()
	}
}

// evict frees enough to leave an eighth of the limit for growth below the point of pausing.
func (m *Meter) evict() {
	holdings := m.holdings()
	excess := m.total.Load() - (m.high - m.limit/8)
	for _, h := range holdings {
		if h.Leaving {
			excess -= h.Bytes
		}
	}
	slices.SortFunc(holdings, func(a, b Holding) int { return cmp.Compare(b.Bytes, a.Bytes) })
	for _, h := range holdings {
		if excess > 0 && !h.Leaving {
			h.Holder.Evict()
			excess -= h.Bytes
		}
	}
}
