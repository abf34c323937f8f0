package datagram

import (
	"fmt"
	"log/slog"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/goroutine"
)

// stepsPerTurn is how many of one sender's callbacks a worker runs before it lets other jobs run.
const stepsPerTurn = 64

// A task is one call of the user's code.
type task struct {
	f      func() error // nil for the handler of packet
	packet *Packet      // held until the task ends
	ticket
}

// Apply queues the sender's turn. It runs on the loop.
func (q *senderQueue) Apply() { q.server.turns.Add(q) }

// turnRefused drops the sender's datagrams. A Session's other callbacks cannot be dropped, so
// they run elsewhere.
func (s *server) turnRefused(job engine.Job, err error) {
	q := job.(*senderQueue)
	s.mu.Lock()
	defer s.mu.Unlock()
	q.dropAll(&s.counts.Dropped)
	if q.carriesOn() {
		s.engine.Go(s.set.Index(), q)
	}
	s.warn("wharf: datagrams dropped, because the executor refused them", slog.Any("err", err))
}

// Run is one turn. It runs on a worker.
func (q *senderQueue) Run() {
	s := q.server
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() { // A callback may call runtime.Goexit.
		q.hasTurn = false
		q.wake()
	}()
	for steps := 0; steps < stepsPerTurn && q.hasWork(); steps++ {
		q.step()
	}
}

// call runs a task, without the server's lock.
func (q *senderQueue) call(t task) error {
	s := q.server
	if t.followUp { // This lets HasCaller recognize it, and takes too long to do for all work.
		worker := goroutine.Plain()
		s.engine.Awaited.Add(worker)
		defer s.engine.Awaited.Remove(worker)
	}
	if t.f != nil {
		return t.f()
	}
	p, h := t.packet, s.protocol.Handler
	if q.session != nil {
		h = q.session.handler
	}
	if h == nil {
		return nil
	}
	if p.size == len(p.Data) {
		return h.OnPacket(p)
	}
	if h, ok := h.(TruncatedHandler); ok {
		return h.OnTruncated(p, p.size)
	}
	s.warnAboutPeer("wharf: datagram discarded", q.addr,
		fmt.Errorf("its %d bytes are over Protocol.MaxSize, which is %d", p.size, len(p.Data)))
	return nil
}

// The rest of this file needs the server's lock.

// wake follows each change that may have given the sender work, or ended its last. It asks for the
// turn through the loop, so that the loop keeps polling however busy the workers are. After an abort
// there may be no loop, and OnClose is still due.
func (q *senderQueue) wake() {
	if s := q.server; !q.hasTurn && q.carriesOn() && !s.set.Submit(q) {
		s.engine.Go(s.set.Index(), q)
	}
}

// carriesOn decides whether the sender has a turn from now on. If nothing at all is left, it
// recycles the queue, which must not be used again.
func (q *senderQueue) carriesOn() bool {
	q.hasTurn = q.hasWork()
	if q.backlog > 0 || q.session != nil {
		return q.hasTurn
	}
	s := q.server
	delete(s.senders, q.addr)
	s.queuePool.Put(q)
	s.closeIfDrained()
	return false
}

func (q *senderQueue) hasWork() bool {
	switch s := q.session; {
	case s == nil:
		return q.hasDatagram()
	case s.closing.Load():
		return q.calls == 0
	default:
		return s.tasks.Len() > 0 || q.hasDatagram() || !s.takesTasks()
	}
}

// step decides the order of the callbacks, and runs the next. Tasks and datagrams go in the order
// in which they came, except that no task waits for a datagram that is held up by GoLimit.
func (q *senderQueue) step() {
	server := q.server
	switch s := q.session; {
	case s == nil && (server.protocol.Open != nil || server.dialed != nil):
		q.admit()
	case s != nil && s.tasks.Len() > 0 && (s.closing.Load() || !q.hasDatagram() || s.tasks.At(0).number < q.first.number):
		server.countMemory(-taskMemory)
		q.perform(s.tasks.Pop())
	case q.hasDatagram():
		q.perform(task{packet: q.pop()})
	default:
		q.perform(task{f: s.shutDown})
	}
}

// perform runs a task, and meanwhile lets go of the lock. A failure is logged, and closes the Session.
func (q *senderQueue) perform(t task) {
	s := q.server
	var err error
	returned := false
	defer func() {
		s.mu.Lock()
		q.endTask(t, err, returned)
	}()
	defer func() {
		if !returned {
			err = fmt.Errorf("%w: %s", endpoint.ErrPanic, s.engine.ReportPanic("wharf: panic in a datagram handler", q.addr.AddrPort(), recover()))
		}
	}()
	s.mu.Unlock()
	if err = q.call(t); err != nil {
		s.warnAboutPeer("wharf: datagram handler failed", q.addr, err)
	}
	returned = true
}

func (q *senderQueue) endTask(t task, err error, returned bool) {
	s := q.server
	if !returned {
		s.counts.Panics++
	} else if err != nil {
		s.counts.Errors++
	}
	if err != nil && q.session != nil {
		q.session.close(err)
	}
	if t.packet != nil {
		q.release(t.packet)
	}
	s.work.count(t.ticket, -1)
}
