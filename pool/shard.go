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
	job       Job
	queuedAt  time.Duration // when it was queued: see Pool.timestamp
	hasPermit bool          // it was submitted, and holds one of the semaphore's permits until it ends
}

// shard is one queue of jobs. While it has jobs, requested is true: either a worker is on its way
// to it, or the shard waits in Pool.requests. When push or pop returns needWorker, the caller must
// request one. Because of this rule, no job is ever left without a worker. Quick jobs run back to
// back on one worker, while a job that blocks already has a successor on its way.
//
// Producers add jobs to inbox, and workers take them from ready. The two are swapped when ready
// runs out, so that producers and workers seldom need the same lock. The lock order is Pool.mu,
// takeMu, putMu.
type shard struct {
	next    *shard      // the shards form a circle
	hasJobs atomic.Bool // written under putMu, and read without it
	_       cacheLine

	putMu     sync.Mutex
	inbox     ring.Ring[entry]
	requested bool
	parked    []*worker     // a stack: the most recently idle is last
	served    atomic.Uint64 // jobs that a leader ran itself, without queuing them
	state     state
	_         cacheLine

	takeMu    sync.Mutex
	ready     ring.Ring[entry]
	started   uint64
	queueWait Timing
	runTime   Timing
	_         cacheLine
}

// cacheLine keeps apart fields that different cores write.
type cacheLine [64]byte

// push queues jobs, each in a copy of template. It refuses them if the shard's state is later than
// latest.
func (s *shard) push(jobs []Job, template entry, latest state) (needWorker bool, err error) {
	s.putMu.Lock()
	if s.state > latest {
		s.putMu.Unlock()
		return false, ErrClosed
	}
	for _, template.job = range jobs {
		s.inbox.Push(template)
	}
	if len(jobs) > 0 && !s.hasJobs.Load() {
		s.hasJobs.Store(true)
		needWorker, s.requested = !s.requested, true
	}
	s.putMu.Unlock()
	return needWorker, nil
}

// pop takes the oldest job, and releases takeMu, which the caller holds. onRequest says that the
// caller was woken by the shard's request. Such a worker must request the next one if it leaves
// jobs behind.
func (s *shard) pop(onRequest bool) (e entry, ok, needWorker bool) {
	if s.ready.Len() > 1 {
		e = s.ready.Pop()
		s.started++
		s.takeMu.Unlock()
		return e, true, onRequest
	}
	s.putMu.Lock()
	if s.ready.Len() == 0 {
		s.ready, s.inbox = s.inbox, s.ready
	}
	if ok = s.ready.Len() > 0; ok {
		e = s.ready.Pop()
		s.started++
		if s.len() == 0 {
			s.hasJobs.Store(false)
		}
	}
	if onRequest {
		needWorker = s.len() > 0
		s.requested = needWorker
	}
	s.unlock()
	return e, ok, needWorker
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

// oldest needs both locks. The shard must not be empty.
func (s *shard) oldest() entry {
	if s.ready.Len() > 0 {
		return *s.ready.At(0)
	}
	return *s.inbox.At(0)
}

// nextWithJobs returns the first of the n shards after s that has jobs, or nil.
func (s *shard) nextWithJobs(n int) *shard {
	for range n {
		if s = s.next; s.hasJobs.Load() {
			return s
		}
	}
	return nil
}

// cancelRequestIfEmpty reports whether other workers have emptied the shard since its request.
func (s *shard) cancelRequestIfEmpty() bool {
	s.lock()
	defer s.unlock()
	s.requested = s.len() > 0
	return !s.requested
}

func (s *shard) hasRequest() bool {
	s.lock()
	defer s.unlock()
	return s.requested
}

// trim frees the storage that a burst of jobs has left behind.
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
		s.hasJobs.Store(false)
	}
	return dropped
}
