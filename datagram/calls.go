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
	waiting      ring.Ring[call]
	running      int
	workerCalled bool
	retry        selector.Timer
}

type call struct {
	f      func() error
	packet *Packet
}

// Go runs f on a worker, beside the handler, so that the sender's next datagram need not wait for it.
// p and its Data stay valid until f has returned, and Shutdown waits for f. It takes no place under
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
	if s.aborted.Load() || q.session != nil && q.session.closing.Load() {
		return errClosed
	}
	p.holds++
	q.calls++
	s.countMemory(taskMemory)
	s.calls.waiting.Push(call{f, p})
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
	var running *Packet
	defer func() {
		if running != nil {
			err := s.panicked(running.sender.addr, recover())
			s.mu.Lock()
			defer s.mu.Unlock()
			s.endCall(running, err)
			s.callWorker()
		}
	}()
	s.mu.Lock()
	s.calls.workerCalled = false
	for s.mayStartCall() {
		next := s.calls.waiting.Pop()
		s.calls.running++
		s.countMemory(workerMemory)
		s.callWorker()
		s.mu.Unlock()
		running = next.packet
		err := s.noteError(running.sender.addr, next.f())
		running = nil
		s.mu.Lock()
		s.endCall(next.packet, err)
	}
	s.mu.Unlock()
}

// endCall needs mu.
func (s *server) endCall(p *Packet, err error) {
	q := p.sender
	s.calls.running--
	s.countMemory(-workerMemory - taskMemory)
	if err != nil && q.session != nil {
		q.session.close(err)
	}
	q.calls--
	q.release(p)
	q.wake()
}
