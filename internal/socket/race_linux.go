//go:build race

package socket

import (
	"runtime"
	"syscall"
	"unsafe"
)

// Package syscall tells the race detector that every write comes before every later read. Raw
// calls do not, so users' tests would get false reports. The address that stands for this order
// is private to package syscall, so it is reached through calls that move no bytes.

func beforeSend(pieces [][]byte) {
	for _, p := range pieces {
		runtime.RaceReadRange(unsafe.Pointer(unsafe.SliceData(p)), len(p))
	}
	_, _ = syscall.Write(-1, nil) // It tells the detector before it fails.
}

func afterRecv(fd FD, received []byte) {
	runtime.RaceWriteRange(unsafe.Pointer(unsafe.SliceData(received)), len(received))
	_, _ = syscall.Read(int(fd), nil) // It tells the detector only if it succeeds, which this does on any socket.
}
