package epoll

import (
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Watcher is a second epoll instance that holds a Poller's own. A goroutine that waits on it
// is woken by the Poller's events only while it is armed, and takes none of them away.
type Watcher struct {
	outer *Poller
	inner int
}

// Watch returns a Watcher of p that is not armed. Close it before p.
func (p *Poller) Watch() (*Watcher, error) {
	w := &Watcher{inner: p.fd}
	_, err := create(func(outer *Poller) error {
		w.outer = outer
		return os.NewSyscallError("epoll_ctl", unix.EpollCtl(outer.fd, unix.EPOLL_CTL_ADD, p.fd, new(unix.EpollEvent)))
	})
	return w, err
}

// Arm says whether the Poller's events are to end a Wait, those that it holds already too.
func (w *Watcher) Arm(on bool) {
	var event unix.EpollEvent
	if on {
		event.Events = unix.EPOLLIN
	}
	// Changing a registration allocates nothing, so it cannot fail.
	_, _, _ = syscall.RawSyscall6(unix.SYS_EPOLL_CTL, uintptr(w.outer.fd), unix.EPOLL_CTL_MOD, uintptr(w.inner), uintptr(unsafe.Pointer(&event)), 0, 0)
}

// Wait returns when there is an event while it is armed, or at the deadline. It reports false after Close.
func (w *Watcher) Wait() (open bool) {
	err := w.outer.raw.Read(func(uintptr) bool {
		var event [1]Event
		return w.outer.Poll(event[:]) > 0
	})
	return err == nil || errors.Is(err, os.ErrDeadlineExceeded)
}

// SetDeadline bounds Wait. The zero time removes the bound.
func (w *Watcher) SetDeadline(t time.Time) { w.outer.SetDeadline(t) }

// Close releases the descriptor.
func (w *Watcher) Close() error { return w.outer.Close() }

// WakeRuntimeMonitor wakes the thread that preempts goroutines, and that polls the network while
// every other is busy. In an idle process it sleeps until the next timer, and of all that a
// request does, only a system call that the scheduler is told of wakes it.
func (*Watcher) WakeRuntimeMonitor() { _, _, _ = syscall.Syscall(unix.SYS_GETPID, 0, 0, 0) }
