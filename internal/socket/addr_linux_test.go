package socket

import (
	"net"
	"net/netip"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestAnAddressSurvivesTheKernelsForm(t *testing.T) {
	loopback, err := net.InterfaceByName("lo")
	require.NoError(t, err)
	for text, want := range map[string]string{
		"127.0.0.1:258":          "127.0.0.1:258",
		"[::ffff:127.0.0.1]:258": "127.0.0.1:258",
		"[::1]:65535":            "[::1]:65535",
		"[fe80::1%lo]:1":         "[fe80::1%lo]:1",
		"[fe80::1%999999]:1":     "[fe80::1%999999]:1",

		"[fe80::1%" + strconv.Itoa(loopback.Index) + "]:1": "[fe80::1%lo]:1",
	} {
		addr, err := AddrFrom(netip.MustParseAddrPort(text))
		require.NoError(t, err)
		var raw unix.RawSockaddrAny
		addr.toKernel(&raw)
		assert.Equal(t, want, fromKernel(&raw).AddrPort().String())
	}
}

func TestAnotherFamilyHasNoAddress(t *testing.T) {
	a, _ := pair(t)
	assert.Zero(t, a.LocalAddr())
	assert.False(t, a.LocalAddr().AddrPort().IsValid())
	assert.Empty(t, a.PeerName())
}
