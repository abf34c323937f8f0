//go:build !wine

package datagram_test

import (
	"bytes"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func option(name, value int) reactor.PacketConfig {
	return reactor.PacketConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		return socket.Control(raw, func(fd socket.FD) error { return socket.SetOption(uintptr(fd), syscall.SOL_SOCKET, name, value) })
	}}
}

func TestRepliesLeaveFromTheAddressThatWasAsked(t *testing.T) {
	for _, c := range []struct{ network, listen, ask string }{
		{"udp", "127.0.0.2:0", "127.0.0.2"},
		{"udp", "[::1]:0", "::1"},
		{"udp4", "0.0.0.0:0", "127.0.0.2"},
		{"udp6", "[::]:0", "::1"},
		{"udp", ":0", "127.0.0.3"},
		{"udp", ":0", "::1"},
	} {
		inBothModes(t, func(t *testing.T, cfg reactor.Config) {
			peers := make(chan datagram.Peer, 1)
			s := start(t, cfg).listen(c.network, c.listen, handling(func(p *datagram.Packet) error {
				defer func() { peers <- p.Peer() }()
				return p.Reply(fmt.Append(nil, p.RemoteAddr(), p.LocalAddr()))
			}))
			require.NotZero(t, s.addr().Port())
			asked := netip.AddrPortFrom(netip.MustParseAddr(c.ask), s.addr().Port())
			client := dial(t, asked)
			client.send("who")
			client.expect(fmt.Sprint(client.addr(), asked))

			peer := testkit.Receive(t, peers, "the peer")
			assert.Equal(t, client.addr(), peer.Addr())
			require.NoError(t, peer.Send([]byte("later")))
			client.expect("later")
		})
	}
}

func TestGatheredRepliesEachKeepTheirOwnAddress(t *testing.T) {
	gate := testkit.NewGate(t)
	s := start(t, reactor.Config{SelectSets: 1, Pool: oneWorker}).listen("udp", ":0", blockingOn("hold", gate))
	var clients []*client
	for i, ip := range []string{"127.0.0.2", "::1", "127.0.0.3", "127.0.0.1", "::1"} {
		clients = append(clients, dial(t, netip.AddrPortFrom(netip.MustParseAddr(ip), s.addr().Port())))
		clients[i].send("hold", ip)
	}
	s.awaitReceived(2 * len(clients))
	gate.Open()
	for _, c := range clients {
		c.expect("hold", c.RemoteAddr().(*net.UDPAddr).IP.String())
	}
}

func TestDatagramsOfEverySizeArriveWhole(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		for addr, largest := range map[string]int{"127.0.0.1:0": 65507, "[::1]:0": 65527} {
			s := start(t, cfg).listen("udp", addr, handling(echo))
			client, total := s.client(), uint64(0)
			for _, size := range []int{0, 1, 2048, 2049, largest} {
				client.exchange(string(testkit.Pattern(uint64(size), size)))
				total += uint64(size)
			}
			s.awaitIdle()
			want := datagram.Stats{Received: 5, ReceivedBytes: total, Sent: 5, SentBytes: total}
			assert.Equal(t, want, s.Stats())
			assert.Equal(t, []reactor.PacketStats{{Addr: s.Addr(), Stats: want}}, s.reactor.Stats().Packets)
			assert.Empty(t, s.log.String())
		}
	})
}

type complaining struct{ datagram.HandlerFunc }

func (complaining) OnTruncated(p *datagram.Packet, size int) error {
	return p.Reply(fmt.Appendf(nil, "%s... is %d bytes", p.Data, size))
}

func TestTruncationIsReportedAndNeverPassedOffAsWhole(t *testing.T) {
	s := serve(t, reactor.Config{}, datagram.Protocol{Handler: datagram.HandlerFunc(echo), MaxSize: 4})
	client := s.client()
	client.send("12345", "1234")
	client.expect("1234")
	assert.EqualValues(t, 1, s.Stats().Truncated)
	assert.Contains(t, s.log.String(), "its 5 bytes are over Protocol.MaxSize, which is 4")

	s = serve(t, reactor.Config{}, datagram.Protocol{Handler: complaining{echo}, MaxSize: 4})
	client = s.client()
	client.send("123456789", "ok")
	client.expect("1234... is 9 bytes", "ok")
	assert.EqualValues(t, 1, s.Stats().Truncated)
	assert.Empty(t, s.log.String())
}

// masking is a net.PacketConn that does more than its socket: it changes what passes through it.
type masking struct{ net.PacketConn }

func (m masking) ReadFrom(p []byte) (int, net.Addr, error) {
	n, from, err := m.PacketConn.ReadFrom(p)
	return copy(p, bytes.ToLower(p[:n])), from, err
}

func (m masking) WriteTo(p []byte, to net.Addr) (int, error) {
	return m.PacketConn.WriteTo(append(bytes.Clone(p), '!'), to)
}

func TestAnyPacketConnIsServedThroughItsOwnMethods(t *testing.T) {
	testkit.NoLeaks(t)
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	s := start(t, reactor.Config{})
	s.of(s.reactor.AdoptPacket(masking{conn}, datagram.Protocol{Handler: complaining{echo}, MaxSize: 4}))
	client := s.client()
	client.send("AHOY", "AVAST")
	client.expect("ahoy!", "avas... is 5 bytes!")
	assert.ErrorIs(t, s.Send(make([]byte, 65508), client.addr()), syscall.EMSGSIZE)

	client.send(numbered(100)...)
	require.NoError(t, s.Shutdown(t.Context()))
	for _, d := range numbered(100) {
		client.expect(d + "!")
	}
	assert.ErrorIs(t, s.Send(nil, client.addr()), net.ErrClosed)
	assert.ErrorIs(t, conn.Close(), net.ErrClosed)
}

