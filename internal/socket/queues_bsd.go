//go:build unix && !linux

package socket

import (
	"runtime"

	"golang.org/x/sys/unix"
)

//revive:disable:exported The Linux file documents them.

// Numbers from sys/filio.h and sys/socket.h, which x/sys does not have for all of these systems.
const (
	fionread         = 0x4004667f
	fionwriteFreeBSD = 0x40046677
	soNwriteDarwin   = 0x1024
)

const FINSize = 0

func Unread(fd uintptr) int { return ioctl(fd, fionread) }

func Unacknowledged(fd uintptr) (n int) {
	switch runtime.GOOS {
	case "darwin", "ios":
		n, _ = Option(fd, unix.SOL_SOCKET, soNwriteDarwin)
	case "freebsd":
		n = ioctl(fd, fionwriteFreeBSD)
	}
	return n
}

func Unsent(uintptr) int { return 0 }

func ioctl(fd uintptr, request uint) int {
	n, _ := unix.IoctlGetInt(int(fd), request)
	return n
}
