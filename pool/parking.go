package pool

import (
	"math"
	"slices"
)

// ownWorkers is how many parked workers a shard keeps when another has none.
const ownWorkers = 8

// While the pool has places to spare, a worker that runs out of jobs parks at its shard instead of
// joining the pool's idle list. It still counts as active, so neither parking nor waking takes
// Pool.mu, and busy shards share no lock. The pool reclaims parked workers when it needs their
// places, when another shard has run out, and to see which of them it can do without.

// rest makes an active worker idle. It must then wait to be woken.
func (w *worker) rest(s *shard) {
	if !w.park(s) {
		w.pool.mu.Lock()
		w.pool.active--
		w.pool.idle = append(w.pool.idle, w)
		w.pool.rebalanceAndUnlock()
	}
}

// park reports whether the shard has kept w.
func (w *worker) park(s *shard) bool {
	s.putMu.Lock()
	defer s.putMu.Unlock()
	if !w.pool.parkingAllowed.Load() {
		return false
	}
	w.assignment = assignment{shard: s}
	s.parked = append(s.parked, w)
	return true
}

// takeParked returns the worker that parked most recently, or nil.
func (s *shard) takeParked() (w *worker) {
	s.putMu.Lock()
	if last := len(s.parked) - 1; last >= 0 {
		w, s.parked[last], s.parked = s.parked[last], nil, s.parked[:last]
	}
	s.putMu.Unlock()
	return w
}

// reclaimParked moves every parked worker to the pool's idle list. It needs mu.
func (p *Pool) reclaimParked() {
	for i := range p.shards {
		p.reclaim(&p.shards[i], func(parked int) int { return parked })
	}
}

// borrowParked moves some parked workers to the pool's idle list, if a shard has many. It takes
// half, so that it is seldom needed again. It needs mu.
func (p *Pool) borrowParked() {
	for i := 0; i < len(p.shards) && len(p.idle) == 0; i++ {
		p.reclaim(&p.shards[i], func(parked int) int { return max(parked-ownWorkers, 0) / 2 })
	}
}

// reclaim takes the workers that have been parked at s longest.
func (p *Pool) reclaim(s *shard, howMany func(parked int) int) {
	s.putMu.Lock()
	defer s.putMu.Unlock()
	n := howMany(len(s.parked))
	p.idle = append(p.idle, s.parked[:n]...)
	p.active -= n
	s.parked = slices.Delete(s.parked, 0, n)
}

// canAffordParking reports whether at least this many places are free, and the pool can do without
// an exact count of its idle workers. MinSpare, MaxSpare and stopping all need that count.
func (p *Pool) canAffordParking(places int) bool {
	return p.state == open && p.active+p.requests.Len() <= p.cfg.Max-places && p.cfg.MinSpare == 0 && p.cfg.MaxSpare == math.MaxInt
}
