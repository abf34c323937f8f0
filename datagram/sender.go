package datagram

import (
	"fmt"
	"log/slog"
	"math/bits"

	"github.com/wharf/wharf/internal/socket"
)

const (
	// turnBudget is how many datagrams a sender's turn handles before it goes to the back.
	turnBudget = 64
	// bookkeeping covers a Packet, its Buffer, and a sender with its entry in the map.
	bookkeeping = 384
)

// sender is the backlog of one address, and its own job. It exists only while it
// holds a datagram, and all that time has exactly one turn queued or running.
type sender struct {
	host *host
	out  *outbox

	// Under the backlog's lock. first stays in place while it is handled.
	first, last *Packet
	held        int
}

// cost is the memory that a datagram takes, in a buffer whose size is a power of two.
func cost(size int) int { return bookkeeping + 1<<bits.Len(uint(max(size, 1)-1)) }

// enqueue copies a datagram to the backlog, or drops it. It returns the sender if
// that is new, and so needs a turn. It needs mu.
func (h *host) enqueue(data []byte, size int, path socket.Path, force bool) (fresh *sender) {
	s, charge := h.senders[path.Remote], cost(len(data))
	wanted := charge
	if s != nil {
		wanted += s.held
	}
	// An empty backlog takes any datagram, so that no setting shuts large ones out.
	if wanted > h.protocol.Backlog-h.counts.Backlog && h.counts.Backlog > 0 && !force {
		h.counts.Dropped++
		return nil
	}
	p := h.sparePackets.Get().(*Packet)
	if s == nil {
		s = h.spareSenders.Get().(*sender)
		s.out, s.first = h.outboxFor(path.Remote), p
		h.senders[path.Remote], fresh = s, s
	} else {
		s.last.next = p
	}
	s.last, s.held = p, wanted
	h.counts.Backlog += charge

	p.buffer = h.engine.Buffers.Get(len(data))
	p.buffer.B = append(p.buffer.B, data...)
	p.Data, p.size, p.peer = p.buffer.Bytes(), size, Peer{s.out, path}
	return fresh
}

// pop removes the first datagram, and reports whether there is another. If not, the
// sender is gone. It needs the backlog's lock.
func (s *sender) pop() (more bool) {
	h, p := s.host, s.first
	charge := cost(len(p.buffer.B))
	s.first, s.held = p.next, s.held-charge
	h.counts.Backlog -= charge
	if more = s.first != nil; more {
		s.first.followed = s.first.next != nil
	} else {
		delete(h.senders, p.peer.path.Remote)
		s.last = nil
		h.spareSenders.Put(s)
		h.finishIfIdle()
	}
	h.engine.Buffers.Put(p.buffer)
	p.Data, p.buffer, p.next, p.followed = nil, nil, nil, false
	h.sparePackets.Put(p)
	return more
}

// advance is pop after a handler has returned.
func (s *sender) advance() (more bool) {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	return s.pop()
}

// drop discards all that the sender holds, in place of a turn.
func (s *sender) drop() {
	h := s.host
	h.mu.Lock()
	defer h.mu.Unlock()
	for more := true; more; more = s.pop() {
		h.counts.Dropped++
	}
}

// Run is one turn.
func (s *sender) Run() {
	s.out.coming.Add(-1)
	returned := false
	defer func() {
		if !returned {
			s.crashed(recover())
		}
	}()
	more := s.handleSome()
	returned = true
	if more {
		s.requeue()
	}
}

func (s *sender) handleSome() (more bool) {
	for range turnBudget {
		if s.host.aborted.Load() {
			s.drop()
			return false
		}
		s.out.beforeHandler(s.first.followed)
		s.host.handle(s.first)
		if !s.advance() {
			return false
		}
	}
	return true
}

// requeue asks for the next turn through the loop, which thus keeps polling however
// busy the workers are.
func (s *sender) requeue() {
	if !s.host.set.Submit(s) {
		s.drop()
	}
}

// Apply answers requeue.
func (s *sender) Apply() { s.host.intake.schedule(s) }

// crashed takes a recovered value, which is nil after Goexit.
func (s *sender) crashed(value any) {
	s.host.failed.panics.Add(1)
	s.host.engine.ReportPanic("wharf: panic in a datagram handler", s.first.RemoteAddr(), value)
	if s.advance() {
		s.requeue()
	}
}

func (h *host) handle(p *Packet) {
	var err error
	if p.size == len(p.Data) {
		err = h.protocol.Handler.OnPacket(p)
	} else if handler, ok := h.protocol.Handler.(TruncatedHandler); ok {
		err = handler.OnTruncated(p, p.size)
	} else {
		h.warn("wharf: datagram discarded", p.peer.path.Remote,
			fmt.Errorf("its %d bytes are over Protocol.MaxSize, which is %d", p.size, len(p.Data)))
	}
	if err != nil {
		h.failed.errors.Add(1)
		h.warn("wharf: datagram handler failed", p.peer.path.Remote, err)
	}
}

func (h *host) warn(msg string, peer socket.Addr, err error) {
	h.engine.Log.Log(slog.LevelWarn, msg, slog.String("peer", peer.AddrPort().String()), slog.Any("err", err))
}
