package datagram

import (
	"fmt"
	"math/bits"

	"github.com/wharf/wharf/internal/socket"
)

const (
	// turnBudget is how many datagrams a sender's turn handles before it goes to the back of the queue.
	turnBudget = 64
	// bookkeeping covers a Packet, its Buffer, and a sender with its entry in the map.
	bookkeeping = 384
)

// sender is the queue of datagrams from one address, and the job that handles them. It exists
// only while it holds a datagram, and all that time has exactly one turn queued or running.
type sender struct {
	server *server
	out    *outbox

	// Under the server's lock. first stays in the queue while it is handled.
	first, last *Packet
	charged     int // its part of Stats.Backlog
}

// cost is the memory that a datagram takes, in a buffer whose size is a power of two.
func cost(size int) int { return bookkeeping + 1<<bits.Len(uint(max(size, 1)-1)) }

// enqueue copies a datagram to the backlog. If that is full it drops the datagram, unless
// overLimit allows it. It needs mu.
func (s *server) enqueue(d *socket.Datagram, overLimit bool) {
	from, charge := s.senders[d.Remote], cost(len(d.Data))
	charged := charge
	if from != nil {
		charged += from.charged
	}
	// An empty backlog takes any datagram, so that no setting shuts large ones out.
	if charged > s.protocol.Backlog-s.counts.Backlog && s.counts.Backlog > 0 && !overLimit {
		s.counts.Dropped++
		return
	}
	p, isNew := s.sparePackets.Get().(*Packet), from == nil
	if isNew {
		from = s.spareSenders.Get().(*sender)
		from.out, from.first = s.outboxFor(d.Remote), p
		s.senders[d.Remote] = from
	} else {
		from.last.next = p
	}
	from.last, from.charged = p, charged
	from.out.unhandled.Add(1)
	s.counts.Backlog += charge

	p.buffer = s.engine.Buffers.Append(nil, d.Data)
	p.Data, p.size, p.peer = p.buffer.Bytes(), d.Size, Peer{from.out, d.Path}
	if isNew {
		s.set.Submit(from) // It cannot fail: the reading ends before the loop does.
	}
}

// pop removes the first datagram, and reports whether there is another. If not, the
// sender is gone. It needs the server's lock.
func (from *sender) pop() (more bool) {
	s, p := from.server, from.first
	charge := cost(len(p.buffer.B))
	from.first, from.charged = p.next, from.charged-charge
	s.counts.Backlog -= charge
	if more = from.first != nil; !more {
		delete(s.senders, p.peer.path.Remote)
		from.last = nil
		s.spareSenders.Put(from)
		s.finishIfIdle()
	}
	s.engine.Buffers.Put(p.buffer)
	p.Data, p.buffer, p.next = nil, nil, nil
	p.replied.Store(false)
	s.sparePackets.Put(p)
	return more
}

// advance is pop after a handler has returned.
func (from *sender) advance() (more bool) {
	from.server.mu.Lock()
	defer from.server.mu.Unlock()
	return from.pop()
}

// drop discards all that the sender holds, in place of a turn.
func (from *sender) drop() {
	s := from.server
	s.mu.Lock()
	defer s.mu.Unlock()
	for more := true; more; more = from.pop() {
		from.out.unhandled.Add(-1)
		s.counts.Dropped++
	}
}

// Apply queues the sender's turn. It runs on the loop.
func (from *sender) Apply() { from.server.turns.Add(from) }

// Run is one turn.
func (from *sender) Run() {
	returned := false
	defer func() {
		if !returned {
			from.crashed(recover())
		}
	}()
	more := from.handleSome()
	returned = true
	if more {
		from.requeue()
	}
}

func (from *sender) handleSome() (more bool) {
	for range turnBudget {
		if from.server.aborted.Load() {
			from.drop()
			return false
		}
		from.out.unhandled.Add(-1)
		from.server.handle(from.first)
		if !from.advance() {
			return false
		}
	}
	return true
}

// requeue asks for the next turn through the loop, so that the loop keeps polling however
// busy the workers are.
func (from *sender) requeue() {
	if !from.server.set.Submit(from) {
		from.drop()
	}
}

// crashed takes a recovered value, which is nil after Goexit.
func (from *sender) crashed(value any) {
	from.server.failed.panics.Add(1)
	from.server.engine.ReportPanic("wharf: panic in a datagram handler", from.first.RemoteAddr(), value)
	if from.advance() {
		from.requeue()
	}
}

func (s *server) handle(p *Packet) {
	var err error
	if p.size == len(p.Data) {
		err = s.protocol.Handler.OnPacket(p)
	} else if handler, ok := s.protocol.Handler.(TruncatedHandler); ok {
		err = handler.OnTruncated(p, p.size)
	} else {
		s.warnOfPeer("wharf: datagram discarded", p.peer.path.Remote,
			fmt.Errorf("its %d bytes are over Protocol.MaxSize, which is %d", p.size, len(p.Data)))
	}
	if err != nil {
		s.failed.errors.Add(1)
		s.warnOfPeer("wharf: datagram handler failed", p.peer.path.Remote, err)
	}
}
