package epoll

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/internal/fault"
)

// Supported says whether this system has epoll.
const Supported = true

const allSet = unix.EPOLLIN | unix.EPOLLOUT | unix.EPOLLPRI | unix.EPOLLRDHUP | unix.EPOLLET

// Event is one descriptor's readiness. Its layout differs between architectures.
type Event unix.EpollEvent

// Token says whose event this is.
func (e *Event) Token() Token { return Token{uint32(e.Fd), uint32(e.Pad)} }

// Poller is an epoll instance and the eventfd that wakes it.
type Poller struct {
	fd, wake int
	file     *os.File
	raw      syscall.RawConn

	// Any goroutine may call Add, Delete and Wake. They hold this for reading, so that Close
	// cannot free a descriptor's number under them.
	closing sync.RWMutex
	closed  bool
}

// Open creates a Poller, or leaves nothing behind.
func Open() (*Poller, error) { return create((*Poller).addWake) }

func create(setUp func(*Poller) error) (*Poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	// NewFile hands only a non-blocking descriptor to Go's poller.
	err = unix.SetNonblock(fd, true)
	p := &Poller{fd: fd, wake: -1, file: os.NewFile(uintptr(fd), "epoll")}
	if err == nil {
		err = p.nest()
	}
	if err == nil {
		err = setUp(p)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *Poller) nest() (err error) {
	if err = p.file.SetReadDeadline(time.Time{}); err != nil {
		return fmt.Errorf("the runtime's poller refused an epoll descriptor: %w", err)
	}
	p.raw, err = p.file.SyscallConn()
	return err
}

func (p *Poller) addWake() (err error) {
	if p.wake, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	// Edge-triggered, each write is an event, so the counter is never read.
	return p.control(fault.EpollAdd, unix.EPOLL_CTL_ADD, p.wake, unix.EPOLLIN|unix.EPOLLET, Token{})
}

// Add watches fd for every condition.
func (p *Poller) Add(fd int, t Token) error {
	return p.control(fault.EpollAdd, unix.EPOLL_CTL_ADD, fd, allSet, t)
}

// Delete stops watching fd. Closing fd is not enough while a duplicate lives.
func (p *Poller) Delete(fd int) error {
	return p.control(fault.EpollDelete, unix.EPOLL_CTL_DEL, fd, 0, Token{})
}

func (p *Poller) control(call fault.Call, op, fd int, events uint32, t Token) error {
	p.closing.RLock()
	defer p.closing.RUnlock()
	if p.closed {
		return os.ErrClosed
	}
	_, err := fault.Inject(call, 0)
	if err == 0 {
		event := unix.EpollEvent{Events: events, Fd: int32(t.Slot), Pad: int32(t.Generation)}
		_, _, err = syscall.RawSyscall6(unix.SYS_EPOLL_CTL, uintptr(p.fd), uintptr(op), uintptr(fd), uintptr(unsafe.Pointer(&event)), 0, 0)
	}
	if err != 0 {
		return os.NewSyscallError("epoll_ctl", err)
	}
	return nil
}

// Poll fills events with what is ready now, and returns how many it filled.
func (p *Poller) Poll(events []Event) int {
	for {
		var n uintptr
		_, err := fault.Inject(fault.EpollWait, 0)
		if err == 0 {
			n, _, err = syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
		}
		if err == 0 {
			return int(n)
		}
		if err != unix.EINTR {
			// The other errors mean that someone closed our descriptor.
			panic(os.NewSyscallError("epoll_pwait", err))
		}
	}
}

// Wait calls poll at once, and again after each new event, until poll returns
// true or the deadline passes. A poll that returns false must have called Poll
// until it came back short: older events cause no further call.
func (p *Poller) Wait(poll func(uintptr) bool) (expired bool) {
	return p.raw.Read(poll) != nil
}

// SetDeadline bounds Wait. The zero time removes the bound.
func (p *Poller) SetDeadline(t time.Time) {
	_ = p.file.SetReadDeadline(t) // Open has seen it work.
}

// Wake causes an event with the zero Token.
func (p *Poller) Wake() {
	p.closing.RLock()
	defer p.closing.RUnlock()
	if p.closed {
		return
	}
	one := uint64(1)
	// It could fail only after 2⁶⁴ calls.
	_, _, _ = syscall.RawSyscall(unix.SYS_WRITE, uintptr(p.wake), uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
}

// Close releases both descriptors.
func (p *Poller) Close() error {
	p.closing.Lock()
	p.closed = true
	p.closing.Unlock()
	if p.wake >= 0 {
		_ = unix.Close(p.wake)
	}
	return p.file.Close()
}
