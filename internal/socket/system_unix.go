//go:build unix

package socket

import "golang.org/x/sys/unix"

const askInfo6, info6 = unix.IPV6_RECVPKTINFO, unix.IPV6_PKTINFO

type controlHeader = unix.Cmsghdr

func controlLen(body int) int   { return unix.CmsgLen(body) }
func controlSpace(body int) int { return unix.CmsgSpace(body) }

// Option reads a socket option that is an integer.
func Option(fd uintptr, level, name int) (int, error) {
	return unix.GetsockoptInt(int(fd), level, name)
}

// SetOption sets one.
func SetOption(fd uintptr, level, name, value int) error {
	return unix.SetsockoptInt(int(fd), level, name, value)
}

// Named returns err, which package syscall's names match already. On Windows they do not.
func Named(err error) error { return err }

// Disconnected is 1 if the socket has no peer any more, as after a reset, and otherwise 0.
func Disconnected(fd uintptr) int {
	if _, err := unix.Getpeername(int(fd)); err != nil {
		return 1
	}
	return 0
}

// PendingError takes the number of the socket's pending error, or 0.
func PendingError(fd uintptr) int {
	errno, _ := Option(fd, unix.SOL_SOCKET, unix.SO_ERROR)
	return errno
}
