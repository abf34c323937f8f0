package socket

import (
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// tickMillis is the length of the kernel's tick, which is also the step of its coarse clocks.
var tickMillis = sync.OnceValue(func() int {
	step := unix.Timespec{Nsec: 10e6} // the longest, should the call fail
	_ = unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &step)
	return int(step.Nano()+5e5) / 1e6
})

// MillisSinceInput returns at least how long ago a TCP socket last received data, and 0 for any
// other socket. The kernel counts the ticks that have begun since, which can be one too many.
func MillisSinceInput(fd uintptr) int {
	var info unix.TCPInfo
	size := uint32(unsafe.Sizeof(info))
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, fd, unix.IPPROTO_TCP, unix.TCP_INFO, uintptr(unsafe.Pointer(&info)), uintptr(unsafe.Pointer(&size)), 0)
	return max(int(info.Last_data_recv)-tickMillis(), 0)
}
