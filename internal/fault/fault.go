// Package fault is the seam through which tests make system calls fail, and count locks.
// Without the build tag "faults" it compiles to nothing.
package fault

// Call names a system call that a test can disturb.
type Call uint8

// The calls that ask Inject first.
const (
	Accept Call = iota
	Recv
	Send
	SendFile
	Shutdown
	EpollAdd
	EpollDelete
	EpollWait
)
