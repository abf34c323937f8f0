package memnet

import (
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"
)

func TestConnKeepsTheContractOfNetConn(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		a, b := pair(loopback(1), loopback(2))
		return a, b, func() { _, _ = a.Close(), b.Close() }, nil
	})
}

func TestCloseOverUnreadInputIsAResetBehindTheBytes(t *testing.T) {
	a, b := pair(loopback(1), loopback(2))
	_, _ = a.Write([]byte("unread"))
	_, _ = b.Write([]byte("last"))
	require.NoError(t, b.Close())
	got, err := io.ReadAll(a)
	require.Equal(t, "last", string(got))
	require.ErrorIs(t, err, syscall.ECONNRESET)
}

func TestOnlyTheSecondWriteToAClosedPeerFails(t *testing.T) {
	a, b := pair(loopback(1), loopback(2))
	require.NoError(t, b.Close())
	_, err := a.Write([]byte("first"))
	require.NoError(t, err)
	_, err = a.Write([]byte("second"))
	require.ErrorIs(t, err, syscall.EPIPE)
}
