package reactor_test

import (
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/epoll"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

const anyPort = "127.0.0.1:0"

var echo = handling(testkit.Echo)

func TestMain(m *testing.M) { testkit.Main(m) }

func handling(f endpoint.HandlerFunc) endpoint.Protocol { return endpoint.Protocol{Handler: f} }

func inBothModes(t *testing.T, test func(*testing.T, reactor.Config)) {
	t.Run("queued", func(t *testing.T) { test(t, reactor.Config{SelectSets: 2}) })
	t.Run("leader", func(t *testing.T) { test(t, reactor.Config{SelectSets: 2, Dispatch: reactor.LeaderFollower}) })
	if epoll.Supported { // Elsewhere those two are portable.
		t.Run("portable", func(t *testing.T) { test(t, reactor.Config{SelectSets: 2, Portable: true}) })
	}
}

// server is a Reactor with no connector yet, which ends with the test.
type server struct {
	*reactor.Reactor
	log *testkit.Log
	t   *testing.T
}

func start(t *testing.T, cfg reactor.Config) server {
	log := new(testkit.Log)
	cfg.Logger = slog.New(slog.NewTextHandler(log, nil))
	r, err := reactor.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, r.Close())
		assert.NoError(t, drain(r))
	})
	return server{r, log, t}
}

func (s server) listen(p endpoint.Protocol) *reactor.Connector {
	return s.listenWith(p, reactor.ConnectorConfig{})
}

func (s server) listenWith(p endpoint.Protocol, cfg reactor.ConnectorConfig) *reactor.Connector {
	s.t.Helper()
	c, err := s.ListenWith("tcp", anyPort, p, cfg)
	require.NoError(s.t, err)
	return c
}

func (s server) awaitOpen(n int) {
	s.t.Helper()
	testkit.Until(s.t, "the count of open connections", func() bool { return s.Stats().Open == n })
}

type stopper interface{ Shutdown(context.Context) error }

func drain(s stopper) error { return drainWithin(testkit.Patience, s) }

func drainWithin(limit time.Duration, s stopper) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return s.Shutdown(ctx)
}

func dial(t *testing.T, to net.Addr) *testkit.Peer {
	t.Helper()
	return dialWith(t, net.Dialer{}, to.Network(), to.String())
}

// dialFrom connects from 127.0.0.source.
func dialFrom(t *testing.T, source byte, to net.Addr) *testkit.Peer {
	t.Helper()
	return dialWith(t, net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, source)}}, "tcp", to.String())
}

func dialWith(t *testing.T, d net.Dialer, network, addr string) *testkit.Peer {
	t.Helper()
	conn, err := d.DialContext(t.Context(), network, addr)
	require.NoError(t, err)
	return testkit.NewPeer(t, conn)
}

// served returns a peer whose connection has been seen to echo.
func served(p *testkit.Peer) *testkit.Peer {
	p.Exchange("ping")
	return p
}

// blocker echoes, but first waits at its gate if the message is "block".
type blocker struct {
	*testkit.Gate
	blocked atomic.Int64
}

func newBlocker(t *testing.T) *blocker { return &blocker{Gate: testkit.NewGate(t)} }

func (b *blocker) protocol() endpoint.Protocol { return endpoint.Protocol{Handler: b} }

func (b *blocker) OnMessage(c *endpoint.Conn, msg []byte) error {
	if string(msg) == "block" {
		b.blocked.Add(1)
		b.Wait()
	}
	return c.Send(msg)
}

// block connects n peers that each send "block".
func block(t *testing.T, to net.Addr, n int) (peers []*testkit.Peer) {
	for i := range n {
		peers = append(peers, dial(t, to))
		peers[i].Send("block")
	}
	return peers
}

func (b *blocker) await(t *testing.T, n int) {
	t.Helper()
	testkit.Until(t, "handlers to block", func() bool { return b.blocked.Load() == int64(n) })
}

// release opens the gate, and expects every peer's answer.
func (b *blocker) release(peers []*testkit.Peer) {
	b.Open()
	for _, p := range peers {
		p.Expect("block")
	}
}

// witness is a Handler that reports the cause of each close.
type witness struct {
	endpoint.Handler
	causes chan error
}

func witnessing(h endpoint.Handler) (endpoint.Protocol, <-chan error) {
	w := witness{h, make(chan error, 64)}
	return endpoint.Protocol{Handler: w}, w.causes
}

func (w witness) OnClose(_ *endpoint.Conn, cause error) { w.causes <- cause }

// newPool must precede start, so that the pool outlives the Reactor.
func newPool(t *testing.T, cfg pool.Config) *pool.Pool {
	p, err := pool.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, drain(p)) })
	return p
}

type executorFunc func(job func()) error

func (f executorFunc) Submit(job func()) error { return f(job) }

var spawn = executorFunc(func(job func()) error { go job(); return nil })
