package socket

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ReleasePages gives the whole pages inside p back to the kernel. They read as zeros afterwards.
func ReleasePages(p []byte) {
	page := os.Getpagesize()
	skip := int(-uintptr(unsafe.Pointer(&p[0])) & uintptr(page-1))
	if size := (len(p) - skip) &^ (page - 1); size > 0 {
		_ = unix.Madvise(p[skip:skip+size], unix.MADV_DONTNEED) // Only advice.
	}
}
