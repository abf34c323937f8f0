package transport

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

var reOpenFile = windows.NewLazySystemDLL("kernel32.dll").NewProc("ReOpenFile")

// HoldFile calls use with f, which stays open until use returns, even if it is closed meanwhile.
//
// It makes a second handle, because on Windows closing a file waits for those who use the first.
func HoldFile(f *os.File, use func(*File)) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var handle windows.Handle
	closed := raw.Control(func(first uintptr) { handle, err = secondHandle(windows.Handle(first)) })
	if err = errors.Join(closed, err); err != nil {
		return err
	}
	second := os.NewFile(uintptr(handle), f.Name())
	defer second.Close()
	use(&File{readAt: second.ReadAt, mustCopy: true})
	return nil
}

// secondHandle opens the file again if it may. A duplicate shares the first's position, which
// ReadAt moves for a moment on Windows.
func secondHandle(first windows.Handle) (second windows.Handle, err error) {
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	if reopened, _, _ := reOpenFile.Call(uintptr(first), windows.GENERIC_READ, share, 0); windows.Handle(reopened) != windows.InvalidHandle {
		return windows.Handle(reopened), nil
	}
	self := windows.CurrentProcess()
	err = windows.DuplicateHandle(self, first, self, &second, 0, false, windows.DUPLICATE_SAME_ACCESS)
	return second, err
}
