//go:build unix

package transport

import (
	"os"
	"syscall"
)

// HoldFile calls use with f, which stays open until use returns, even if it is closed meanwhile.
//
// It keeps a reference to f's own descriptor. A duplicate would do harm: closing any
// descriptor of a file drops all of the process's POSIX locks on it.
func HoldFile(f *os.File, use func(*File)) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) {
		use(&File{handle: fd, readAt: func(p []byte, offset int64) (int, error) {
			for {
				if n, err := syscall.Pread(int(fd), p, offset); err != syscall.EINTR {
					return max(n, 0), os.NewSyscallError("pread", err)
				}
			}
		}})
	})
}
