//go:build linux

package reactor_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestAnAbstractNameIsHeldUntilShutdown(t *testing.T) {
	s, name := start(t, reactor.Config{}), "@"+testkit.SocketPath(t)
	c, err := s.Listen("unix", name, echo)
	require.NoError(t, err)
	served(dial(t, c.Addr())).Finish()
	_, err = s.Listen("unix", name, echo)
	require.ErrorIs(t, err, syscall.EADDRINUSE)
	require.NoError(t, drain(c))
	_, err = s.Listen("unix", name, echo)
	assert.NoError(t, err)
}

func TestControlLetsReactorsShareAPort(t *testing.T) {
	first := start(t, reactor.Config{}).listenWith(echo, reusePort)
	second, err := start(t, reactor.Config{}).ListenWith("tcp", first.Addr().String(), echo, reusePort)
	require.NoError(t, err)
	for range 64 {
		served(dial(t, first.Addr())).Finish()
	}
	assert.Positive(t, first.Stats().Accepted)
	assert.Positive(t, second.Stats().Accepted)
	require.NoError(t, drain(first))
	served(dial(t, second.Addr()))
}

func TestSourceHashKeepsASourceTogetherAndSpreadsSources(t *testing.T) {
	s := start(t, reactor.Config{SelectSets: 3, Balance: reactor.SourceHash})
	addr := s.listen(echo).Addr()
	for range 10 {
		served(dialFrom(t, 2, addr))
	}
	assert.ElementsMatch(t, []int{10, 0, 0}, openPerSet(s))
	for source := range byte(100) {
		served(dialFrom(t, 3+source, addr))
	}
	assert.NotContains(t, openPerSet(s), 0)
}

func TestAStartThatRunsOutOfDescriptorsLeavesNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		var usual syscall.Rlimit
		require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &usual))
		defer func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &usual)) }()
		attempt := func() error {
			r, err := reactor.New(cfg)
			if err != nil {
				return err
			}
			defer r.Close()
			_, err = r.ListenWith("tcp", anyPort, echo, reactor.ConnectorConfig{Acceptors: 3})
			return err
		}
		require.NoError(t, attempt(), "package net learns about the machine once, and must not do it short of descriptors")
		// Each limit lets the start get one descriptor further.
		for limit := (syscall.Rlimit{Max: usual.Max}); ; limit.Cur++ {
			require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit))
			err := attempt()
			if err == nil {
				break
			}
			require.ErrorIs(t, err, syscall.EMFILE)
		}
	})
}

// boundPort holds a loopback port that does not listen.
func boundPort(t *testing.T) (fd int, addr netip.AddrPort) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(socket.FD(fd).Close)
	require.NoError(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	return fd, socket.FD(fd).LocalAddr().AddrPort()
}

func TestARefusedDialIsOneErrorAndNoCallback(t *testing.T) {
	testkit.NoLeaks(t)
	s := start(t, reactor.Config{})
	_, addr := boundPort(t)
	conn, err := s.Dial(t.Context(), "tcp", addr.String(), neverOpened(t))
	assert.Nil(t, conn)
	assert.ErrorIs(t, err, syscall.ECONNREFUSED)
	assert.ErrorAs(t, err, new(*net.OpError))
	assert.Zero(t, s.Stats().Accepted)
}

func TestDialEndsWithItsContext(t *testing.T) {
	testkit.NoLeaks(t)
	s := start(t, reactor.Config{})
	// With a backlog of one that is taken, the next connect hangs.
	fd, full := boundPort(t)
	require.NoError(t, syscall.Listen(fd, 0))
	dial(t, net.TCPAddrFromAddrPort(full))
	handshaking := neverOpened(t)
	handshaking.TLS = new(tls.Config)
	for addr, p := range map[string]endpoint.Protocol{full.String(): neverOpened(t), silent(t): handshaking} {
		_, err := s.Dial(shortly(t), "tcp", addr, p)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		var timeout net.Error
		assert.True(t, errors.As(err, &timeout) && timeout.Timeout(), "%v", err)
	}
	s.awaitOpen(0)
}

func TestRunServesUntilItsContextEndsAndThenDrains(t *testing.T) {
	testkit.NoLeaks(t)
	// A socket that is only bound reserves the port, and with SO_REUSEADDR lets Run listen on it.
	fd, addr := boundPort(t)
	require.NoError(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	b := newBlocker(t)
	ran := testkit.Async(func() error { return reactor.Run(ctx, addr.String(), b.protocol()) })
	testkit.Until(t, "Run to listen", func() bool {
		conn, err := net.Dial("tcp", addr.String())
		return err == nil && conn.Close() == nil
	})
	peers := block(t, net.TCPAddrFromAddrPort(addr), 1)
	b.await(t, 1)
	cancel()
	awaitFree(t, net.TCPAddrFromAddrPort(addr))
	assert.Empty(t, ran)
	b.release(peers)
	hungUp(peers[0])
	assert.NoError(t, testkit.Receive(t, ran, "Run"))
}

var reusePort = reactor.ConnectorConfig{Control: func(_, _ string, raw syscall.RawConn) error {
	return socket.Control(raw, func(fd socket.FD) error { return unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
}}
