//go:build !wine

package datagram_test

import (
	"context"
	"log/slog"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/internal/epoll"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func echo(p *datagram.Packet) error { return p.Reply(p.Data) }

func handling(f datagram.HandlerFunc) datagram.Protocol { return datagram.Protocol{Handler: f} }

// blockingOn echoes, but first waits at the gate if the datagram is word.
func blockingOn(word string, gate *testkit.Gate) datagram.Protocol {
	return handling(func(p *datagram.Packet) error {
		if string(p.Data) == word {
			gate.Wait()
		}
		return echo(p)
	})
}

func inBothModes(t *testing.T, test func(*testing.T, reactor.Config)) {
	t.Run("queued", func(t *testing.T) { test(t, reactor.Config{SelectSets: 2}) })
	t.Run("leader", func(t *testing.T) { test(t, reactor.Config{SelectSets: 2, Dispatch: reactor.LeaderFollower}) })
	if epoll.Supported { // Elsewhere those two are portable.
		t.Run("portable", func(t *testing.T) { test(t, reactor.Config{SelectSets: 2, Portable: true}) })
	}
}

type server struct {
	*reactor.PacketConnector
	reactor *reactor.Reactor
	log     *testkit.Log
	t       *testing.T
}

// start returns a server that does not listen yet.
func start(t *testing.T, cfg reactor.Config) *server {
	s := &server{log: new(testkit.Log), t: t}
	cfg.Logger = slog.New(slog.NewTextHandler(s.log, nil))
	var err error
	s.reactor, err = reactor.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, s.reactor.Close())
		assert.NoError(t, within(testkit.Patience, s.reactor.Shutdown))
	})
	return s
}

func serve(t *testing.T, cfg reactor.Config, p datagram.Protocol) *server {
	return start(t, cfg).listen("udp", "127.0.0.1:0", p)
}

func (s *server) listen(network, addr string, p datagram.Protocol) *server {
	return s.of(s.reactor.ListenPacket(network, addr, p))
}

func (s *server) of(c *reactor.PacketConnector, err error) *server {
	require.NoError(s.t, err)
	s.PacketConnector = c
	return s
}

func (s *server) addr() netip.AddrPort { return s.Addr().(*net.UDPAddr).AddrPort() }

func (s *server) awaitReceived(n int) {
	s.t.Helper()
	testkit.Until(s.t, "the datagrams to be read", func() bool { return s.Stats().Received == uint64(n) })
}

func (s *server) awaitIdle() {
	s.t.Helper()
	testkit.Until(s.t, "an empty backlog", func() bool { return s.Stats().Backlog == 0 })
}

func (s *server) awaitLog(text string) {
	s.t.Helper()
	testkit.Until(s.t, "the log to say "+text, func() bool { return strings.Contains(s.log.String(), text) })
}

func (s *server) client() *client { return dial(s.t, s.addr()) }

func within(limit time.Duration, stop func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return stop(ctx)
}

// client is connected, so it hears only datagrams that come from the address it asked.
type client struct {
	*net.UDPConn
	t   *testing.T
	buf [1 << 16]byte
}

func dial(t *testing.T, to netip.AddrPort) *client {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(testkit.Patience)))
	return &client{UDPConn: conn, t: t}
}

func (c *client) addr() netip.AddrPort { return c.LocalAddr().(*net.UDPAddr).AddrPort() }

func (c *client) send(datagrams ...string) {
	c.t.Helper()
	for _, d := range datagrams {
		_, err := c.Write([]byte(d))
		require.NoError(c.t, err)
	}
}

func (c *client) expect(datagrams ...string) {
	c.t.Helper()
	for _, want := range datagrams {
		n, err := c.Read(c.buf[:])
		require.NoError(c.t, err)
		require.Equal(c.t, want, string(c.buf[:n]))
	}
}

func (c *client) exchange(datagrams ...string) {
	c.t.Helper()
	c.send(datagrams...)
	c.expect(datagrams...)
}

func numbered(n int) (datagrams []string) {
	for i := range n {
		datagrams = append(datagrams, strconv.Itoa(i))
	}
	return datagrams
}

// executor makes a function a reactor.Executor.
type executor func(job func()) error

func (e executor) Submit(job func()) error { return e(job) }

// stallReading makes a server whose reading is stuck until the gate opens,
// so that datagrams stay in the socket. One datagram has been read by then.
func stallReading(t *testing.T, p datagram.Protocol, cfg reactor.PacketConfig) (*server, *testkit.Gate) {
	gate := testkit.NewGate(t)
	cfg.Executor = executor(func(job func()) error {
		gate.Wait()
		go job()
		return nil
	})
	s := start(t, reactor.Config{SelectSets: 1})
	s.of(s.reactor.ListenPacketWith("udp", "127.0.0.1:0", p, cfg))
	s.client().send("stall")
	s.awaitReceived(1)
	return s, gate
}
