package datagram

import (
	"fmt"
	"math/bits"

	"github.com/wharf/wharf/internal/socket"
)

const (
	// datagramsPerTurn is how many of one sender's datagrams a worker handles before it lets other
	// jobs run.
	datagramsPerTurn = 64
	// packetOverhead is the memory of a Packet, its Buffer, and a senderQueue with its entry in the
	// map.
	packetOverhead = 384
)

// senderQueue holds the datagrams from one address, and is the job that handles them. One run of
// that job is a turn. The queue exists only while it holds a datagram, and all that time it has
// exactly one turn waiting or running. That keeps a sender's datagrams in order.
type senderQueue struct {
	server *server
	out    *outbox

	// Under the server's lock. first stays in the queue while it is handled.
	first, last *Packet
	backlog     int // its part of Stats.Backlog
}

// memoryCost is the memory that a datagram takes, in a buffer whose size is a power of two.
func memoryCost(size int) int { return packetOverhead + 1<<bits.Len(uint(max(size, 1)-1)) }

// enqueue copies a datagram to its sender's queue. Unless overLimit is set, it drops the datagram
// if that queue would then hold more than is free in the backlog, or under MaxBuffered. It needs mu.
func (s *server) enqueue(d *socket.Datagram, overLimit bool) {
	q, cost := s.senders[d.Remote], memoryCost(len(d.Data))
	backlog := cost
	if q != nil {
		backlog += q.backlog
	}
	// An empty backlog takes any datagram, so that no setting shuts large ones out.
	fits := backlog <= s.protocol.Backlog-s.counts.Backlog && s.engine.Memory.Fits(int64(s.counts.Backlog+backlog-cost), int64(cost))
	if !fits && s.counts.Backlog > 0 && !overLimit {
		s.counts.Dropped++
		return
	}
	p, isNew := s.packetPool.Get().(*Packet), q == nil
	if isNew {
		q = s.queuePool.Get().(*senderQueue)
		q.out, q.first = s.outboxFor(d.Remote), p
		s.senders[d.Remote] = q
	} else {
		q.last.next = p
	}
	q.last, q.backlog = p, backlog
	q.out.waiting.Add(1)
	s.countBacklog(cost)

	p.buffer = s.engine.Buffers.Append(nil, d.Data)
	p.Data, p.size, p.peer = p.buffer.Bytes(), d.Size, Peer{q.out, d.Path}
	if isNew {
		s.set.Submit(q) // This cannot fail, because reading stops before the loop does.
	}
}

// countBacklog needs mu.
func (s *server) countBacklog(bytes int) {
	s.counts.Backlog += bytes
	s.engine.Memory.Share(s.set.Index()).Add(int64(bytes))
}

// pop removes the first datagram, and reports whether there is another. If not, the queue has been
// recycled and must not be used again. It needs the server's lock.
func (q *senderQueue) pop() (more bool) {
	s, p := q.server, q.first
	cost := memoryCost(len(p.buffer.B))
	q.first, q.backlog = p.next, q.backlog-cost
	s.countBacklog(-cost)
	if more = q.first != nil; !more {
		delete(s.senders, p.peer.path.Remote)
		q.last = nil
		s.queuePool.Put(q)
		s.closeIfDrained()
	}
	s.engine.Buffers.Put(p.buffer)
	p.Data, p.buffer, p.next = nil, nil, nil
	p.replied.Store(false)
	s.packetPool.Put(p)
	return more
}

func (q *senderQueue) lockAndPop() (more bool) {
	q.server.mu.Lock()
	defer q.server.mu.Unlock()
	return q.pop()
}

// drop discards every datagram in the queue, for a turn that cannot run.
func (q *senderQueue) drop() {
	s := q.server
	s.mu.Lock()
	defer s.mu.Unlock()
	for more := true; more; more = q.pop() {
		q.out.waiting.Add(-1)
		s.counts.Dropped++
	}
}

// Apply queues the sender's turn. It runs on the loop.
func (q *senderQueue) Apply() { q.server.turns.Add(q) }

// Run is one turn. It runs on a worker.
func (q *senderQueue) Run() {
	returned := false
	defer func() {
		if !returned {
			q.recoverFrom(recover())
		}
	}()
	more := q.handleSome()
	returned = true
	if more {
		q.requeue()
	}
}

func (q *senderQueue) handleSome() (more bool) {
	for range datagramsPerTurn {
		if q.server.aborted.Load() {
			q.drop()
			return false
		}
		q.out.waiting.Add(-1)
		q.server.handle(q.first)
		if !q.lockAndPop() {
			return false
		}
	}
	return true
}

// requeue asks for the next turn through the loop, so that the loop keeps polling however
// busy the workers are.
func (q *senderQueue) requeue() {
	if !q.server.set.Submit(q) {
		q.drop()
	}
}

// recoverFrom reports a handler's panic, and goes on with the next datagram. The value is nil
// after runtime.Goexit.
func (q *senderQueue) recoverFrom(value any) {
	q.server.failures.panics.Add(1)
	q.server.engine.ReportPanic("wharf: panic in a datagram handler", q.first.RemoteAddr(), value)
	if q.lockAndPop() {
		q.requeue()
	}
}

func (s *server) handle(p *Packet) {
	var err error
	if p.size == len(p.Data) {
		err = s.protocol.Handler.OnPacket(p)
	} else if handler, ok := s.protocol.Handler.(TruncatedHandler); ok {
		err = handler.OnTruncated(p, p.size)
	} else {
		s.warnAboutPeer("wharf: datagram discarded", p.peer.path.Remote,
			fmt.Errorf("its %d bytes are over Protocol.MaxSize, which is %d", p.size, len(p.Data)))
	}
	if err != nil {
		s.failures.errors.Add(1)
		s.warnAboutPeer("wharf: datagram handler failed", p.peer.path.Remote, err)
	}
}
