package goroutine

import (
	"runtime"
	"slices"
)

// Mark calls f, in a frame that MayBeMarked can find.
//
//go:noinline
func Mark(f func() error) error { return f() }

// markSite is where Mark's f returns to.
var markSite = func() uintptr {
	var site [1]uintptr
	_ = Mark(func() error {
		runtime.Callers(2, site[:])
		return nil
	})
	return site[0]
}()

// MayBeMarked reports false if the caller is not inside Mark. It costs a small part of what Current
// does and takes no lock, so it can spare most callers that.
func MayBeMarked() bool {
	var stack [32]uintptr
	depth := runtime.Callers(2, stack[:])
	return depth == len(stack) || slices.Contains(stack[:depth], markSite)
}
