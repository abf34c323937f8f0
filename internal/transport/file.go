package transport

import (
	"io"
	"syscall"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/socket"
)

const (
	// sendfileSize is the most that one call of sendfile is asked for.
	sendfileSize = 1 << 20
	// copySize is how much of a file is read at a time when it must be copied.
	copySize = 64 << 10
)

// File is an open file that stays usable after its owner has closed it: see [HoldFile].
type File struct {
	handle   uintptr
	readAt   func(p []byte, offset int64) (int, error)
	mustCopy bool
}

// FilePart is some of a file, on its way out. Either the socket has been offered it, or
// it is in Copy, to be written like any other bytes.
type FilePart struct {
	Sent
	Copy *buffer.Buffer
	// ReadErr is the file's error, which is io.ErrUnexpectedEOF if the range is no longer in it.
	ReadErr error
}

// FileSender returns a call that moves the first part of a range of f. The call may wait
// for a disk, so it is made without the lock. The transport must stay open meanwhile.
func (t *Transport) FileSender(buffers *buffer.Pool, f *File, offset, size int64) func() FilePart {
	fd := t.fd
	if t.stream() != nil || !t.Direct() {
		f.mustCopy = true
	}
	return func() FilePart {
		if !f.mustCopy {
			if part, ok := f.send(fd, offset, int(min(size, sendfileSize))); ok {
				return part
			}
			f.mustCopy = true
		}
		b := buffers.Get(int(min(size, copySize)))
		n, err := f.readAt(b.Spare()[:min(size, copySize)], offset)
		b.Extend(n)
		if n > 0 {
			return FilePart{Copy: b}
		}
		buffers.Put(b)
		if err == nil || err == io.EOF { //nolint:errorlint // ReadAt returns it bare
			err = io.ErrUnexpectedEOF
		}
		return FilePart{ReadErr: err}
	}
}

// send reports false for a file that sendfile does not work on, as some regular files are.
func (f *File) send(to socket.FD, offset int64, size int) (FilePart, bool) {
	switch n, errno := to.SendFile(f.handle, offset, size); {
	case errno == syscall.EINVAL || errno == syscall.ENOSYS || errno == syscall.EOPNOTSUPP:
		return FilePart{}, false
	case errno == 0 && n == 0:
		return FilePart{ReadErr: io.ErrUnexpectedEOF}, true
	case errno == 0 || errno == syscall.EAGAIN:
		return FilePart{Sent: Sent{Wire: n, Blocked: errno != 0}}, true
	default:
		return FilePart{Sent: Sent{Err: socketError("sendfile", errno)}}, true
	}
}
