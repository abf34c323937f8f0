package datagram

import (
	"math/bits"

	"github.com/wharf/wharf/internal/socket"
)

// packetOverhead is the memory of a Packet, its Buffer, and a senderQueue with its entry in the map.
const packetOverhead = 384

// senderQueue holds the datagrams from one address, and is the job that handles them. One run of
// that job is a turn. A sender has at most one turn waiting or running, which keeps its callbacks
// in order. The queue exists only while it has a datagram or a Session.
type senderQueue struct {
	// Fixed while it exists.
	server *server
	out    *outbox
	addr   socket.Addr

	handling bool // turn only: first has been given to the handler

	// Under the server's lock. Only the turn changes session, or a first that is not nil.
	first, last *Packet // first stays in the queue while it is handled
	length      int
	backlog     int // its part of Stats.Backlog, which includes the datagrams that calls of Go hold
	calls       int // of Go, waiting or running
	hasTurn     bool
	session     *Session
}

// addSender needs mu.
func (s *server) addSender(addr socket.Addr) *senderQueue {
	q := s.queuePool.Get().(*senderQueue)
	q.out = s.outboxFor(addr)
	q.addr = addr
	s.senders[addr] = q
	return q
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
	if q == nil {
		q = s.addSender(d.Remote)
	}
	p := s.packetPool.Get().(*Packet)
	p.buffer = s.engine.Buffers.Append(nil, d.Data)
	p.Data, p.size = p.buffer.Bytes(), d.Size
	p.peer = Peer{q.out, d.Path}
	p.sender = q
	p.holds = 1
	// A dialed socket is read all through a shutdown, which a steady stream must not prolong.
	p.awaited = s.dialed == nil || !s.draining
	if p.awaited {
		s.work[begun]++
	}

	if q.first == nil {
		q.first = p
	} else {
		q.last.next = p
	}
	q.last = p
	q.length++
	q.out.waiting.Add(1)
	q.countBacklog(cost)
	q.wake()
}

// The rest of this file needs the server's lock.

func (q *senderQueue) countBacklog(bytes int) {
	q.backlog += bytes
	q.server.counts.Backlog += bytes
	q.server.countMemory(bytes)
}

// pop takes the first datagram out of the queue.
func (q *senderQueue) pop() {
	p := q.first
	q.first = p.next
	if q.first == nil {
		q.last = nil
	}
	q.length--
	if q.session != nil {
		q.session.popped++
	}
	q.release(p)
}

// release ends one hold on p, and recycles p after the last.
func (q *senderQueue) release(p *Packet) {
	p.holds--
	if p.holds > 0 {
		return
	}
	s := q.server
	if q.session != nil {
		q.session.lastHeard = s.set.Now()
	}
	if p.awaited {
		s.work[begun]--
	}
	q.countBacklog(-memoryCost(len(p.buffer.B)))
	s.engine.Buffers.Put(p.buffer)
	p.Data, p.buffer, p.next = nil, nil, nil
	p.replied.Store(false)
	s.packetPool.Put(p)
}

// dropFirst discards a datagram that has not been handled, and adds it to a count.
func (q *senderQueue) dropFirst(count *uint64) {
	*count++
	q.out.waiting.Add(-1)
	q.pop()
}

func (q *senderQueue) dropAll() {
	for q.first != nil {
		q.dropFirst(&q.server.counts.Dropped)
	}
}

// hasDatagram reports whether one may be handled now.
func (q *senderQueue) hasDatagram() bool {
	return q.first != nil && q.calls < q.server.protocol.GoLimit
}

// carriesOn decides whether the sender has a turn from now on. If nothing at all is left, it
// recycles the queue, which must not be used again.
func (q *senderQueue) carriesOn() bool {
	s := q.server
	if s.aborted.Load() {
		q.dropAll()
	}
	if q.session != nil {
		q.hasTurn = q.session.nextStep() != stepNone
		return q.hasTurn
	}
	q.hasTurn = q.hasDatagram()
	if q.backlog > 0 {
		return q.hasTurn
	}
	delete(s.senders, q.addr)
	s.queuePool.Put(q)
	s.closeIfDrained()
	return false
}

// wake follows each change that is made outside the turn.
func (q *senderQueue) wake() {
	if !q.hasTurn && q.carriesOn() {
		q.queueTurn()
	}
}
