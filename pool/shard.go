package pool

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/ring"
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
//
// Jobs enter inbox and leave ready, and the two are swapped when ready runs out,
// so that producers and workers seldom meet. Lock order: Pool.mu, takeMu, putMu.
type shard struct {
	next *shard      // the shards form a circle
	busy atomic.Bool // it has jobs; written under putMu, for those who look without it
	_    cacheLine

	putMu    sync.Mutex
	inbox    ring.Ring[entry]
	called   bool
	standing []*worker // in posts, so that shards share no cache line
	posts    [standbys]*worker
	state    state
	_        cacheLine

	takeMu  sync.Mutex
	ready   ring.Ring[entry]
	started uint64
	wait    Timing
	run     Timing
	_       cacheLine
}

// cacheLine keeps apart fields that different cores write.
type cacheLine [64]byte

// push queues all of jobs, each as a copy of like, unless the shard's state is past until.
func (s *shard) push(jobs []Job, like entry, until state) (call bool, err error) {
	s.putMu.Lock()
	if s.state > until {
		s.putMu.Unlock()
		return false, ErrClosed
	}
	for _, like.job = range jobs {
		s.inbox.Push(like)
	}
	if len(jobs) > 0 && !s.busy.Load() {
		s.busy.Store(true)
		call, s.called = !s.called, true
	}
	s.putMu.Unlock()
	return call, nil
}

// pop takes the oldest job, and releases takeMu, which the caller holds. A worker
// that is answering the shard's call must call in turn if it leaves jobs behind.
func (s *shard) pop(answering bool) (e entry, ok, call bool) {
	if s.ready.Len() > 1 {
		e = s.ready.Pop()
		s.started++
		s.takeMu.Unlock()
		return e, true, answering
	}
	s.putMu.Lock()
	if s.ready.Len() == 0 {
		s.ready, s.inbox = s.inbox, s.ready
	}
	if ok = s.ready.Len() > 0; ok {
		e = s.ready.Pop()
		s.started++
		if s.len() == 0 {
			s.busy.Store(false)
		}
	}
	if answering {
		call = s.len() > 0
		s.called = call
	}
	s.unlock()
	return e, ok, call
}

func (s *shard) lock() {
	s.takeMu.Lock()
	s.putMu.Lock()
}

func (s *shard) unlock() {
	s.putMu.Unlock()
	s.takeMu.Unlock()
}

// len needs both locks.
func (s *shard) len() int { return s.ready.Len() + s.inbox.Len() }

// oldest needs both locks, and a job.
func (s *shard) oldest() entry {
	if s.ready.Len() > 0 {
		return *s.ready.At(0)
	}
	return *s.inbox.At(0)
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
	s.lock()
	defer s.unlock()
	s.called = s.len() > 0
	return !s.called
}

func (s *shard) isCalled() bool {
	s.lock()
	defer s.unlock()
	return s.called
}

// trim gives back the storage of a past burst.
func (s *shard) trim() {
	s.lock()
	defer s.unlock()
	if s.len() == 0 && max(s.ready.Cap(), s.inbox.Cap()) > keptEntries {
		s.ready, s.inbox = ring.Ring[entry]{}, ring.Ring[entry]{}
	}
}

// stop moves the shard on to the given state, and returns how many jobs that dropped.
func (s *shard) stop(to state) (dropped int) {
	s.lock()
	defer s.unlock()
	s.state = to
	if to == closed {
		dropped = s.len()
		s.ready, s.inbox = ring.Ring[entry]{}, ring.Ring[entry]{}
		s.busy.Store(false)
	}
	return dropped
}
