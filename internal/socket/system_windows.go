package socket

import (
	"errors"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// The IPv4 control message is IN_PKTINFO: an address and an interface.
const (
	info4                                    = windows.IP_PKTINFO
	info4Size, info4Source, info4Destination = 8, 0, 0
	info4OnIPv6                              = true
	askInfo6, info6                          = windows.IPV6_PKTINFO, windows.IPV6_PKTINFO
)

type controlHeader windows.WSACMSGHDR

func (h *controlHeader) SetLen(n int) { h.Len = uintptr(n) }

func controlLen(body int) int { return int(unsafe.Sizeof(controlHeader{})) + body }

func controlSpace(body int) int {
	const align = int(unsafe.Alignof(controlHeader{}))
	return controlLen((body + align - 1) &^ (align - 1))
}

// Option reads a socket option that is an integer.
func Option(fd uintptr, level, name int) (int, error) {
	return windows.GetsockoptInt(windows.Handle(fd), level, name)
}

// SetOption sets one.
func SetOption(fd uintptr, level, name, value int) error {
	return windows.SetsockoptInt(windows.Handle(fd), level, name, value)
}

// Named returns err so that errors.Is finds its usual name in it, such as syscall.ECONNRESET.
// On Windows those names are numbers that Go has made up, and that no call returns.
func Named(err error) error {
	code, _ := errors.AsType[syscall.Errno](err)
	if name := usualName(code); name != 0 && !errors.Is(err, name) {
		return namedError{err, name}
	}
	return err
}

func usualName(code syscall.Errno) syscall.Errno {
	switch code {
	case windows.WSAECONNRESET, windows.WSAECONNABORTED, windows.ERROR_NETNAME_DELETED:
		return syscall.ECONNRESET // Which of these a reset gives depends on the call that meets it.
	case windows.WSAECONNREFUSED, windows.ERROR_CONNECTION_REFUSED:
		return syscall.ECONNREFUSED
	case windows.WSAENOTCONN:
		return syscall.ENOTCONN
	case windows.WSAESHUTDOWN:
		return syscall.EPIPE
	case windows.WSAETIMEDOUT:
		return syscall.ETIMEDOUT
	case windows.WSAEADDRINUSE:
		return syscall.EADDRINUSE
	case windows.WSAEADDRNOTAVAIL:
		return syscall.EADDRNOTAVAIL
	case windows.WSAEMSGSIZE:
		return syscall.EMSGSIZE
	case windows.WSAEHOSTUNREACH:
		return syscall.EHOSTUNREACH
	case windows.WSAENETUNREACH:
		return syscall.ENETUNREACH
	}
	return 0
}

type namedError struct {
	error
	name syscall.Errno
}

func (e namedError) Error() string        { return e.error.Error() + " (" + e.name.Error() + ")" }
func (e namedError) Unwrap() error        { return e.error }
func (e namedError) Is(target error) bool { return target == error(e.name) }

// Disconnected is 1 if the socket has no peer any more, and otherwise 0.
func Disconnected(fd uintptr) int {
	if _, err := windows.Getpeername(windows.Handle(fd)); err != nil {
		return 1
	}
	return 0
}

// Unread returns how many bytes have arrived, and wait to be read.
func Unread(fd uintptr) int {
	const fionread = 0x4004667f
	var n, size uint32
	_ = windows.WSAIoctl(windows.Handle(fd), fionread, nil, 0, (*byte)(unsafe.Pointer(&n)), 4, &size, nil, 0)
	return int(n)
}

// FINSize is 0, like Unacknowledged.
const FINSize = 0

// Unacknowledged is 0, since Windows does not say.
func Unacknowledged(uintptr) int { return 0 }

// Unsent is 0 likewise.
func Unsent(uintptr) int { return 0 }

// PendingError takes the number of the socket's pending error, or 0.
func PendingError(fd uintptr) int {
	const soError = 0x1007
	errno, _ := Option(fd, windows.SOL_SOCKET, soError)
	return errno
}
