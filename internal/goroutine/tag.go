package goroutine

import (
	"reflect"
	"runtime"
	"sync/atomic"
)

// A Tag marks the goroutine that is inside its Call. Unlike an ID it is quick to set, and takes none
// of the runtime's locks: Call spells it out in frames of the stack, one for each bit. No Tag is 0.
type Tag uint64

var lastTag atomic.Uint64

// NewTag returns a Tag that is unique in the process. Reuse it, since the first are the shortest.
func NewTag() Tag { return Tag(lastTag.Add(1)) }

// Call calls f.
func (t Tag) Call(f func()) { spell(t, f) }

func spell(rest Tag, f func()) {
	switch {
	case rest == 1:
		end(f)
	case rest&1 == 0:
		zero(rest>>1, f)
	default:
		one(rest>>1, f)
	}
}

//go:noinline
func zero(rest Tag, f func()) { spell(rest, f) }

//go:noinline
func one(rest Tag, f func()) { spell(rest, f) }

//go:noinline
func end(f func()) { f() }

// CurrentTag returns the Tag of the innermost Call that the caller is in, or 0. It walks the
// stack, which takes microseconds.
func CurrentTag() (t Tag) {
	stack := make([]uintptr, 64)
	for runtime.Callers(1, stack) == len(stack) {
		stack = make([]uintptr, 4*len(stack))
	}
	zeroName, oneName, endName := nameOf(zero), nameOf(one), nameOf(end)
	for frames, more := runtime.CallersFrames(stack), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		switch {
		case frame.Function == endName && t != 0:
			return t
		case frame.Function == endName:
			t = 1
		case frame.Function == zeroName:
			t <<= 1
		case frame.Function == oneName:
			t = t<<1 | 1
		}
	}
	return t
}

func nameOf[F any](f F) string { return runtime.FuncForPC(reflect.ValueOf(f).Pointer()).Name() }
