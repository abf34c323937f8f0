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

	// Under the server's lock. Only the turn changes session.
	first, last *Packet // those that wait
	backlog     int     // its part of Stats.Backlog, which includes the datagrams that calls of Go hold
	calls       int     // of Go, waiting or running
	hasTurn     bool
	session     *Session
}

// The rest of this file needs the server's lock.

func (s *server) addSender(addr socket.Addr) *senderQueue {
	q := s.queuePool.Get().(*senderQueue)
	q.out = s.outboxFor(addr)
	q.addr = addr
	s.senders[addr] = q
	return q
}

// memoryCost is the memory that a datagram takes, in a buffer whose size is a power of two.
func memoryCost(size int) int { return packetOverhead + 1<<bits.Len(uint(max(size, 1)-1)) }

// enqueue copies a datagram to its sender's queue. Unless overLimit is set, it reports false
// if that queue would then hold more than is free in the backlog, or under MaxBuffered.
func (s *server) enqueue(d *socket.Datagram, overLimit bool) bool {
	s.counts.Received++
	s.counts.ReceivedBytes += uint64(len(d.Data))
	data := d.Data
	if len(data) > s.protocol.MaxSize {
		s.counts.Truncated++
		data = data[:s.protocol.MaxSize]
	}
	q, cost := s.senders[d.Remote], memoryCost(len(data))
	backlog := cost
	if q != nil {
		backlog += q.backlog
	}
	// An empty backlog takes any datagram, so that no setting shuts large ones out.
	fits := backlog <= s.protocol.Backlog-s.counts.Backlog && s.engine.Memory.Fits(int64(s.counts.Backlog+backlog-cost), int64(cost))
	if s.released || !fits && s.counts.Backlog > 0 && !overLimit {
		return false
	}
	if q == nil {
		q = s.addSender(d.Remote)
	}
	p := s.packetPool.Get().(*Packet)
	p.buffer = s.engine.Buffers.Append(nil, data)
	p.Data, p.size = p.buffer.Bytes(), len(d.Data)
	p.peer = Peer{q.out, d.Path}
	p.sender = q
	p.holds = 1
	p.ticket = s.work.begin(false)

	if q.first == nil {
		q.first = p
	} else {
		q.last.next = p
	}
	q.last = p
	q.out.waiting.Add(1)
	q.countBacklog(cost)
	if !q.hasTurn && q.carriesOn() {
		s.woken = append(s.woken, q)
	}
	return true
}

func (q *senderQueue) countBacklog(bytes int) {
	q.backlog += bytes
	q.server.counts.Backlog += bytes
	q.server.countMemory(bytes)
}

// pop takes the first datagram out of the queue. The caller has its hold.
func (q *senderQueue) pop() *Packet {
	p := q.first
	q.first = p.next
	if q.first == nil {
		q.last = nil
	}
	q.out.waiting.Add(-1)
	return p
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
	s.work.count(p.ticket, -1)
	q.countBacklog(-memoryCost(len(p.buffer.B)))
	s.engine.Buffers.Put(p.buffer)
	p.Data, p.buffer, p.next = nil, nil, nil
	p.replied.Store(false)
	s.packetPool.Put(p)
}

// dropAll discards the datagrams that wait, and adds them to a count.
func (q *senderQueue) dropAll(count *uint64) {
	for q.first != nil {
		*count++
		q.release(q.pop())
	}
}

// hasDatagram reports whether one may be handled now.
func (q *senderQueue) hasDatagram() bool {
	return q.first != nil && q.calls < q.server.protocol.GoLimit
}
