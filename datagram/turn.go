package datagram

import (
	"fmt"
	"log/slog"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/socket"
)

// stepsPerTurn is how many of one sender's callbacks a worker runs before it lets other jobs run.
const stepsPerTurn = 64

// queueTurn asks for a turn through the loop, so that the loop keeps polling however busy the
// workers are. After an abort there may be no loop, and OnClose is still due.
func (q *senderQueue) queueTurn() {
	if s := q.server; !s.set.Submit(q) {
		s.engine.Go(s.set.Index(), q)
	}
}

// Apply queues the sender's turn. It runs on the loop.
func (q *senderQueue) Apply() { q.server.turns.Add(q) }

// turnRefused drops the sender's datagrams. A Session's other callbacks cannot be dropped, so
// they run elsewhere.
func (s *server) turnRefused(job engine.Job, err error) {
	q := job.(*senderQueue)
	s.mu.Lock()
	q.dropAll()
	more := q.carriesOn()
	s.mu.Unlock()
	if more {
		s.engine.Go(s.set.Index(), q)
	}
	s.warn("wharf: datagrams dropped, because the executor refused them", slog.Any("err", err))
}

// Run is one turn. It runs on a worker.
func (q *senderQueue) Run() {
	returned := false
	defer func() {
		if !returned && q.endStep(q.server.panicked(q.addr, recover())) {
			q.queueTurn()
		}
	}()
	more := true
	for steps := 0; more && steps < stepsPerTurn; steps++ {
		more = q.endStep(q.server.noteError(q.addr, q.step()))
	}
	returned = true
	if more {
		q.queueTurn()
	}
}

// step runs at most one callback.
func (q *senderQueue) step() error {
	switch s := q.server; {
	case s.hasSessions():
		return q.sessionStep()
	case s.aborted.Load():
		return nil
	default:
		return q.handleFirst(s.protocol.Handler)
	}
}

// endStep reports whether the turn goes on. If not, q may have been recycled.
func (q *senderQueue) endStep(err error) (more bool) {
	s := q.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if q.handling {
		q.handling = false
		q.pop()
	}
	if q.session != nil {
		q.session.endStep(err)
	}
	return q.carriesOn()
}

func (q *senderQueue) handleFirst(h Handler) error {
	p := q.first
	q.handling = true
	q.out.waiting.Add(-1)
	if h == nil {
		return nil
	}
	if p.size == len(p.Data) {
		return h.OnPacket(p)
	}
	if h, ok := h.(TruncatedHandler); ok {
		return h.OnTruncated(p, p.size)
	}
	q.server.warnAboutPeer("wharf: datagram discarded", q.addr,
		fmt.Errorf("its %d bytes are over Protocol.MaxSize, which is %d", p.size, len(p.Data)))
	return nil
}

// noteError counts and logs what a callback has returned, and passes it on.
func (s *server) noteError(peer socket.Addr, err error) error {
	if err != nil {
		s.failures.errors.Add(1)
		s.warnAboutPeer("wharf: datagram handler failed", peer, err)
	}
	return err
}

// panicked is noteError for a recovered value, which is nil after runtime.Goexit.
func (s *server) panicked(peer socket.Addr, value any) error {
	s.failures.panics.Add(1)
	return fmt.Errorf("%w: %s", endpoint.ErrPanic, s.engine.ReportPanic("wharf: panic in a datagram handler", peer.AddrPort(), value))
}
