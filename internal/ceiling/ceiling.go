// Package ceiling bounds the memory that a Reactor holds on behalf of its peers.
//
// Each event loop counts its connections' memory in a [Share], which reports to the
// [Meter] only in large steps, so the loops share no busy counter. From three quarters of
// the limit on, the larger holders stop reading. If that has brought no relief after a
// second, or the limit is reached, the largest are closed. Finding those takes a while, so
// meanwhile a larger holder that still grows closes itself.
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
	// passing is what a holder that is being served may have, since its buffers are about to go
	// back. It is paused only at the limit, where many such holders would otherwise overshoot.
	passing = 512 << 10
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
	// Own is the memory that it holds alone, and Shared its part of what it holds with others.
	Own, Shared int64
	// Served says that a worker or its loop is dealing with it, and it does not wait for its peer.
	Served bool
	// Leaving says that it has closed, and frees its memory when its callbacks return.
	Leaving bool
}

// weight puts the holdings in the order of closing.
func (h Holding) weight() int64 {
	if h.Served && h.Own <= passing {
		return h.Shared
	}
	return h.Own + h.Shared
}

// Verdict is what a Holder must do about its size.
type Verdict uint8

// The verdicts.
const (
	Proceed Verdict = iota
	Pause           // stop reading, until Resume or Evict is called
	Close
)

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
	relieved bool      // the total has fallen below high since relieve last ran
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

// Tight reports whether so much is held that idle buffers should not add to it.
func (m *Meter) Tight() bool { return m.total.Load() >= m.limit/4 }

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
	shared     atomic.Int64 // what Add has counted
	_          [64]byte     // keeps Shares on cache lines of their own
}

// Add counts memory that belongs to no single holder. A negative size gives it back.
func (s *Share) Add(bytes int64) {
	s.shared.Add(bytes)
	s.count(bytes)
}

func (s *Share) count(bytes int64) {
	m := s.meter
	step := s.unreported.Add(bytes)
	if -m.step <= step && step <= m.step {
		return
	}
	s.unreported.Add(-step)
	total := m.total.Add(step)
	if relieved := total < m.high && total-step >= m.high; relieved || step > 0 && total >= m.limit {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.relieved = m.relieved || relieved
		m.relieveIn(0)
	}
}

// Change records that h has gone from holding one size to another. served is as in [Holding].
func (s *Share) Change(h Holder, from, to int64, served bool) Verdict {
	if from <= modest && to > modest {
		s.large.Add(1)
	} else if from > modest && to <= modest {
		s.large.Add(-1)
	}
	s.count(to - from)
	m, brief := s.meter, served && to <= passing
	if total := m.total.Load(); to <= modest || total < m.high || brief && total < m.limit {
		return Proceed
	}
	return m.judge(h, to, to > from && !brief)
}

// judge counts a holder among the larger if it has at least half the average of the large ones.
func (m *Meter) judge(h Holder, bytes int64, mayClose bool) Verdict {
	var large int64
	for i := range m.shares {
		large += m.shares[i].large.Load()
	}
	total := m.total.Load()
	switch larger, full := bytes >= total/max(2*large, 1), total >= m.limit; {
	case larger && full && mayClose:
		return Close
	case !larger && !full:
		return Proceed
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return Proceed
	}
	m.paused[h] = struct{}{}
	m.relieveIn(patience)
	return Pause
}

// relieveIn has relieve run after d, unless it is due sooner. It needs mu.
func (m *Meter) relieveIn(d time.Duration) {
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

// relieve closes the largest holders if the pressure has stayed on, and resumes the others
// once it has been off. Under a heavy load that keeps moving it comes and goes, and closes nobody.
func (m *Meter) relieve() {
	m.mu.Lock()
	if m.evicting || m.due.IsZero() {
		m.mu.Unlock()
		return
	}
	relieved := m.relieved
	m.due, m.relieved, m.evicting = time.Time{}, false, true
	m.mu.Unlock()

	if total := m.total.Load(); total >= m.limit || total >= m.high && !relieved {
		m.evict()
		relieved = false
	}

	m.mu.Lock()
	var resumed map[Holder]struct{}
	if relieved || m.total.Load() < m.high {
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
// Shared memory is freed only with its last holder, so that is measured as it goes.
func (m *Meter) evict() {
	holdings := m.holdings()
	var own int64
	for _, h := range holdings {
		if !h.Leaving {
			own += h.Own
		}
	}
	slices.SortFunc(holdings, func(a, b Holding) int { return cmp.Compare(b.weight(), a.weight()) })
	for _, h := range holdings {
		if !h.Leaving && own+m.shared() > m.high-m.limit/8 {
			h.Holder.Evict()
			own -= h.Own
		}
	}
}

func (m *Meter) shared() (bytes int64) {
	for i := range m.shares {
		bytes += m.shares[i].shared.Load()
	}
	return bytes
}
