package reactor_test

import (
	"fmt"
	"net"
	"os"
	"strconv"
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

// socketPath is short, as a socket's must be, whatever the test is called.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "wharf")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir + "/s"
}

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

func TestSourceHashSpreadsUnixPeers(t *testing.T) {
	s := start(t, reactor.Config{SelectSets: 2, Balance: reactor.SourceHash})
	c, err := s.Listen("unix", socketPath(t), echo)
	require.NoError(t, err)
	served(dial(t, c.Addr()))
	served(dial(t, c.Addr()))
	assert.Equal(t, []int{1, 1}, openPerSet(s))
}

func TestAUnixSocketsFileIsRemovedOnceAndOnlyWhileItIsOurs(t *testing.T) {
	s, path := start(t, reactor.Config{}), socketPath(t)
	listen := func() *reactor.Connector {
		c, err := s.Listen("unix", path, echo)
		require.NoError(t, err)
		served(dial(t, c.Addr())).Finish()
		return c
	}
	first := listen()
	require.NoError(t, drain(first))
	require.NoFileExists(t, path)

	second := listen()
	require.NoError(t, drain(first))
	require.FileExists(t, path)

	require.NoError(t, os.Remove(path))
	third := listen()
	require.NoError(t, drain(second))
	served(dial(t, third.Addr()))
	require.NoError(t, s.Close())
	assert.NoFileExists(t, path)
}

func TestARelativeSocketPathIsRemovedAfterAChdir(t *testing.T) {
	s, dir := start(t, reactor.Config{}), t.TempDir()
	t.Chdir(dir)
	c, err := s.Listen("unix", "s", echo)
	require.NoError(t, err)
	require.FileExists(t, dir+"/s")
	t.Chdir(t.TempDir())
	require.NoError(t, drain(c))
	assert.NoFileExists(t, dir+"/s")
}

func TestOnlyAStaleSocketFileIsReplaced(t *testing.T) {
	s, path := start(t, reactor.Config{}), socketPath(t)
	other, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path+".txt", []byte("precious"), 0o600))
	require.NoError(t, os.Mkdir(path+".d", 0o700))
	refused := func(name string) {
		before, err := os.Lstat(name)
		require.NoError(t, err)
		_, err = s.Listen("unix", name, echo)
		assert.ErrorIs(t, err, syscall.EADDRINUSE, name)
		after, err := os.Lstat(name)
		require.NoError(t, err)
		assert.True(t, os.SameFile(before, after), name)
	}
	refused(path)
	refused(path + ".txt")
	refused(path + ".d")

	other.SetUnlinkOnClose(false)
	require.NoError(t, other.Close())
	require.NoError(t, os.Symlink(path, path+".link"))
	refused(path + ".link")
	c, err := s.Listen("unix", path, echo)
	require.NoError(t, err)
	served(dial(t, c.Addr()))
}

func TestAnAbstractNameIsHeldUntilShutdown(t *testing.T) {
	s, name := start(t, reactor.Config{}), "@"+socketPath(t)
	c, err := s.Listen("unix", name, echo)
	require.NoError(t, err)
	served(dial(t, c.Addr())).Finish()
	_, err = s.Listen("unix", name, echo)
	require.ErrorIs(t, err, syscall.EADDRINUSE)
	require.NoError(t, drain(c))
	_, err = s.Listen("unix", name, echo)
	assert.NoError(t, err)
}

func TestAdoptServesTheBacklogAndLeavesASharedListenerWorking(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		for network, addr := range map[string]string{"tcp": anyPort, "unix": socketPath(t)} {
			l, err := net.Listen(network, addr)
			require.NoError(t, err)
			file, err := l.(interface{ File() (*os.File, error) }).File()
			require.NoError(t, err)
			shared, err := net.FileListener(file)
			require.NoError(t, err)
			require.NoError(t, file.Close())

			early := dial(t, l.Addr())
			old := start(t, cfg)
			_, err = old.Adopt(l, echo)
			require.NoError(t, err)
			served(early).Finish()
			require.NoError(t, drain(old))
			assert.ErrorIs(t, l.Close(), net.ErrClosed)

			between := dial(t, l.Addr())
			_, err = start(t, cfg).Adopt(shared, echo)
			require.NoError(t, err)
			served(between)
		}
	})
}

func TestAFailedAdoptLeavesTheListenerToItsOwner(t *testing.T) {
	s := start(t, reactor.Config{})
	l, err := net.Listen("tcp", anyPort)
	require.NoError(t, err)
	_, err = s.Adopt(l, endpoint.Protocol{})
	assert.ErrorContains(t, err, "Handler")
	_, err = s.AdoptWith(l, echo, reusePort)
	assert.ErrorContains(t, err, "ConnectorConfig.Control")
	require.NoError(t, l.Close())
	_, err = s.Adopt(l, echo)
	assert.ErrorIs(t, err, net.ErrClosed)
}

var reusePort = reactor.ConnectorConfig{Control: func(_, _ string, raw syscall.RawConn) error {
	return socket.Control(raw, func(fd socket.FD) error { return unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
}}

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
