package socket

import (
	"math"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/internal/fault"
)

// Accept takes one connection from a listener. It passes over the errors that
// concern only a connection that has already gone, as accept(2) asks.
//
// Whoever shares a listener can make it blocking, and os/exec does when it passes
// one to a child. So a shared one is made non-blocking again, and the scheduler is
// told of the call in case that comes too early.
func (fd FD) Accept(shared bool) (FD, Addr, syscall.Errno) {
	const flags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	for {
		var (
			conn uintptr
			peer unix.RawSockaddrAny
			size uint32 = unix.SizeofSockaddrAny
		)
		_, err := fault.Inject(fault.Accept, 0)
		if err == 0 && shared {
			_ = unix.SetNonblock(int(fd), true) // If it fails, so does accept4.
			conn, _, err = unix.Syscall6(unix.SYS_ACCEPT4, uintptr(fd), uintptr(unsafe.Pointer(&peer)), uintptr(unsafe.Pointer(&size)), flags, 0, 0)
		} else if err == 0 {
			conn, _, err = syscall.RawSyscall6(unix.SYS_ACCEPT4, uintptr(fd), uintptr(unsafe.Pointer(&peer)), uintptr(unsafe.Pointer(&size)), flags, 0, 0)
		}
		switch err {
		case 0:
			return FD(conn), fromKernel(&peer), 0
		case unix.EINTR, unix.ECONNABORTED, unix.ENETDOWN, unix.EPROTO, unix.ENOPROTOOPT,
			unix.EHOSTDOWN, unix.ENONET, unix.EHOSTUNREACH, unix.ENETUNREACH:
		default:
			return -1, Addr{}, err
		}
	}
}

// File hands fd over to Go's poller, which takes only a non-blocking descriptor.
func (fd FD) File() *os.File {
	_ = unix.SetNonblock(int(fd), true) // If it fails, so do the file's deadlines.
	return os.NewFile(uintptr(fd), "socket")
}

// Tune turns on TCP_NODELAY, and keep-alive with package net's timing. Accepted
// sockets inherit both from their listener, which saves calls per connection.
func (fd FD) Tune() error {
	for _, option := range [...]struct{ level, name, value int }{
		{unix.IPPROTO_TCP, unix.TCP_NODELAY, 1},
		{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1},
		{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 15},
		{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 15},
		{unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 9},
	} {
		if err := unix.SetsockoptInt(int(fd), option.level, option.name, option.value); err != nil {
			return os.NewSyscallError("setsockopt", err)
		}
	}
	return nil
}

// Limit returns how many descriptors the process may hold.
func Limit() (int, error) {
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, math.MaxInt32)), os.NewSyscallError("getrlimit", err)
}
