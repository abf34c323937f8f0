package datagram

import (
	"fmt"
	"hash/maphash"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/transport"
)

// maxOutboxes bounds how many goroutines send at once. More would only shorten the batches.
const maxOutboxes = 8

// server serves one socket. Datagrams go from the socket to their sender's queue in the backlog,
// from there to the handler, and the replies through an outbox back to the socket.
// Its exported methods are how packages reactor and transport drive this one.
type server struct {
	// Fixed.
	engine   *engine.Engine
	set      *engine.Set
	protocol Protocol
	socket   transport.Packets
	addr     netip.AddrPort
	outboxes []*outbox
	seed     maphash.Seed
	done     chan struct{}

	turns     engine.Batch // loop only
	aborted   atomic.Bool
	closeOnce sync.Once
	failures  failures

	queuePool, packetPool sync.Pool

	mu       sync.Mutex
	senders  map[socket.Addr]*senderQueue // the backlog
	counts   Stats
	released bool // the socket is to be closed once the backlog is empty
	closed   bool // the socket has been closed
}

func init() {
	engine.NewPacketServer = func(e *engine.Engine, set int, executor engine.Executor) any {
		s := &server{engine: e, set: e.Sets[set], seed: maphash.MakeSeed(), done: make(chan struct{}), senders: map[socket.Addr]*senderQueue{}}
		s.turns = engine.Batch{Set: s.set, Executor: executor, Refused: s.turnRefused}
		s.queuePool.New = func() any { return &senderQueue{server: s} }
		s.packetPool.New = func() any { return new(Packet) }
		return s
	}
}

// Serve takes conn over, unless it fails.
func (s *server) Serve(conn net.PacketConn, adopted bool, p Protocol) (err error) {
	if s.protocol, err = p.withDefaults(); err != nil {
		return err
	}
	s.socket, err = transport.TakePackets(conn, transport.PacketConfig{
		Set: s.set.SelectSet, Room: &s.set.Room, Streams: &s.engine.Streams, Receiver: s, MaxSize: s.protocol.MaxSize, Adopted: adopted,
	})
	if err == nil {
		bound := conn.LocalAddr().(*net.UDPAddr).AddrPort()
		s.addr = netip.AddrPortFrom(bound.Addr().Unmap(), bound.Port())
		for range min(runtime.GOMAXPROCS(0), maxOutboxes) {
			s.outboxes = append(s.outboxes, newOutbox(s))
		}
		err = s.socket.Start()
	}
	if err != nil {
		return fmt.Errorf("datagram: serving %s: %w", conn.LocalAddr(), err)
	}
	return nil
}

// Received moves datagrams to the backlog. The socket is read even while handlers are blocked,
// because in the kernel's queue a blocked sender's datagrams would hold up everybody else's.
func (s *server) Received(batch []socket.Datagram, last bool) {
	s.mu.Lock()
	dropped := s.counts.Dropped
	for i := range batch {
		d := &batch[i]
		s.counts.ReceivedBytes += uint64(d.Size)
		if d.Size > len(d.Data) {
			s.counts.Truncated++
		}
		s.enqueue(d, last)
	}
	s.counts.Received += uint64(len(batch))
	dropped = s.counts.Dropped - dropped
	s.mu.Unlock()
	if dropped > 0 {
		s.warn("wharf: datagrams dropped, because the backlog is full", slog.Uint64("count", dropped))
	}
}

// ReadFailed logs an error of the socket.
func (s *server) ReadFailed(err error) {
	s.warn("wharf: reading datagrams failed", slog.Any("err", err))
}

func (s *server) turnRefused(job engine.Job, err error) {
	job.(*senderQueue).drop()
	s.warn("wharf: datagrams dropped, because the executor refused them", slog.Any("err", err))
}

func (s *server) warn(msg string, detail slog.Attr) {
	s.engine.Log.Log(slog.LevelWarn, msg, slog.String("addr", s.addr.String()), detail)
}

func (s *server) warnAboutPeer(msg string, peer socket.Addr, err error) {
	s.engine.Log.Log(slog.LevelWarn, msg, slog.String("peer", peer.AddrPort().String()), slog.Any("err", err))
}

// Send is [Peer.Send] to any address, from the local address that the kernel chooses.
func (s *server) Send(data []byte, to netip.AddrPort) error {
	remote, err := socket.AddrFrom(to)
	if err != nil {
		return sendError(to, err)
	}
	return Peer{s.outboxFor(remote), socket.Path{Remote: remote}}.Send(data)
}

// outboxFor always gives one address the same outbox, which keeps its datagrams in order.
func (s *server) outboxFor(remote socket.Addr) *outbox {
	if len(s.outboxes) == 1 {
		return s.outboxes[0]
	}
	return s.outboxes[maphash.Comparable(s.seed, remote)%uint64(len(s.outboxes))]
}

// Drain reads what has arrived, and no more. The socket stays open until Release.
func (s *server) Drain() { s.socket.Drain() }

// Busy reports whether any datagram is waiting or being handled.
func (s *server) Busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.senders) > 0
}

// Release has the socket closed once all has been handled.
func (s *server) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.released {
		s.released = true
		s.closeIfDrained()
	}
}

// Done is closed when, after Release, all has been handled and the socket is closed.
func (s *server) Done() <-chan struct{} { return s.done }

// Abort closes the socket without waiting for any handler, and returns how many
// senders that cut off. Their waiting datagrams are dropped.
func (s *server) Abort(error) int {
	s.mu.Lock()
	cut := len(s.senders)
	s.mu.Unlock()
	s.aborted.Store(true)
	s.socket.Abort()
	s.close()
	s.Release()
	return cut
}

// closeIfDrained needs mu. After Release the backlog only shrinks, so this closes done only once.
func (s *server) closeIfDrained() {
	if s.released && len(s.senders) == 0 {
		go func() { // The last flush may wait, which a loop must not.
			s.close()
			close(s.done)
		}()
	}
}

// close flushes the outboxes and closes the socket. Reading must have stopped.
func (s *server) close() {
	s.closeOnce.Do(func() {
		for _, out := range s.outboxes {
			out.close()
		}
		s.mu.Lock()
		s.countKernelDrops()
		s.closed = true
		s.mu.Unlock()
		s.socket.Close()
	})
}
