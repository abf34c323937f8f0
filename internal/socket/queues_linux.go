package socket

import "golang.org/x/sys/unix"

// FINSize is what a FIN adds to Unacknowledged.
const FINSize = 1

// Unread returns how many bytes have arrived, and wait to be read.
func Unread(fd uintptr) int { return ioctl(fd, unix.SIOCINQ) }

// Unacknowledged measures what was sent and has not been taken: over TCP the bytes and the FIN, over
// a Unix socket the memory not yet read. It is 0 if the system does not say.
func Unacknowledged(fd uintptr) int { return ioctl(fd, unix.SIOCOUTQ) }

// Unsent returns how many bytes of a TCP socket have not been sent even once, or 0 likewise.
func Unsent(fd uintptr) int { return ioctl(fd, unix.SIOCOUTQNSD) }

// LimitUnsent sets TCP_NOTSENT_LOWAT. The connection works without it, so an error is ignored.
func LimitUnsent(fd uintptr, n int) { _ = SetOption(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, n) }

func ioctl(fd uintptr, request uint) int {
	n, _ := unix.IoctlGetUint32(int(fd), request)
	return int(n)
}
