package client_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/memnet"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	// moment is how long a test watches for something that must not happen.
	moment = 50 * time.Millisecond
	// brief is a timeout that is meant to expire, and roomy one that must not between quick steps.
	brief, roomy = 100 * time.Millisecond, time.Second
)

// withIDs puts "ID " before each line.
func withIDs(cfg client.Config) client.Config {
	cfg.AddID = func(dst []byte, id uint32, request []byte) []byte { return fmt.Appendf(dst, "%d %s", id, request) }
	cfg.CutID = func(msg []byte) (uint32, []byte, bool) {
		digits, reply, _ := bytes.Cut(msg, []byte(" "))
		id, err := strconv.ParseUint(string(digits), 10, 32)
		return uint32(id), reply, err == nil
	}
	return cfg
}

// connect makes a Client of lines, unless cfg has another codec.
func connect(t testing.TB, addr net.Addr, cfg client.Config) (*client.Client, *reactor.Reactor) {
	t.Helper()
	r, err := reactor.New(reactor.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { r.Close() })
	return connectOn(t, r, addr, cfg), r
}

func connectOn(t testing.TB, r *reactor.Reactor, addr net.Addr, cfg client.Config) *client.Client {
	t.Helper()
	if cfg.Protocol.Codec == nil {
		cfg.Protocol.Codec = codec.Lines(1 << 20)
	}
	c, err := client.New(r, addr.Network(), addr.String(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// stage is a Client whose server the test plays.
type stage struct {
	*client.Client
	t        *testing.T
	reactor  *reactor.Reactor
	listener net.Listener
	downs    chan error
}

func newStage(t *testing.T, cfg client.Config) *stage {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	s := &stage{t: t, listener: listener, downs: make(chan error, 1024)}
	cfg.OnDown = func(cause error) { s.downs <- cause }
	s.Client, s.reactor = connect(t, listener.Addr(), cfg)
	return s
}

// newStageInMemory is newStage for a test in fake time.
func newStageInMemory(t *testing.T, cfg client.Config) *stage {
	listener := memnet.Listen()
	s := &stage{t: t, listener: listener, reactor: newReactorInMemory(t), downs: make(chan error, 1024)}
	cfg.OnDown = func(cause error) { s.downs <- cause }
	cfg.Protocol.Codec = codec.Lines(1 << 20)
	var err error
	s.Client, err = client.NewWithDial(s.reactor, func(ctx context.Context, p endpoint.Protocol) (*endpoint.Conn, error) {
		conn, err := listener.Dial(ctx)
		if err != nil {
			return nil, err
		}
		return s.reactor.AdoptConn(ctx, conn, p)
	}, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

func newReactorInMemory(t *testing.T) *reactor.Reactor {
	r, err := reactor.New(reactor.Config{Portable: true})
	require.NoError(t, err)
	t.Cleanup(func() {
		r.Close()
		time.Sleep(time.Minute) // The clock stops when the test ends, and some goroutines end by a timer.
	})
	return r
}

func (s *stage) accept() *testkit.Peer {
	s.t.Helper()
	defer time.AfterFunc(testkit.Patience, func() { s.listener.Close() }).Stop()
	conn, err := s.listener.Accept()
	require.NoError(s.t, err)
	return testkit.NewPeer(s.t, conn)
}

// down waits for OnDown.
func (s *stage) down() error {
	s.t.Helper()
	return testkit.Receive(s.t, s.downs, "OnDown")
}

// pending is a call that a test has started.
type pending struct {
	t       *testing.T
	outcome chan outcome
}

type outcome struct {
	reply string
	err   error
}

func (s *stage) start(request string) pending {
	s.t.Helper()
	p, buf := pending{s.t, make(chan outcome, 2)}, []byte(request)
	require.NoError(s.t, s.Start(buf, func(reply []byte, err error) { p.outcome <- outcome{string(reply), err} }))
	clear(buf) // The caller keeps it.
	s.t.Cleanup(func() { require.Less(s.t, len(p.outcome), 1, "%q has an outcome too many", request) })
	return p
}

func (p pending) gets(reply string) {
	p.t.Helper()
	require.Equal(p.t, outcome{reply: reply}, testkit.Receive(p.t, p.outcome, "a reply"))
}

func (p pending) fails(causes ...error) error {
	p.t.Helper()
	err := testkit.Receive(p.t, p.outcome, "a call to fail").err
	for _, cause := range causes {
		require.ErrorIs(p.t, err, cause)
	}
	return err
}

// isLost requires a failure that does not claim that the request stayed at home.
func (p pending) isLost(causes ...error) {
	p.t.Helper()
	err := p.fails(causes...)
	require.Error(p.t, err)
	require.NotErrorIs(p.t, err, client.ErrNotSent)
}

func runInFakeTime(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}
