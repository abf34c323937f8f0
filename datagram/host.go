package datagram

import (
	"fmt"
	"hash/maphash"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/selector"
)

// maxOutboxes bounds how many workers send at once. More would only shorten the batches.
const maxOutboxes = 8

// host serves one socket. Its exported methods are how package reactor drives this one.
type host struct {
	// Fixed.
	engine   *engine.Engine
	set      *engine.Set
	protocol Protocol
	release  func()
	fd       socket.FD
	addr     netip.AddrPort
	outboxes []*outbox
	seed     maphash.Seed
	done     chan struct{}

	intake  intake // loop only
	aborted atomic.Bool
	closing sync.Once
	failed  failures

	spareSenders, sparePackets sync.Pool

	mu      sync.Mutex // the backlog's lock
	senders map[socket.Addr]*sender
	counts  Stats
	stopped bool // nothing more will be read
	closed  bool // fd is
}

func init() {
	engine.NewPacketServer = func(e *engine.Engine, set int, dispatch engine.Dispatch) any {
		h := &host{engine: e, set: e.Sets[set], seed: maphash.MakeSeed(), done: make(chan struct{}), senders: map[socket.Addr]*sender{}}
		h.intake.turns = engine.Batch{Set: h.set, Dispatch: dispatch, Refused: h.turnRefused}
		return h
	}
}

// Serve serves a descriptor of its own for conn, and calls release when it closes that.
func (h *host) Serve(conn syscall.Conn, release func(), p Protocol) error {
	p, err := p.withDefaults()
	if err != nil {
		return err
	}
	fd, err := socket.Dup(conn)
	if err != nil {
		return fmt.Errorf("datagram: %w", err)
	}
	h.protocol, h.release, h.fd, h.addr = p, release, fd, fd.LocalAddr().AddrPort()
	h.spareSenders.New = func() any { return &sender{host: h} }
	h.sparePackets.New = func() any { return new(Packet) }
	for range min(len(h.engine.Sets), maxOutboxes) {
		h.outboxes = append(h.outboxes, &outbox{host: h})
	}
	if h.addr.Addr().IsUnspecified() {
		err = fd.ReportDestinations()
	}
	if err == nil && !h.onLoop(func() { err = h.intake.start(h) }) {
		err = net.ErrClosed
	}
	if err != nil {
		fd.Close()
		return fmt.Errorf("datagram: serving %s: %w", h.addr, err)
	}
	return nil
}

// Send is [Peer.Send] to any address, from the local address that the kernel chooses.
func (h *host) Send(data []byte, to netip.AddrPort) error {
	remote, err := socket.AddrFrom(to)
	if err != nil {
		return sendError(to, err)
	}
	return h.outboxFor(remote).send(data, socket.Path{Remote: remote})
}

// outboxFor always gives one address the same outbox, which keeps its datagrams in order.
func (h *host) outboxFor(remote socket.Addr) *outbox {
	if len(h.outboxes) == 1 {
		return h.outboxes[0]
	}
	return h.outboxes[maphash.Comparable(h.seed, remote)%uint64(len(h.outboxes))]
}

// Drain reads what has arrived, and no more. The socket stays open until Release.
func (h *host) Drain() {
	h.onLoop(func() {
		h.intake.takeLast()
		h.intake.stop()
	})
}

// Busy reports whether any datagram is waiting or being handled.
func (h *host) Busy() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.senders) > 0
}

// Release has the socket closed once all has been handled.
func (h *host) Release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.stopped {
		h.stopped = true
		h.finishIfIdle()
	}
}

// Done is closed after that.
func (h *host) Done() <-chan struct{} { return h.done }

// Abort closes the socket without waiting for any handler, and returns how many
// senders that cut off. Their waiting datagrams are dropped.
func (h *host) Abort(error) int {
	h.mu.Lock()
	cut := len(h.senders)
	h.mu.Unlock()
	h.aborted.Store(true)
	h.onLoop(h.intake.stop)
	h.close()
	h.Release()
	return cut
}

// onLoop runs f on the loop and waits for it, unless the loop has ended.
func (h *host) onLoop(f func()) (ran bool) {
	done := make(chan struct{})
	if ran = h.set.Submit(selector.ChangeFunc(func() { f(); close(done) })); ran {
		<-done
	}
	return ran
}

// finishIfIdle needs mu. Once stopped, the backlog only shrinks, so it finishes once.
func (h *host) finishIfIdle() {
	if h.stopped && len(h.senders) == 0 {
		go func() { // The last flush may wait, which a loop must not.
			h.close()
			close(h.done)
		}()
	}
}

// close must follow intake.stop.
func (h *host) close() {
	h.closing.Do(func() {
		for _, out := range h.outboxes {
			out.close()
		}
		h.mu.Lock()
		h.countKernelDrops()
		h.closed = true
		h.mu.Unlock()
		h.fd.Close()
		h.release()
	})
}
