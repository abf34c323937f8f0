package datagram_test

import (
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestRefusalOfOneDatagramCostsNotTheNext(t *testing.T) {
	s := start(t, reactor.Config{})
	reportErrors := func(_, _ string, raw syscall.RawConn) error {
		return socket.Control(raw, func(fd socket.FD) error {
			return syscall.SetsockoptInt(int(fd), syscall.IPPROTO_IP, syscall.IP_RECVERR, 1)
		})
	}
	s = s.of(s.reactor.ListenPacketWith("udp4", "127.0.0.1:0", handling(echo), reactor.PacketConfig{Control: reportErrors}))
	live := s.client()
	// Connected to another peer, this socket refuses our datagrams.
	deaf, err := net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(live.addr()))
	require.NoError(t, err)
	defer deaf.Close()
	for range 20 {
		require.NoError(t, s.Send([]byte("lost"), deaf.LocalAddr().(*net.UDPAddr).AddrPort()))
		require.NoError(t, s.Send([]byte("kept"), live.addr()))
		live.expect("kept")
	}
}

func TestControlLetsSocketsShareAPort(t *testing.T) {
	shared := option(unix.SO_REUSEPORT, 1)
	s := start(t, reactor.Config{SelectSets: 2})
	s.of(s.reactor.ListenPacketWith("udp", "127.0.0.1:0", handling(echo), shared))
	second, err := s.reactor.ListenPacketWith("udp", s.Addr().String(), handling(echo), shared)
	require.NoError(t, err)
	for range 64 {
		s.client().exchange("ping")
	}
	assert.Positive(t, s.Stats().Received)
	assert.Positive(t, second.Stats().Received)
}

func TestAnErrorOnTheSocketDoesNotEndIt(t *testing.T) {
	// Connected to itself, remote holds its port and refuses everyone else.
	remote, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer remote.Close()
	remoteAddr := remote.LocalAddr().(*net.UDPAddr).AddrPort()
	connect := func(to netip.AddrPort) {
		raw, err := remote.SyscallConn()
		require.NoError(t, err)
		require.NoError(t, socket.Control(raw, func(fd socket.FD) error {
			return unix.Connect(int(fd), &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())})
		}))
	}
	connect(remoteAddr)
	s := start(t, reactor.Config{})
	s.of(s.reactor.AdoptPacket(dial(t, remoteAddr).UDPConn, handling(echo)))
	require.NoError(t, s.Send([]byte("anyone?"), remoteAddr))
	s.awaitLog("connection refused")

	connect(s.addr())
	require.NoError(t, remote.SetDeadline(time.Now().Add(testkit.Patience)))
	(&client{UDPConn: remote, t: t}).exchange("now")
}
