//go:build unix

package reactor_test

import (
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestSourceHashSpreadsUnixPeers(t *testing.T) {
	s := start(t, reactor.Config{SelectSets: 2, Balance: reactor.SourceHash})
	c, err := s.Listen("unix", testkit.SocketPath(t), echo)
	require.NoError(t, err)
	served(dial(t, c.Addr()))
	served(dial(t, c.Addr()))
	assert.Equal(t, []int{1, 1}, openPerSet(s))
}

func TestAUnixSocketsFileIsRemovedOnceAndOnlyWhileItIsOurs(t *testing.T) {
	s, path := start(t, reactor.Config{}), testkit.SocketPath(t)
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
	s, path := start(t, reactor.Config{}), testkit.SocketPath(t)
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

// A socket that is bound and does not listen refuses connections, as one with a full backlog does on macOS.
func TestLiveSocketThatRefusesConnectionsIsNotReplaced(t *testing.T) {
	s, path := start(t, reactor.Config{}), testkit.SocketPath(t)
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	defer syscall.Close(fd)
	require.NoError(t, syscall.Bind(fd, &syscall.SockaddrUnix{Name: path}))
	_, err = net.Dial("unix", path)
	require.ErrorIs(t, err, syscall.ECONNREFUSED)

	_, err = s.Listen("unix", path, echo)
	assert.ErrorIs(t, err, syscall.EADDRINUSE)
}

func TestAdoptServesTheBacklogAndLeavesASharedListenerWorking(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		for network, addr := range map[string]string{"tcp": anyPort, "unix": testkit.SocketPath(t)} {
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

func TestAStoppedReactorTakesNothingNew(t *testing.T) {
	testkit.NoLeaks(t)
	s, path := start(t, reactor.Config{}), testkit.SocketPath(t)
	require.NoError(t, drain(s))
	_, err := s.Listen("unix", path, echo)
	assert.ErrorIs(t, err, net.ErrClosed)
	assert.NoFileExists(t, path)
	_, err = s.Dial(t.Context(), "tcp", silent(t), echo)
	assert.ErrorIs(t, err, net.ErrClosed)
	assert.Empty(t, s.Conns())
	assert.NoError(t, s.Serve(t.Context()))
}

func TestAPeersNameCannotForgeALineOfTheDump(t *testing.T) {
	s, path := start(t, reactor.Config{}), testkit.SocketPath(t)
	_, err := s.Listen("unix", path, echo)
	require.NoError(t, err)
	served(dialWith(t, net.Dialer{LocalAddr: &net.UnixAddr{Net: "unix", Name: path + "\nforged"}}, "unix", path))
	var dump strings.Builder
	require.NoError(t, s.Dump(&dump))
	assert.Contains(t, dump.String(), `\nforged"`)
	assert.Equal(t, 2, strings.Count(dump.String(), "\n"))
}

func TestAMissingPathIsNamedByListenAndByDial(t *testing.T) {
	testkit.NoLeaks(t)
	s := start(t, reactor.Config{})
	_, err := s.Listen("unix", testkit.SocketPath(t)+"/below", echo)
	assert.ErrorIs(t, err, syscall.ENOENT)
	_, err = s.Dial(t.Context(), "unix", testkit.SocketPath(t), echo)
	assert.ErrorIs(t, err, syscall.ENOENT)
}
