//go:build !faults

package fault

import (
	"sync"
	"syscall"
)

// SharedMutex is a lock that all of a Reactor's shards share. Tests count how often one is taken.
type SharedMutex = sync.Mutex

// Inject returns how many of size bytes the call may move, or the error that it
// must fail with.
func Inject(_ Call, size int) (int, syscall.Errno) { return size, 0 }
