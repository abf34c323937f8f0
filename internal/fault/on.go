//go:build faults

package fault

import (
	"sync"
	"sync/atomic"
	"syscall"
)

// Plan decides the fate of one call, as Inject describes. Any goroutine may call it.
type Plan func(call Call, size int) (int, syscall.Errno)

var plan atomic.Pointer[Plan]

// Set applies p to the whole process until restore is called.
func Set(p Plan) (restore func()) {
	plan.Store(&p)
	return func() { plan.Store(nil) }
}

// Inject returns how many of size bytes the call may move, or the error that it
// must fail with.
func Inject(call Call, size int) (int, syscall.Errno) {
	if p := plan.Load(); p != nil {
		return (*p)(call, size)
	}
	return size, 0
}

// SharedLocks counts the times that any SharedMutex has been locked.
var SharedLocks atomic.Int64

// SharedMutex is a lock that all of a Reactor's shards share.
type SharedMutex struct{ sync.Mutex }

// Lock locks m, and counts that.
func (m *SharedMutex) Lock() {
	SharedLocks.Add(1)
	m.Mutex.Lock()
}
