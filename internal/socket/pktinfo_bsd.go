//go:build unix && !linux && !darwin

package socket

import "golang.org/x/sys/unix"

// The IPv4 control message is an address alone. IP_SENDSRCADDR has the same number.
const (
	info4                                    = unix.IP_RECVDSTADDR
	info4Size, info4Source, info4Destination = 4, 0, 0
	info4OnIPv6                              = false
)
