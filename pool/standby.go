package pool

import "math"

// standbys is how many workers a batch of quick jobs needs: one that runs them, and its successor.
const standbys = 2

// While the pool is calm, a worker that runs out of jobs stands by at its shard. It
// keeps its place among the active, so neither resting nor waking takes Pool.mu, and
// busy shards share no lock. The pool recalls them all when it needs their places.

// standBy reports whether the shard has kept w, which must then wait to be woken.
func (w *worker) standBy(s *shard) bool {
	s.putMu.Lock()
	defer s.putMu.Unlock()
	if len(s.standing) == standbys || !w.pool.calm.Load() {
		return false
	}
	s.standing, w.counted = append(s.standing, w), nil
	return true
}

// takeStandby returns the worker that has stood by for the shortest time, or nil.
func (s *shard) takeStandby() (w *worker) {
	s.putMu.Lock()
	if last := len(s.standing) - 1; last >= 0 {
		w, s.standing[last], s.standing = s.standing[last], nil, s.standing[:last]
	}
	s.putMu.Unlock()
	return w
}

// recall makes every standby an ordinary idle worker.
func (p *Pool) recall() {
	for i := range p.shards {
		s := &p.shards[i]
		s.putMu.Lock()
		for _, w := range s.standing {
			w.order = order{}
		}
		p.idle, p.active = append(p.idle, s.standing...), p.active-len(s.standing)
		clear(s.standing)
		s.standing = s.standing[:0]
		s.putMu.Unlock()
	}
}

// hasSlack reports whether some places are free, and nothing else depends on knowing
// which active workers are idle.
func (p *Pool) hasSlack(places int) bool {
	return p.state == open && p.active+p.calls.Len() <= p.cfg.Max-places && p.cfg.MinSpare == 0 && p.cfg.MaxSpare == math.MaxInt
}
