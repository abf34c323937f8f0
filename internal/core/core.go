// Package core is what package kit needs of an endpoint.Conn beyond its public methods.
package core

import (
	"context"

	"github.com/wharf/wharf/internal/buffer"
)

// Conn is a connection as package kit sees it. Any goroutine may call any method. The type
// parameters stand for the types of package endpoint, which imports this one.
type Conn[Codec, Middleware any] interface {
	// Reserve waits its turn for n bytes of MaxBuffered. whole says that the job needs no more.
	Reserve(ctx context.Context, n int, whole bool) error
	// TryReserve takes n bytes only if they can be spared now.
	TryReserve(n int) bool
	// Take counts n bytes without asking.
	Take(n int)
	// Release gives back what those three have counted. That ends the job which Reserve began, so
	// a buffer that grows reserves only the difference.
	Release(n int)

	// Buffers returns the Reactor's pool.
	Buffers() *buffer.Pool
	// UseAsMessage says that the message which Decode is about to return lies in b. Calls of Go
	// then keep b instead of a copy, and it must go back through Free.
	UseAsMessage(b *buffer.Buffer)
	// Free gives b back to the pool, once no call of Go keeps it.
	Free(b *buffer.Buffer)

	// Go is endpoint.Conn.Go for work that the protocol bounds itself, and that does not use the
	// current message. It never pauses the reading.
	Go(f func() error) error
	// AwaitPeer runs wait, which only the peer's progress ends. Meanwhile the caller takes no place
	// under a pool's Max, and the peer is to blame for the memory that is reserved.
	AwaitPeer(wait func())

	// Codec returns the current codec, or nil.
	Codec() Codec
	// Untaken returns a figure for the output that has been sent and that the peer has not taken,
	// or 0 if there is none or the system does not say.
	Untaken() int
	// InCallback reports whether the caller is the connection's callback. It takes microseconds while one runs.
	InCallback() bool
	// Enclose puts m between the wire and the middleware that an open connection has. If there is
	// none, it does nothing and reports false.
	Enclose(m Middleware) bool
}
