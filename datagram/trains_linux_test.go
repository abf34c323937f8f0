package datagram_test

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// sized returns datagrams of these sizes, each with its own content.
func sized(sizes ...int) (datagrams []string) {
	for i, size := range sizes {
		datagrams = append(datagrams, strings.Repeat(fmt.Sprint(i, " "), size)[:size])
	}
	return datagrams
}

func equalSized(n, size int) []string { return sized(slices.Repeat([]int{size}, n)...) }

func answering(burst []string) datagram.Protocol {
	return handling(func(p *datagram.Packet) error {
		for _, d := range burst {
			if err := p.Reply([]byte(d)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *client) setUDPOption(name, value int) {
	raw, err := c.SyscallConn()
	require.NoError(c.t, err)
	require.NoError(c.t, udpOption(unix.IPPROTO_UDP, name, value)("", "", raw))
}

func udpOption(level, name, value int) func(_, _ string, raw syscall.RawConn) error {
	return func(_, _ string, raw syscall.RawConn) error {
		return socket.Control(raw, func(fd socket.FD) error { return unix.SetsockoptInt(int(fd), level, name, value) })
	}
}

func TestABurstKeepsItsOrderAndItsBoundaries(t *testing.T) {
	for name, burst := range map[string][]string{
		"equal":           equalSized(40, 1200),
		"too many":        equalSized(150, 10),
		"too many bytes":  equalSized(12, 8000),
		"shorter, longer": sized(5, 500, 500, 100, 100, 500, 501, 500, 1, 1),
		"empty":           sized(5, 5, 5, 0, 0, 0, 5, 5, 0),
	} {
		for _, to := range []string{"127.0.0.2", "::1"} {
			t.Run(name+" to "+to, func(t *testing.T) {
				s := start(t, reactor.Config{}).listen("udp", ":0", answering(burst))
				client := dial(t, netip.AddrPortFrom(netip.MustParseAddr(to), s.addr().Port()))
				require.NoError(t, client.SetReadBuffer(1<<20))
				client.send("go")
				client.expect(burst...)
				testkit.Until(t, "the count", func() bool { return s.Stats().Sent == uint64(len(burst)) })
			})
		}
	}
}

func TestBurstsToSeveralPeersLeaveAsTrains(t *testing.T) {
	s := serve(t, reactor.Config{}, handling(echo))
	clients := []*client{s.client(), s.client(), s.client()}
	for _, c := range clients {
		c.setUDPOption(unix.UDP_GRO, 1) // It then reads a train in one piece.
	}
	testkit.Until(t, "a train", func() bool {
		for range 8 {
			for _, c := range clients {
				require.NoError(t, s.Send([]byte("news"), c.addr()))
			}
		}
		reads := 0
		for _, c := range clients {
			for left := 8 * len("news"); left > 0; reads++ {
				n, err := c.Read(c.buf[:])
				require.NoError(t, err)
				left -= n
			}
		}
		return reads == len(clients)
	})
}

func TestABurstThatTheKernelRefusesAsATrainIsSentPlainly(t *testing.T) {
	for name, control := range map[string]func(_, _ string, raw syscall.RawConn) error{
		"over the MTU":     udpOption(unix.IPPROTO_IPV6, unix.IPV6_MTU, 1280),
		"with no checksum": udpOption(unix.SOL_SOCKET, unix.SO_NO_CHECK, 1),
	} {
		t.Run(name, func(t *testing.T) {
			burst := equalSized(10, 2000)
			s := start(t, reactor.Config{})
			s.of(s.reactor.ListenPacketWith("udp", ":0", answering(burst), reactor.PacketConfig{Control: control}))
			for _, to := range []string{"::1", "127.0.0.1"} {
				client := dial(t, netip.AddrPortFrom(netip.MustParseAddr(to), s.addr().Port()))
				client.send("go")
				client.expect(burst...)
			}
			assert.Zero(t, s.Stats().Unsent)
			assert.Empty(t, s.log.String())
		})
	}
}

func TestATrainIsHandledAsItsDatagrams(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		p := handling(echo)
		p.MaxSize = 1000 // It is a limit for each datagram.
		s := serve(t, cfg, p)
		client := s.client()
		burst := append(equalSized(50, 1000), "the rest")
		client.setUDPOption(unix.UDP_SEGMENT, 1000)
		client.send(strings.Join(burst, ""))
		client.expect(burst...)

		client.setUDPOption(unix.UDP_SEGMENT, 1001)
		client.send(strings.Repeat("x", 2*1001) + "fits")
		client.expect("fits")
		assert.EqualValues(t, 54, s.Stats().Received)
		assert.EqualValues(t, 2, s.Stats().Truncated)
	})
}

func TestAnAdoptedSocketIsLeftFitForAnotherProcess(t *testing.T) {
	conn, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	s := start(t, reactor.Config{})
	s.of(s.reactor.AdoptPacket(conn, handling(echo)))
	raw, err := conn.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, socket.Control(raw, func(fd socket.FD) error {
		gathers, err := unix.GetsockoptInt(int(fd), unix.IPPROTO_UDP, unix.UDP_GRO)
		assert.Zero(t, gathers)
		return err
	}))
}