type notUDP struct{ net.PacketConn }

func (notUDP) LocalAddr() net.Addr { return &net.UnixAddr{Net: "unixgram"} }

func TestAPacketConnWithoutIPAddressesIsRefused(t *testing.T) {
	_, err := start(t, reactor.Config{}).reactor.AdoptPacket(notUDP{}, handling(echo))
	assert.ErrorContains(t, err, "not a UDP socket")
}

func TestSendsThatReturnedBeforeAShutdownOrACloseArrive(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		for _, stop := range []func(*server) error{
			func(s *server) error { return s.Shutdown(t.Context()) },
			func(s *server) error { return s.reactor.Close() },
		} {
			s := serve(t, cfg, handling(echo))
			client := s.client()
			for _, d := range numbered(40) {
				require.NoError(t, s.Send([]byte(d), client.addr()))
			}
			require.NoError(t, stop(s))
			client.expect(numbered(40)...)
		}
	})
}

func TestAnyGoroutineMaySend(t *testing.T) {
	s := start(t, reactor.Config{}).listen("udp", ":0", handling(echo))
	var senders sync.WaitGroup
	var clients []*client
	for _, ip := range []string{"127.0.0.1", "::1", "127.0.0.1", "::1"} {
		c := dial(t, netip.AddrPortFrom(netip.MustParseAddr(ip), s.addr().Port()))
		clients = append(clients, c)
		senders.Go(func() {
			for _, d := range numbered(50) {
				assert.NoError(t, s.Send([]byte(d), c.addr()))
			}
		})
	}
	senders.Wait()
	for _, c := range clients {
		c.expect(numbered(50)...)
	}
}

func TestSendNamesWhatIsWrong(t *testing.T) {
	s := serve(t, reactor.Config{}, handling(echo))
	client := s.client()
	assert.ErrorIs(t, s.Send(make([]byte, 65508), client.addr()), syscall.EMSGSIZE)
	assert.ErrorContains(t, s.Send(nil, netip.AddrPort{}), "missing address")
	assert.ErrorContains(t, s.Send(nil, netip.MustParseAddrPort("[::1%no-such-link]:1")), `zone "no-such-link"`)
	assert.Error(t, s.Send(nil, netip.MustParseAddrPort("[::1]:9")), "an IPv4 socket does not reach IPv6")
	client.exchange("still here")
	s.awaitIdle()
	stats := s.Stats()
	assert.EqualValues(t, 2, stats.Unsent)
	assert.EqualValues(t, len("still here"), stats.SentBytes)
}

func TestAFailedListenLeavesNothing(t *testing.T) {
	testkit.NoLeaks(t)
	s := serve(t, reactor.Config{}, handling(echo))
	for want, p := range map[string]datagram.Protocol{
		"Protocol.Handler":        {},
		"Protocol.Handler is nil": handling(nil),
		"Protocol.MaxSize":        {Handler: datagram.HandlerFunc(echo), MaxSize: -1},
		"Protocol.Backlog":        {Handler: datagram.HandlerFunc(echo), Backlog: -1},
	} {
		_, err := s.reactor.ListenPacket("udp", "127.0.0.1:0", p)
		assert.ErrorContains(t, err, want)
	}
	_, err := s.reactor.ListenPacket("tcp", "127.0.0.1:0", handling(echo))
	assert.ErrorContains(t, err, "want udp, udp4 or udp6")
	_, err = s.reactor.ListenPacket("udp", s.Addr().String(), handling(echo))
	assert.ErrorIs(t, err, syscall.EADDRINUSE)
	_, err = s.reactor.ListenPacketWith("udp", "127.0.0.1:0", handling(echo), option(-1, 1))
	assert.ErrorIs(t, err, syscall.ENOPROTOOPT)
	assert.Len(t, s.reactor.Stats().Packets, 1)
}

func TestAdoptServesWhatWasWaitingAndClosesAtShutdown(t *testing.T) {
	conn, err := net.ListenUDP("udp", nil)
	require.NoError(t, err)
	port := conn.LocalAddr().(*net.UDPAddr).AddrPort().Port()
	client := dial(t, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.2"), port))
	client.send("early")

	s := start(t, reactor.Config{})
	_, err = s.reactor.AdoptPacketWith(conn, handling(echo), option(syscall.SO_REUSEADDR, 1))
	require.ErrorContains(t, err, "PacketConfig.Control")

	s.of(s.reactor.AdoptPacket(conn, handling(echo)))
	client.expect("early")
	client.exchange("late")
	require.NoError(t, s.Shutdown(t.Context()))
	assert.ErrorIs(t, conn.Close(), net.ErrClosed)
}

type sizeless struct{ datagram.Handler }

func (sizeless) OnTruncated(*datagram.Packet) error { return nil }

func TestOnTruncatedWithTheWrongSignatureIsRefused(t *testing.T) {
	_, err := start(t, reactor.Config{}).reactor.ListenPacket("udp", "127.0.0.1:0", datagram.Protocol{Handler: sizeless{handling(echo).Handler}})
	assert.ErrorContains(t, err, "OnTruncated")
}
