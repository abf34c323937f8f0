//go:build linux || darwin

package socket

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// The IPv4 control message is struct in_pktinfo: an interface, a source and a destination.
const (
	info4                                    = unix.IP_PKTINFO
	info4Size, info4Source, info4Destination = 12, 4, 8
	// info4OnIPv6 says that an IPv6 socket takes it too, for its IPv4 peers.
	info4OnIPv6 = runtime.GOOS != "darwin" && runtime.GOOS != "ios"
)
