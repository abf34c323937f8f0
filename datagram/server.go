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
// Its exported methods are how package reactor drives this one.
type server struct {
	// Fixed.
	engine    *engine.Engine
	set       *engine.Set
	turns     engine.Batch
	protocol  Protocol
	socket    transport.Packets
	wrapped   bool // the socket is not one of package net's own
	addr      netip.AddrPort
	outboxes  []*outbox
	seed      maphash.Seed
	dialed    *Session // the only one of a dialed socket
	readEnded chan struct{}
	done      chan struct{}

	woken      []*senderQueue // reader only: those that a batch has given a turn
	readEnding atomic.Bool
	closeOnce  sync.Once

	queuePool, packetPool sync.Pool

	mu       sync.Mutex
	senders  map[socket.Addr]*senderQueue // the backlog, and the Sessions
	calls    calls
	counts   Stats
	work     work
	released bool // no datagram is taken any more, and the socket closes once no sender is left
	aborted  bool
}

// NewServer is for package reactor, which alone has the arguments. Use its ListenPacket or DialPacket.
func NewServer(e *engine.Engine, set int, executor engine.Executor) *server { //nolint:revive // The type is no part of the API.
	s := &server{
		engine: e, set: e.Sets[set], seed: maphash.MakeSeed(), senders: map[socket.Addr]*senderQueue{},
		readEnded: make(chan struct{}), done: make(chan struct{}), work: work{awaited: &e.Awaited},
	}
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
	go s.read()
	return nil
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
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dialed = s.addSender(remote).newSession(socket.Path{Remote: remote})
	s.dialed.opened = make(chan error, 1)
	s.dialed.post(s.dialed.open, false)
	go s.read()
	return s.dialed, s.dialed.opened, nil
}

func (s *server) take(conn net.PacketConn, adopted bool, outboxes int) (err error) {
	s.socket, err = transport.TakePackets(conn, transport.PacketConfig{
		Receiver: s.receive, Room: &s.set.Room, Portable: s.engine.Streams.Always, Adopted: adopted,
	})
	if err != nil {
		return fmt.Errorf("datagram: serving %s: %w", conn.LocalAddr(), err)
	}
	_, bare := conn.(*net.UDPConn)
	s.wrapped = !bare
	bound := conn.LocalAddr().(*net.UDPAddr).AddrPort()
	s.addr = netip.AddrPortFrom(bound.Addr().Unmap(), bound.Port())
	for range outboxes {
		s.outboxes = append(s.outboxes, newOutbox(s))
	}
	return nil
}

func (s *server) countMemory(bytes int) { s.engine.Memory.Share(s.set.Index()).Add(int64(bytes)) }

// warn is for those who must not wait for the user's log.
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
	return s.outboxes[maphash.Comparable(s.seed, remote)%uint64(len(s.outboxes))]
}
