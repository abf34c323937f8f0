//go:build !faults

package fault

import "syscall"

// Inject returns how many of size bytes the call may move, or the error that it
// must fail with.
func Inject(_ Call, size int) (int, syscall.Errno) { return size, 0 }
