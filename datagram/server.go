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
	dialed   *Session // the only one of a dialed socket

	turns     engine.Batch // loop only
	aborted   atomic.Bool
	closeOnce sync.Once
	failures  failures

	queuePool, packetPool sync.Pool

	mu       sync.Mutex
	senders  map[socket.Addr]*senderQueue // the backlog, and the Sessions
	calls    calls
	counts   Stats
	work     [originCount]int // the datagrams and tasks that a shutdown waits for
	draining bool             // a shutdown has begun
	released bool             // the socket is to be closed once no sender is left

	// The kernel's count has a lock of its own, since the loop takes mu and must wait for no system call.
	kernelMu      sync.Mutex
	kernelDropped uint64
	closed        bool // the socket has been closed
}

// NewServer is for package reactor, which alone has the arguments. Use its ListenPacket or DialPacket.
func NewServer(e *engine.Engine, set int, executor engine.Executor) *server { //nolint:revive // The type is no part of the API.
	s := &server{engine: e, set: e.Sets[set], seed: maphash.MakeSeed(), done: make(chan struct{}), senders: map[socket.Addr]*senderQueue{}}
	s.turns = engine.Batch{Set: s.set, Executor: executor, Refused: s.turnRefused}
	s.calls.retry.Change = (*caller)(s)
	s.queuePool.New = func() any { return &senderQueue{server: s} }
	s.packetPool.New = func() any { return new(Packet) }
	return s
}

// Serve takes conn over, unless it fails.
func (s *server) Serve(conn net.PacketConn, adopted bool, p Protocol) (err error) {
	if s.protocol, err = p.withDefaults(false); err != nil {
		return err
	}
	if err := s.take(conn, adopted, min(runtime.GOMAXPROCS(0), maxOutboxes)); err != nil {
		return err
	}
	return s.start()
}

// Dial is Serve for a connected socket, which has one Session from the start, and closes with it.
// opened gets the outcome of Open.
func (s *server) Dial(conn *net.UDPConn, p Protocol) (_ *Session, opened <-chan error, err error) {
	if s.protocol, err = p.withDefaults(true); err != nil {
		return nil, nil, err
	}
	remote, err := socket.AddrFrom(conn.RemoteAddr().(*net.UDPAddr).AddrPort())
	if err != nil {
		return nil, nil, err
	}
	if err := s.take(conn, false, 1); err != nil {
		return nil, nil, err
	}
	q := s.addSender(remote)
	q.hasTurn = true // It is queued once the socket can send.
	s.dialed = &Session{queue: q, peer: Peer{q.out, socket.Path{Remote: remote}}, opened: make(chan error, 1)}
	if err := s.start(); err != nil {
		return nil, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dialed.begin()
	q.queueTurn()
	return s.dialed, s.dialed.opened, nil
}

func (s *server) take(conn net.PacketConn, adopted bool, outboxes int) (err error) {
	s.socket, err = transport.TakePackets(conn, transport.PacketConfig{
		Set: s.set.SelectSet, Room: &s.set.Room, Streams: &s.engine.Streams, Receiver: s, MaxSize: s.protocol.MaxSize, Adopted: adopted,
	})
	if err != nil {
		return fmt.Errorf("datagram: serving %s: %w", conn.LocalAddr(), err)
	}
	bound := conn.LocalAddr().(*net.UDPAddr).AddrPort()
	s.addr = netip.AddrPortFrom(bound.Addr().Unmap(), bound.Port())
	for range outboxes {
		s.outboxes = append(s.outboxes, newOutbox(s))
	}
	return nil
}

func (s *server) start() error {
	if err := s.socket.Start(); err != nil {
		return fmt.Errorf("datagram: serving %s: %w", s.addr, err)
	}
	return nil
}

func (s *server) hasSessions() bool { return s.protocol.Open != nil || s.dialed != nil }

func (s *server) countMemory(bytes int) { s.engine.Memory.Share(s.set.Index()).Add(int64(bytes)) }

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

// ReadFailed reports an error of the socket.
func (s *server) ReadFailed(err error) {
	if s.dialed != nil {
		s.dialed.reportError(err)
	} else {
		s.warn("wharf: reading datagrams failed", slog.Any("err", err))
	}
}

// warn is for the loop, which must not wait for the user's log.
func (s *server) warn(msg string, detail slog.Attr) {
	s.engine.Go(s.set.Index(), engine.JobFunc(func() {
		s.engine.Log.Log(slog.LevelWarn, msg, slog.String("addr", s.addr.String()), detail)
	}))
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

// Drain reads what has arrived, and no more. The socket stays open until Release. A dialed one is
// read until then too, since the work that is left may be waiting for its replies.
func (s *server) Drain() {
	s.mu.Lock()
	s.draining = true
	s.mu.Unlock()
	if s.dialed == nil {
		s.socket.Drain()
	}
}

// Busy reports whether any work that a shutdown waits for is waiting or running.
func (s *server) Busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.work[begun]+s.work[followUp] > 0
}

// Release has each Session closed once its work is done, and then the socket.
func (s *server) Release() {
	if s.dialed == nil {
		s.releaseSenders()
		return
	}
	go func() { // Many sockets may be released in a row, and each last read waits.
		s.socket.Drain()
		s.releaseSenders()
	}()
}

// releaseSenders follows the end of the reading.
func (s *server) releaseSenders() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.released {
		s.released = true
		s.closeIfDrained()
		for _, q := range s.senders {
			q.wake()
		}
	}
}

// Done is closed when, after Release, all has been handled and the socket is closed.
func (s *server) Done() <-chan struct{} { return s.done }

// Abort closes the socket without waiting for any handler, and returns how many
// senders that cut off. Their waiting datagrams are dropped.
func (s *server) Abort(cause error) int {
	s.socket.Abort()
	s.mu.Lock()
	cut := len(s.senders)
	s.aborted.Store(true)
	for _, q := range s.senders {
		if q.session != nil {
			q.session.close(cause)
		}
		q.wake()
	}
	s.mu.Unlock()
	s.close()
	s.releaseSenders()
	return cut
}

// closeIfDrained needs mu. After Release no sender is added, so this closes done only once.
func (s *server) closeIfDrained() {
	if s.released && len(s.senders) == 0 {
		go func() { // The last flush may wait, which a loop must not.
			s.close()
			close(s.done)
		}()
	}
}

// close flushes the outboxes, ends the reading and closes the socket.
func (s *server) close() {
	s.closeOnce.Do(func() {
		for _, out := range s.outboxes {
			out.close()
		}
		s.socket.Abort()
		s.kernelMu.Lock()
		s.countKernelDrops()
		s.closed = true
		s.kernelMu.Unlock()
		s.socket.Close()
	})
}
