package load

import (
	"bytes"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// Backend stands behind a proxy. Once a Target names it, it echoes from within the load's own loop,
// which costs the load's core less than a second process would. Until then the kernel accepts its
// connections, and nobody reads them.
type Backend struct {
	Addr     string
	listener int
	unsent   map[int][]byte // by descriptor; every open connection has an entry
}

// NewBackend listens on a free loopback port.
func NewBackend() (*Backend, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	err = errors.Join(unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.Bind(fd, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}), unix.Listen(fd, unix.SOMAXCONN))
	at, nameErr := unix.Getsockname(fd)
	if err = errors.Join(err, nameErr); err != nil {
		unix.Close(fd)
		return nil, fmt.Errorf("the backend: %w", err)
	}
	return &Backend{Addr: fmt.Sprint("127.0.0.1:", at.(*unix.SockaddrInet4).Port), listener: fd, unsent: map[int][]byte{}}, nil
}

// Close closes the listener and every connection.
func (b *Backend) Close() {
	unix.Close(b.listener)
	for fd := range b.unsent {
		unix.Close(fd)
	}
}

// watchBackend tags the events with ^fd, which is negative, to tell them from the clients'.
func watchBackend(epoll, op, fd int, events uint32) error {
	return unix.EpollCtl(epoll, op, fd, &unix.EpollEvent{Events: events, Fd: ^int32(fd)})
}

// serve handles one level-triggered event. A connection is not read while it has unsent bytes.
func (b *Backend) serve(epoll, fd int, buf []byte) error {
	if fd == b.listener {
		return b.accept(epoll)
	}
	var n int
	var err error
	out := b.unsent[fd]
	wasFull := len(out) > 0
	if !wasFull {
		n, err = transfer(unix.SYS_RECVFROM, fd, buf)
		out = buf[:n]
	}
	if len(out) > 0 {
		n, err = transfer(unix.SYS_SENDTO, fd, out)
		out = out[n:]
	}
	switch {
	case err != nil: // the proxy hung up; if that was wrong, a client will miss its reply
		delete(b.unsent, fd)
		return unix.Close(fd)
	case wasFull:
		b.unsent[fd] = out
		if len(out) == 0 {
			return watchBackend(epoll, unix.EPOLL_CTL_MOD, fd, unix.EPOLLIN)
		}
	case len(out) > 0:
		b.unsent[fd] = bytes.Clone(out)
		return watchBackend(epoll, unix.EPOLL_CTL_MOD, fd, unix.EPOLLOUT)
	}
	return nil
}

func (b *Backend) accept(epoll int) error {
	for {
		fd, _, err := unix.Accept4(b.listener, unix.SOCK_CLOEXEC)
		if errors.Is(err, unix.EAGAIN) {
			return nil
		}
		if err == nil {
			b.unsent[fd] = nil
			err = watchBackend(epoll, unix.EPOLL_CTL_ADD, fd, unix.EPOLLIN)
		}
		if err != nil {
			return err
		}
	}
}
