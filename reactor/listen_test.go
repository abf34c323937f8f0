package reactor_test

import (
	"fmt"
	"net"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestBothEndsKnowTheirRealAddresses(t *testing.T) {
	s := start(t, reactor.Config{})
	tell := handling(func(c *endpoint.Conn, _ []byte) error {
		return c.Send(fmt.Append(nil, c.LocalAddr(), c.RemoteAddr(), c.RemoteAddrPort()))
	})
	for _, c := range []struct {
		network, addr string
		hosts         []string
	}{
		{"tcp", "127.0.0.1:0", []string{"127.0.0.1"}},
		{"tcp", "[::1]:0", []string{"::1"}},
		{"tcp4", "localhost:0", []string{"127.0.0.1"}},
		{"tcp4", "0.0.0.0:0", []string{"127.0.0.1", "127.0.0.2"}},
		{"tcp6", "[::]:0", []string{"::1"}},
		{"tcp", ":0", []string{"127.0.0.2", "::1", "127.0.0.3"}},
	} {
		connector, err := s.Listen(c.network, c.addr, tell)
		require.NoError(t, err)
		port := strconv.Itoa(connector.Addr().(*net.TCPAddr).Port)
		for _, host := range c.hosts {
			peer := dialWith(t, net.Dialer{}, "tcp", net.JoinHostPort(host, port))
			peer.Send("?")
			peer.Expect(fmt.Sprint(peer.RemoteAddr(), peer.LocalAddr(), peer.LocalAddr()))
			peer.Finish()
		}
	}
}

func TestSeveralAcceptorsTakeEachConnectionOnce(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		s := start(t, cfg)
		c := s.listenWith(echo, reactor.ConnectorConfig{Acceptors: 4})
		var peers []*testkit.Peer
		for range 200 {
			peers = append(peers, dial(t, c.Addr()))
		}
		for i, p := range peers {
			p.Exchange(strconv.Itoa(i))
			p.Finish()
		}
		require.NoError(t, drain(c))
		assert.EqualValues(t, len(peers), c.Stats().Accepted)
	})
}

func openPerSet(s server) (open []int) {
	for _, set := range s.Stats().SelectSets {
		open = append(open, set.Open)
	}
	return open
}

func TestRoundRobinIgnoresLoadAndLeastConnectionsFillsTheGap(t *testing.T) {
	for balance, want := range map[reactor.Balance][]int{reactor.RoundRobin: {4, 1, 4}, reactor.LeastConnections: {3, 3, 3}} {
		s := start(t, reactor.Config{SelectSets: 3, Balance: balance})
		addr := s.listen(echo).Addr()
		var peers []*testkit.Peer
		for range 9 {
			peers = append(peers, served(dial(t, addr)))
		}
		require.Equal(t, []int{3, 3, 3}, openPerSet(s))
		for i := 1; i < len(peers); i += 3 {
			peers[i].Finish()
		}
		s.awaitOpen(6)
		for range 3 {
			served(dial(t, addr))
		}
		assert.Equal(t, want, openPerSet(s))
	}
}

// doorman turns away every other client. It embeds the listener's own type, and so has all its methods.
type doorman struct{ *net.TCPListener }

func (d doorman) Accept() (net.Conn, error) {
	unwanted, err := d.TCPListener.Accept()
	if err != nil {
		return nil, err
	}
	_ = unwanted.Close()
	return d.TCPListener.Accept()
}

func TestAdoptHonoursAWrappedListenersOwnAccept(t *testing.T) {
	l, err := net.Listen("tcp", anyPort)
	require.NoError(t, err)
	c, err := start(t, reactor.Config{}).Adopt(doorman{l.(*net.TCPListener)}, echo)
	require.NoError(t, err)
	for range 2 {
		dial(t, c.Addr()).ExpectEOF()
		served(dial(t, c.Addr()))
	}
	assert.EqualValues(t, 2, c.Stats().Accepted)
}

func TestAFailedAdoptLeavesTheListenerToItsOwner(t *testing.T) {
	s := start(t, reactor.Config{})
	l, err := net.Listen("tcp", anyPort)
	require.NoError(t, err)
	_, err = s.Adopt(l, endpoint.Protocol{})
	assert.ErrorContains(t, err, "Handler")
	_, err = s.AdoptWith(l, echo, reactor.ConnectorConfig{Control: func(string, string, syscall.RawConn) error { return nil }})
	assert.ErrorContains(t, err, "ConnectorConfig.Control")
	require.NoError(t, l.Close())
	_, err = s.Adopt(l, echo)
	assert.ErrorIs(t, err, net.ErrClosed)
}
