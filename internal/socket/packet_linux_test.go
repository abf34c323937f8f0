package socket

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

// These destinations cannot be reached over loopback, so the kernel's part is made up.
func TestRepliesNeverLeaveFromAGroupAddress(t *testing.T) {
	v4 := func(to, local string) []byte {
		return unix.PktInfo4(&unix.Inet4Pktinfo{Addr: netip.MustParseAddr(to).As4(), Spec_dst: netip.MustParseAddr(local).As4()})
	}
	v6 := func(to string) []byte {
		return unix.PktInfo6(&unix.Inet6Pktinfo{Addr: netip.MustParseAddr(to).As16(), Ifindex: 999999})
	}
	for _, c := range []struct {
		name, want string
		controls   []byte
	}{
		{"broadcast", "192.0.2.1", v4("255.255.255.255", "192.0.2.1")},
		{"dual-stack broadcast", "192.0.2.1", slices.Concat(v6("::ffff:192.0.2.255"), v4("192.0.2.255", "192.0.2.1"))},
		{"multicast from before the option", "invalid IP", v4("224.0.0.251", "0.0.0.0")},
		{"IPv6 multicast", "invalid IP", v6("ff02::fb")},
		{"link-local", "fe80::1%999999", v6("fe80::1")},
		{"behind another option", "2001:db8::1", slices.Concat(unix.UnixRights(1), v6("2001:db8::1"))},
		{"cut short", "invalid IP", v6("2001:db8::1")[:unix.CmsgLen(4)]},
	} {
		var aligned ControlSpace
		controls := aligned.Bytes()[:len(c.controls)]
		copy(controls, c.controls)
		assert.Equal(t, c.want, Destination(controls).AddrPort().Addr().String(), c.name)
	}
}
