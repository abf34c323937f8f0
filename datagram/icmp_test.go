package datagram_test

import (
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/socket"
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
