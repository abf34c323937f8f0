package pool

import (
	"sync"
	"sync/atomic"
	"time"
)

// keptEntries is the largest queue storage that outlives the burst that needed it.
const keptEntries = 1024

// entry is a job in a queue.
type entry struct {
	job      Job
	at       time.Duration // when it was queued: see Pool.stamp
	admitted bool          // it holds a place at the gate until it ends
}

// shard is one queue. While it has jobs, called is true: either a worker is on
// its way to it, or it stands in Pool.calls. Whoever is told to call, by push or
// pop, must do so. That one rule is why no job is ever stranded.
type shard struct {
	next *shard      // the shards form a circle
	busy atomic.Bool // jobs is not empty, for those who look without the lock

	mu      sync.Mutex // guards the rest; taken after Pool.mu
	jobs    ring[entry]
	called  bool
	state   state
	started uint64
	wait    Timing
	run     Timing

	_ [64]byte // keeps neighbours off each other's cache lines
}

// push queues all of jobs, each as a copy of like, unless the shard's state is past until.
func (s *shard) push(jobs []Job, like entry, until state) (call bool, err error) {
	s.mu.Lock()
	if s.state > until {
		s.mu.Unlock()
		return false, ErrClosed
	}
	if s.jobs.len == 0 && len(jobs) > 0 {
		s.busy.Store(true)
		call, s.called = !s.called, true
	}
	for _, like.job = range jobs {
		s.jobs.push(like)
	}
	s.mu.Unlock()
	return call, nil
}

// pop takes the oldest job. A worker that is answering the shard's call must
// call in turn if it leaves jobs behind.
func (s *shard) pop(answering bool) (e entry, ok, call bool) {
	s.mu.Lock()
	if ok = s.jobs.len > 0; ok {
		e = s.jobs.pop()
		s.started++
		if s.jobs.len == 0 {
			s.busy.Store(false)
		}
	}
	if answering {
		call = s.jobs.len > 0
		s.called = call
	}
	s.mu.Unlock()
	return e, ok, call
}

// nextBusy returns the first of the n shards after s that has jobs, or nil.
func (s *shard) nextBusy(n int) *shard {
	for range n {
		if s = s.next; s.busy.Load() {
			return s
		}
	}
	return nil
}

// withdraw cancels the shard's call if other workers have emptied it meanwhile.
func (s *shard) withdraw() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.called = s.jobs.len > 0
	return !s.called
}

func (s *shard) isCalled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.called
}

// trim gives back the storage of a past burst.
func (s *shard) trim() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.jobs.len == 0 && len(s.jobs.items) > keptEntries {
		s.jobs = ring[entry]{}
	}
}

// stop moves the shard on to the given state, and returns how many jobs that dropped.
func (s *shard) stop(to state) (dropped int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state = to
	if to == closed {
		dropped, s.jobs = s.jobs.len, ring[entry]{}
		s.busy.Store(false)
	}
	return dropped
}
