package datagram

import (
	"time"

	"github.com/wharf/wharf/internal/ring"
	"github.com/wharf/wharf/internal/selector"
)

const (
	// workerMemory is about what a call of Go takes while it runs or blocks: a worker and its stack.
	workerMemory = 8 << 10
	// freeCalls may run on a socket however short memory is.
	freeCalls = 2
	// memoryPoll is how often calls that wait for memory look whether others have given some back.
	memoryPoll = 10 * time.Millisecond
)

// calls is a socket's calls of Go. It is under the server's lock.
type calls struct {
	waiting      ring.Ring[task]
	running      int
	workerCalled bool
	retry        selector.Timer
}

// Go runs f on a worker, beside the handler, so that the sender's next datagram need not wait for it.
// p and its Data stay valid until f has returned, and Shutdown waits for f. It does not count against
// the pool's Max. An error or a panic in f counts as the handler's.
//
// While a sender has GoLimit calls in flight, its datagrams wait in the backlog. While the Reactor is
// short of memory, calls wait their turn to start. Go fails once p's Session has begun to close, or
// a shutdown has run out of time.
func (p *Packet) Go(f func() error) error {
	q := p.sender
	s := q.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.aborted || q.session != nil && q.session.closing.Load() {
		return errClosed
	}
	p.holds++
	q.calls++
	s.countMemory(taskMemory)
	s.calls.waiting.Push(task{f: f, packet: p})
	s.callWorker()
	return nil
}

// callWorker needs mu.
func (s *server) callWorker() {
	if !s.calls.workerCalled && s.mayStartCall() {
		s.calls.workerCalled = true
		s.engine.Go(s.set.Index(), (*caller)(s))
	}
}

// mayStartCall reports whether a call is waiting, and there is memory for it. It needs mu.
func (s *server) mayStartCall() bool {
	if s.calls.waiting.Len() == 0 {
		return false
	}
	if s.calls.running < freeCalls || s.engine.Memory.Fits(int64(s.calls.running)*workerMemory, workerMemory) {
		return true
	}
	s.set.Schedule(&s.calls.retry, s.set.Now()+memoryPoll)
	return false
}

// caller is a server as the job that runs its calls of Go.
type caller server

// Apply is the retry. It runs on the loop.
func (c *caller) Apply() {
	c.mu.Lock()
	defer c.mu.Unlock()
	(*server)(c).callWorker()
}

// Run makes calls until none may start. Whenever it leaves some behind, another worker is on
// its way. So quick calls run back to back, and one that blocks delays no other.
func (c *caller) Run() {
	s := (*server)(c)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls.workerCalled = false
	defer s.callWorker() // A call may end in runtime.Goexit.
	for s.mayStartCall() {
		s.makeCall(s.calls.waiting.Pop())
	}
}

// makeCall needs mu.
func (s *server) makeCall(t task) {
	q := t.packet.sender
	s.calls.running++
	s.countMemory(workerMemory)
	s.callWorker()
	defer func() {
		s.calls.running--
		s.countMemory(-workerMemory - taskMemory)
		q.calls--
		q.wake()
	}()
	q.perform(t)
}
