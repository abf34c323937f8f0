package socket

import (
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/internal/fault"
)

// Recv reads into p. It returns 0 and no error at the end of the stream, and
// reports whether the socket may hold more.
func (fd FD) Recv(p []byte) (n int, more bool, err syscall.Errno) {
	for {
		var r uintptr
		if n, err = fault.Inject(fault.Recv, len(p)); err == 0 {
			r, _, err = syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(n), 0, 0, 0)
		}
		if err == 0 {
			afterRecv(fd)
		}
		if err != unix.EINTR {
			return count(r, err), int(r) == n, err
		}
	}
}

// RecvUnix is Recv for a Unix socket, where a read also stops short at
// ancillary data. The kernel closes any descriptors that came with it.
func (fd FD) RecvUnix(p []byte) (n int, more bool, err syscall.Errno) {
	for {
		var r uintptr
		piece := unix.Iovec{Base: &p[0]}
		msg := unix.Msghdr{Iov: &piece, Iovlen: 1}
		if n, err = fault.Inject(fault.Recv, len(p)); err == 0 {
			piece.SetLen(n)
			r, _, err = syscall.RawSyscall(unix.SYS_RECVMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), 0)
		}
		if err == 0 {
			afterRecv(fd)
		}
		if err != unix.EINTR {
			return count(r, err), int(r) == n || msg.Flags&unix.MSG_CTRUNC != 0, err
		}
	}
}

// Sendv writes as much of the first MaxPieces pieces as fits.
func (fd FD) Sendv(pieces [][]byte) (n int, err syscall.Errno) {
	beforeSend()
	if len(pieces) != 1 {
		return fd.sendmsg(pieces[:min(len(pieces), MaxPieces)])
	}
	for p := pieces[0]; ; {
		var r uintptr
		if n, err = fault.Inject(fault.Send, len(p)); err == 0 {
			r, _, err = syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(n), unix.MSG_NOSIGNAL, 0, 0)
		}
		if err != unix.EINTR {
			return count(r, err), err
		}
	}
}

func (fd FD) sendmsg(pieces [][]byte) (int, syscall.Errno) {
	const most = 1 << 30
	for {
		var r uintptr
		left, err := fault.Inject(fault.Send, most)
		if err == 0 {
			var vector [MaxPieces]unix.Iovec
			for i, p := range pieces {
				n := min(len(p), left)
				left -= n
				vector[i].Base = unsafe.SliceData(p)
				vector[i].SetLen(n)
			}
			msg := unix.Msghdr{Iov: &vector[0]}
			msg.SetIovlen(len(pieces))
			r, _, err = syscall.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&msg)), unix.MSG_NOSIGNAL)
		}
		if err != unix.EINTR {
			return count(r, err), err
		}
	}
}

// SendFile writes up to size bytes of file from offset. It may wait for the disk.
func (fd FD) SendFile(file uintptr, offset int64, size int) (int, syscall.Errno) {
	for {
		n, err := fault.Inject(fault.SendFile, size)
		if err == 0 {
			var failure error
			n, failure = unix.Sendfile(int(fd), int(file), &offset, n)
			err, _ = failure.(syscall.Errno) //nolint:errorlint // x/sys returns it bare
		}
		if err != unix.EINTR {
			return count(uintptr(n), err), err
		}
	}
}

// CloseWrite sends FIN after what the kernel holds.
func (fd FD) CloseWrite() syscall.Errno {
	_, err := fault.Inject(fault.Shutdown, 0)
	if err == 0 {
		_, _, err = syscall.RawSyscall(unix.SYS_SHUTDOWN, uintptr(fd), unix.SHUT_WR, 0)
	}
	return err
}

// Close releases the descriptor, which Linux does even when it reports an error.
func (fd FD) Close() { _, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(fd), 0, 0) }

// Reset closes the socket so that the peer sees a reset, not an end of stream.
func (fd FD) Reset() {
	_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
	fd.Close()
}

// Arrived is at least Unread. That count stops at urgent data, so then this is the most
// that the socket can hold.
func (fd FD) Arrived() int {
	if !fd.poll(unix.POLLPRI) {
		return Unread(uintptr(fd))
	}
	most, _ := fd.ReceiveQueue()
	return most
}

// Readable reports whether a read would not wait. For a listener, that is an Accept, which
// costs several times more than this if it finds no connection.
func (fd FD) Readable() bool { return fd.poll(unix.POLLIN) }

func (fd FD) poll(events int16) bool {
	var now unix.Timespec
	watched := unix.PollFd{Fd: int32(fd), Events: events}
	n, _, _ := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&watched)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return n != 0 // A call that a signal has interrupted counts as yes.
}

// Dup returns a second descriptor for the same open file.
func (fd FD) Dup() (FD, error) {
	dup, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	return FD(dup), os.NewSyscallError("fcntl", err)
}

// Dup takes a descriptor of our own from a file, a listener or a connection.
func Dup(owner syscall.Conn) (dup FD, err error) {
	raw, err := owner.SyscallConn()
	if err != nil {
		return -1, err
	}
	err = Control(raw, func(fd FD) (err error) {
		dup, err = fd.Dup()
		return err
	})
	return dup, err
}

func count(r uintptr, err syscall.Errno) int {
	if err != 0 {
		return 0
	}
	return int(r)
}

// Conn returns the socket as a net.Conn with a descriptor of its own.
func (fd FD) Conn() (net.Conn, error) {
	dup, err := fd.Dup()
	if err != nil {
		return nil, err
	}
	file := dup.File()
	defer file.Close()
	return net.FileConn(file)
}
