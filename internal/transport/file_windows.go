package transport

import (
	"errors"
	"os"
	"syscall"
)

// HoldFile calls use with f, which stays open until use returns, even if it is closed meanwhile.
//
// It makes a second handle, because on Windows closing a file waits for those who use the first.
func HoldFile(f *os.File, use func(*File)) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var dup syscall.Handle
	closed := raw.Control(func(handle uintptr) {
		self, _ := syscall.GetCurrentProcess() // It cannot fail.
		err = syscall.DuplicateHandle(self, syscall.Handle(handle), self, &dup, 0, false, syscall.DUPLICATE_SAME_ACCESS)
	})
	if err = errors.Join(closed, err); err != nil {
		return err
	}
	second := os.NewFile(uintptr(dup), f.Name())
	defer second.Close()
	use(&File{readAt: second.ReadAt, mustCopy: true})
	return nil
}
