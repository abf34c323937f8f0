// Package goroutine tells goroutines apart.
//
// Conn.Write is the same call from a handler and from anywhere else, yet the
// two differ once the output is full: a handler pauses its own reading, and a
// worker gives up its place in the pool while it waits, there or in Read.
package goroutine

import (
	"runtime"
	"sync"

	"github.com/petermattis/goid"
)

// ID identifies a goroutine for the life of the process. No goroutine has ID 0.
type ID int64

// Current returns the caller's ID.
func Current() ID {
	if !layoutKnown() {
		return fromTrace()
	}
	return ID(goid.Get())
}

// goid reads a field of the runtime's, which a later Go may move. A wrong ID would
// mix up workers, so such a build must be slow rather than wrong.
var layoutKnown = sync.OnceValue(func() bool { return ID(goid.Get()) == fromTrace() })

// fromTrace has the whole stack formatted, which costs more than a request does.
func fromTrace() ID {
	var buf [32]byte
	return ID(goid.ExtractGID(buf[:runtime.Stack(buf[:], false)]))
}
