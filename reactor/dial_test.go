package reactor_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// boundPort holds a loopback port that does not listen.
func boundPort(t *testing.T) (fd int, addr netip.AddrPort) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	t.Cleanup(socket.FD(fd).Close)
	require.NoError(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	return fd, socket.FD(fd).LocalAddr().AddrPort()
}

// silent listens, and never accepts.
func silent(t *testing.T) string {
	l, err := net.Listen("tcp", anyPort)
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l.Addr().String()
}

func neverOpened(t *testing.T) endpoint.Protocol {
	return endpoint.Protocol{Open: func(*endpoint.Conn) (endpoint.Handler, error) {
		t.Error("Open ran on a connection that failed")
		return nil, nil
	}}
}

func shortly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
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

func TestTheContextBoundsOnlyTheDial(t *testing.T) {
	s, answers := start(t, reactor.Config{}), make(chan string, 1)
	ctx, cancel := context.WithCancel(t.Context())
	conn, err := s.DialWith(ctx, &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 7)}}, "tcp", s.listen(echo).Addr().String(),
		handling(func(_ *endpoint.Conn, msg []byte) error { answers <- string(msg); return nil }))
	require.NoError(t, err)
	cancel()
	require.NoError(t, conn.Send([]byte("ping")))
	assert.Equal(t, "ping", testkit.Receive(t, answers, "the echo"))
	assert.Equal(t, "127.0.0.7", conn.LocalAddr().(*net.TCPAddr).IP.String())
}

func TestAFailedDialNamesItsCauseAndLeavesNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		s, addr := start(t, cfg), silent(t)
		_, err := s.Dial(t.Context(), "udp", addr, echo)
		assert.ErrorAs(t, err, new(net.UnknownNetworkError))
		_, err = s.Dial(t.Context(), "unix", socketPath(t), echo)
		assert.ErrorIs(t, err, syscall.ENOENT)
		_, err = s.Dial(t.Context(), "tcp", addr, endpoint.Protocol{OutputLimit: -1})
		assert.ErrorContains(t, err, "OutputLimit")

		errUnwanted := errors.New("unwanted")
		_, err = s.Dial(t.Context(), "tcp", addr, endpoint.Protocol{Open: func(*endpoint.Conn) (endpoint.Handler, error) { return nil, errUnwanted }})
		assert.ErrorIs(t, err, errUnwanted)

		untrusted, client := echo, neverOpened(t)
		untrusted.TLS, client.TLS = testkit.NewCertificate(t).Server(), testkit.NewCertificate(t).Client()
		_, err = s.Dial(t.Context(), "tcp", s.listen(untrusted).Addr().String(), client)
		assert.ErrorIs(t, err, endpoint.ErrTLS)
		assert.ErrorAs(t, err, new(*tls.CertificateVerificationError))
	})
}
