// Package kit holds the tools for writing a protocol that does more than cut its input into frames:
// one that joins fragments, inflates messages or multiplexes streams. Packages http1 and websocket
// are built with it. An ordinary handler needs none of it.
//
// A connection counts its own buffers against the Reactor's MaxBuffered, but cannot see what a
// protocol keeps. So keep bytes in a [Buffer], and stand for anything else with a [Memory]. Both ask
// before they take: while memory is short, the caller waits its turn, and the peer is held back.
//
// Start a stream's work with [Go], let it wait on a [Cond], bound its writes with a
// [WriteDeadline], and pass its panics to [ReportPanic].
//
// The zero value of each type is ready. None stores its connection, so that it can be pooled and
// costs an idle connection little. Pass the same one to each call until the value is empty again.
package kit

import (
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/goroutine"
)

// Go is [endpoint.Conn.Go] for work whose amount the protocol bounds itself. It does not count
// against GoLimit, so it never pauses the reading, and it does not keep the current message valid.
func Go(c *endpoint.Conn, f func() error) error { return c.Core().Go(f) }

// ReportPanic logs and counts a recovered value as if a callback had panicked, but leaves the
// connection open. Call it from the deferred function, so that the log has the stack. The result
// wraps [endpoint.ErrPanic].
func ReportPanic(c *endpoint.Conn, value any) error { return c.Core().ReportPanic(value) }

// AwaitsMemory reports whether c is not being read because it waits its turn for memory. A timer
// of the protocol's must not blame the peer then.
func AwaitsMemory(c *endpoint.Conn) bool { return c.Core().AwaitsMemory() }

// Untaken returns a figure for the output that the system has accepted and the peer has not. It
// changes while the peer reads, and is 0 if there is none or the system does not say.
func Untaken(c *endpoint.Conn) int { return c.Core().Untaken() }

// Codec returns c's current codec, or nil.
func Codec(c *endpoint.Conn) endpoint.Codec { return c.Core().Codec() }

// Enclose puts m between the wire and the middleware that an open connection has. If there is
// none, it does nothing and reports false.
func Enclose(c *endpoint.Conn, m endpoint.Middleware) bool { return c.Core().Enclose(m) }

// InCallback reports whether the caller is c's callback, which must not wait for c's next message.
// It takes microseconds.
func InCallback(c *endpoint.Conn) bool { return c.Core().InCallback() }

// Goroutine returns a number that only the calling goroutine has, so that a call can fail where it
// would wait for itself. It takes microseconds.
func Goroutine() uint64 { return uint64(goroutine.Current()) }
