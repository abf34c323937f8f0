package pool

import "math"

// maxParked is how many workers may park at one shard. A batch of quick jobs needs two: one that
// runs them, and its successor.
const maxParked = 2

// While the pool has places to spare, a worker that runs out of jobs parks at its shard instead of
// joining the pool's idle list. It still counts as active, so neither parking nor waking takes
// Pool.mu, and busy shards share no lock. The pool reclaims all parked workers when it needs
// their places.

// park reports whether the shard has kept w, which must then wait to be woken.
func (w *worker) park(s *shard) bool {
	s.putMu.Lock()
	defer s.putMu.Unlock()
	if len(s.parked) == maxParked || !w.pool.parkingAllowed.Load() {
		return false
	}
	s.parked, w.counter = append(s.parked, w), nil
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
		s := &p.shards[i]
		s.putMu.Lock()
		for _, w := range s.parked {
			w.assignment = assignment{}
		}
		p.idle, p.active = append(p.idle, s.parked...), p.active-len(s.parked)
		clear(s.parked)
		s.parked = s.parked[:0]
		s.putMu.Unlock()
	}
}

// canAffordParking reports whether at least this many places are free, and the pool can do without
// an exact count of its idle workers. MinSpare, MaxSpare and stopping all need that count.
func (p *Pool) canAffordParking(places int) bool {
	return p.state == open && p.active+p.requests.Len() <= p.cfg.Max-places && p.cfg.MinSpare == 0 && p.cfg.MaxSpare == math.MaxInt
}
