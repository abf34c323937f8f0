// Package kit holds the tools for writing a protocol that does more than cut its input into frames:
// one that joins fragments, inflates messages or multiplexes streams. Packages http1 and websocket
// are built with it. An ordinary handler needs none of it.
//
// A connection counts its own buffers against the Reactor's MaxBuffered, but cannot see what a
// protocol keeps. So keep bytes in a [Buffer], and stand for anything else with a [Memory]. Both ask
// before they take: while memory is short, the caller waits its turn, and the peer is held back.
//
// Start a stream's work with [Go], let it wait on a [Cond], bound its writes with a
// [WriteDeadline], and pass its panics to [endpoint.Conn.ReportPanic]. A [Carrier] puts one
// protocol inside another, and [Broadcast] sends each member of a Group bytes of its own.
//
// The zero value of each type is ready. None stores its connection, so that it can be pooled and
// costs an idle connection little. Pass the same one to each call until the value is empty again.
package kit

import (
	"context"
	"net"
	"reflect"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/internal/signature"
)

// Go is [endpoint.Conn.Go] for work whose amount the protocol bounds itself. It does not count
// against GoLimit, so it never pauses the reading, and it does not keep the current message valid.
func Go(c *endpoint.Conn, f func() error) error { return endpoint.Core().Go(c, f) }

// HasRoom reports whether c's output, and the Reactor's memory, have room for n more bytes now. If
// they have not, OnWritable follows when they may.
func HasRoom(c *endpoint.Conn, n int) bool { return endpoint.Core().HasRoom(c, n) }

// ForceSend is [endpoint.Conn.Send] for output that the protocol bounds itself, with [HasRoom] or
// otherwise. It never waits, is never refused for lack of room, and never pauses the reading.
func ForceSend(c *endpoint.Conn, msg []byte) error { return endpoint.Core().ForceSend(c, msg) }

// SendBulk is [endpoint.Conn.Send] for one piece of a large transfer that must not hold up other messages.
// It waits until nearly all output has left, whatever OutputLimit says, and every other write passes it
// meanwhile. So a ping or a reply is behind one piece at most. Pieces of 64 KiB or so are best.
// If ctx ends first, it sends nothing and returns ctx's error.
func SendBulk(ctx context.Context, c *endpoint.Conn, msg []byte) error {
	return endpoint.Core().SendBulk(ctx, c, msg)
}

// SetGoLimit changes c's GoLimit, for a protocol that learns only later how much it will run side
// by side. As in a Protocol, 0 means the default, which here is that Protocol's.
func SetGoLimit(c *endpoint.Conn, n int) { endpoint.Core().SetGoLimit(c, n) }

// Available returns how many bytes have arrived behind the current message, buffered or still in the
// kernel. Under TLS, those not yet decrypted count at their size on the wire. It works while a
// callback runs, and costs a system call.
func Available(c *endpoint.Conn) int { return endpoint.Core().Available(c) }

// DetachBuffered is [endpoint.Conn.Detach] for a caller that needs the connection's own type, such as
// *net.TCPConn or *tls.Conn. It returns the buffered input beside it, and that comes before
// whatever the connection gives. The addresses of a plain socket are its own, not a Preamble's.
func DetachBuffered(c *endpoint.Conn) (net.Conn, []byte, error) {
	return endpoint.Core().DetachBuffered(c)
}

// Disown is for a callback that has detached its connection, and goes on to serve that itself for
// a long time. The callback no longer counts against the pool's Max, and Shutdown waits neither
// for it nor for the OnClose that follows it.
func Disown(c *endpoint.Conn) error { return endpoint.Core().Disown(c) }

// AwaitsMemory reports whether c is not being read because it waits its turn for memory. A timer
// of the protocol's must not blame the peer then.
func AwaitsMemory(c *endpoint.Conn) bool { return endpoint.Core().AwaitsMemory(c) }

// NeedInput says whether work that holds memory waits for c's later messages. That memory would never
// come back if c waited for it. So while memory is short, such connections take turns in which they are
// read, and their calls of Go start, whatever that takes. The protocol must bound both.
func NeedInput(c *endpoint.Conn, needed bool) { endpoint.Core().NeedInput(c, needed) }

// Untaken returns about how much output the system has accepted and the peer has not, or 0 if it
// does not say. A change shows that a slow peer is still reading, so a timer can spare it.
func Untaken(c *endpoint.Conn) int { return endpoint.Core().Untaken(c) }

// Codec returns c's current codec, or nil, for a protocol that keeps its state there or wraps the user's.
func Codec(c *endpoint.Conn) endpoint.Codec { return endpoint.Core().Codec(c) }

// Enclose puts m between the wire and the middleware that an open connection has, so that a
// protocol can notice what that drops. If there is none, it does nothing and reports false.
func Enclose(c *endpoint.Conn, m endpoint.Middleware) bool { return endpoint.Core().Enclose(c, m) }

// InCallback reports whether the caller is c's callback, which must not wait for c's next message.
// It takes microseconds.
func InCallback(c *endpoint.Conn) bool { return endpoint.Core().InCallback(c) }

// Goroutine returns a number that only the calling goroutine has, so that a call can fail where it
// would wait for itself. It takes microseconds.
func Goroutine() uint64 { return uint64(goroutine.Current()) }

// SignatureCheck is for a protocol whose handlers have optional callbacks. It returns a function that
// refuses a handler whose method has the name of one in these interfaces, and could never be called
// as that. The function remembers its verdict on each type.
func SignatureCheck(optional ...reflect.Type) func(handler any) error {
	return signature.For(optional...).Check
}
