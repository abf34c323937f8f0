package socket

import (
	"bytes"
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func pair(t *testing.T) (a, b FD) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	a, b = FD(fds[0]), FD(fds[1])
	t.Cleanup(a.Close)
	t.Cleanup(b.Close)
	return a, b
}

type received struct {
	data string
	more bool
	err  syscall.Errno
}

func receive(recv func([]byte) (int, bool, syscall.Errno), size int) received {
	p := make([]byte, size)
	n, more, err := recv(p)
	return received{string(p[:n]), more, err}
}

func TestRecvTellsMoreFromDrainedFromEnded(t *testing.T) {
	a, b := pair(t)
	assert.Equal(t, received{err: unix.EAGAIN}, receive(b.Recv, 4))
	_, err := a.Sendv([][]byte{[]byte("abcdef")})
	require.Zero(t, err)
	assert.Equal(t, 6, Unread(uintptr(b)))
	assert.Positive(t, Unacknowledged(uintptr(a)))
	assert.Equal(t, received{"abcd", true, 0}, receive(b.Recv, 4))
	assert.Equal(t, received{"ef", false, 0}, receive(b.Recv, 4))
	assert.Zero(t, Unacknowledged(uintptr(a)))
	require.Zero(t, a.CloseWrite())
	assert.Equal(t, received{}, receive(b.Recv, 4))
	_, err = a.Sendv([][]byte{[]byte("late")})
	assert.Equal(t, unix.EPIPE, err)
}

func TestAReadThatStopsAtAncillaryDataSaysThatThereIsMore(t *testing.T) {
	a, b := pair(t)
	require.NoError(t, unix.Sendmsg(int(a), []byte("one"), unix.UnixRights(0), nil, 0))
	_, err := a.Sendv([][]byte{[]byte("two")})
	require.Zero(t, err)
	assert.Equal(t, received{"one", true, 0}, receive(b.RecvUnix, 64))
	assert.Equal(t, received{"two", false, 0}, receive(b.RecvUnix, 64))
}

func TestSendvTakesItsFirstPiecesInOrder(t *testing.T) {
	a, b := pair(t)
	pieces := [][]byte{nil}
	for i := range 2 * MaxPieces {
		pieces = append(pieces, []byte{byte(i)})
	}
	n, err := a.Sendv(pieces)
	require.Zero(t, err)
	want := bytes.Join(pieces[:MaxPieces], nil)
	assert.Len(t, want, n)
	assert.Equal(t, string(want), receive(b.Recv, 1024).data)
}

func TestAFullSocketTakesPartAndThenNothing(t *testing.T) {
	a, _ := pair(t)
	bulk := make([]byte, 16<<20)
	n, err := a.Sendv([][]byte{bulk})
	require.Zero(t, err)
	assert.Less(t, n, len(bulk))
	n, err = a.Sendv([][]byte{bulk})
	assert.Equal(t, unix.EAGAIN, err)
	assert.Zero(t, n)
}

func TestSendFileSendsARangeAndLeavesTheFilesOffset(t *testing.T) {
	path := t.TempDir() + "/file"
	require.NoError(t, os.WriteFile(path, []byte("0123456789"), 0o600))
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	fd, err := Dup(file)
	require.NoError(t, err)
	defer fd.Close()

	a, b := pair(t)
	_, errno := a.SendFile(uintptr(fd), 3, 4)
	require.Zero(t, errno)
	assert.Equal(t, "3456", receive(b.Recv, 64).data)
	all, err := io.ReadAll(file)
	require.NoError(t, err)
	assert.Len(t, all, 10)
}

func TestAnAcceptedSocketIsTunedNonBlockingAndNotInherited(t *testing.T) {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer l.Close()
	listener, err := Dup(l)
	require.NoError(t, err)
	defer listener.Close()
	require.NoError(t, listener.Tune())
	_, _, errno := listener.Accept(false)
	require.Equal(t, unix.EAGAIN, errno)
	assert.False(t, listener.Readable())

	client, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	defer client.Close()
	_, _ = unix.Poll([]unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}, 10_000)
	assert.True(t, listener.Readable())
	fd, peer, errno := listener.Accept(false)
	require.Zero(t, errno)
	assert.Equal(t, client.LocalAddr().String(), peer.AddrPort().String())
	assert.Equal(t, l.Addr().String(), fd.LocalAddr().AddrPort().String())

	must := func(value int, err error) int { require.NoError(t, err); return value }
	assert.NotZero(t, must(unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NODELAY)))
	assert.NotZero(t, must(unix.GetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE)))
	assert.NotZero(t, must(unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0))&unix.O_NONBLOCK)
	assert.NotZero(t, must(unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0))&unix.FD_CLOEXEC)

	fd.Reset()
	require.NoError(t, client.SetDeadline(time.Now().Add(10*time.Second)))
	_, err = client.Read(make([]byte, 1))
	assert.ErrorIs(t, err, unix.ECONNRESET)
}

func TestReleasePagesTouchesNothingOutsideItsSlice(t *testing.T) {
	page := os.Getpagesize()
	all := bytes.Repeat([]byte{1}, 8*page)
	from, to := page+1, 5*page-1
	ReleasePages(all[from:to])
	assert.NotContains(t, all[:from], byte(0))
	assert.NotContains(t, all[to:], byte(0))
	assert.GreaterOrEqual(t, bytes.Count(all, []byte{0}), 2*page)
}
