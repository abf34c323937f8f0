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
	dispatch engine.Dispatch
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

// NewHost is for package reactor. Programs have no use for it, and cannot call it.
// It serves a descriptor of its own for conn, and calls release when it closes that.
func NewHost(e *engine.Engine, set int, dispatch engine.Dispatch, conn syscall.Conn, release func(), p Protocol) (*host, error) { //nolint:revive // its methods are not public API
	p, err := p.withDefaults()
	if err != nil {
		return nil, err
	}
	fd, err := socket.Dup(conn)
	if err != nil {
		return nil, fmt.Errorf("datagram: %w", err)
	}
	h := &host{
		engine: e, dispatch: dispatch, set: e.Sets[set], protocol: p, release: release, fd: fd, addr: fd.LocalAddr().AddrPort(),
		seed: maphash.MakeSeed(), done: make(chan struct{}), senders: map[socket.Addr]*sender{},
	}
	h.spareSenders.New = func() any { return &sender{host: h} }
	h.sparePackets.New = func() any { return new(Packet) }
	for range min(len(e.Sets), maxOutboxes) {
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
		return nil, fmt.Errorf("datagram: serving %s: %w", h.addr, err)
	}
	return h, nil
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

// Drain reads what has arrived, and no more. The result is closed when all of that
// has been handled and the socket is closed.
func (h *host) Drain() <-chan struct{} {
	h.onLoop(func() {
		h.intake.takeLast()
		h.intake.stop()
	})
	return h.done
}

// Abort closes the socket without waiting for any handler, and returns how many
// senders that cut off. Their waiting datagrams are dropped.
func (h *host) Abort() int {
	h.mu.Lock()
	cut := len(h.senders)
	h.mu.Unlock()
	h.aborted.Store(true)
	h.onLoop(h.intake.stop)
	h.close()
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
