// Package core is what package kit needs of an endpoint.Conn beyond its public methods.
package core

import (
	"context"
	"net"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/transport"
)

// Conn is a connection as package kit sees it. Any goroutine may call any method. The type
// parameters stand for the types of package endpoint, which imports this one.
type Conn[Codec, Middleware any] interface {
	// Reserve waits its turn for n bytes of MaxBuffered. whole says that the job needs no more.
	Reserve(ctx context.Context, n int, whole bool) error
	// TryReserve takes n bytes only if they can be spared now.
	TryReserve(n int) bool
	// Take counts n bytes without asking. A negative n gives back what it or TryReserve has counted.
	Take(n int)
	// Release gives back what Reserve has counted. The connection keeps its place in line until
	// all of that is back, so a buffer that grows reserves only the difference.
	Release(n int)
	// NeedInput says whether work that holds memory waits for later messages. Meanwhile neither the
	// reading nor calls of Go wait for memory, which might never come back. The protocol must bound both.
	NeedInput(needed bool)
	// AwaitsMemory reports whether the reading is paused for memory.
	AwaitsMemory() bool

	// Buffers returns the Reactor's pool.
	Buffers() *buffer.Pool
	// UseAsMessage says that the codec makes its next message in b. Calls of Go then keep b instead
	// of a copy. It must go back through Free, or else the connection frees it after OnClose.
	UseAsMessage(b *buffer.Buffer)
	// Free gives b back to the pool, once no call of Go keeps it.
	Free(b *buffer.Buffer)

	// Go is endpoint.Conn.Go for work that the protocol bounds itself, and that does not use the
	// current message. It never pauses the reading.
	Go(f func() error) error
	// Await runs wait, and meanwhile the caller takes no place under a pool's Max. With forPeer,
	// the peer is to blame for the memory that Reserve has counted.
	Await(forPeer bool, wait func())
	// SendBulk is the Conn's, but sends nothing and returns ctx's error if that ends first.
	SendBulk(ctx context.Context, msg []byte) error

	// Package kit documents these four.
	SetGoLimit(n int)
	Available() int
	DetachBuffered() (net.Conn, []byte, error)
	Disown() error

	// Carry puts the rest of the connection into the frames of carrier.
	Carry(carrier transport.Carrier) error
	// LeaveGroups takes the connection out of every Group.
	LeaveGroups()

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

// Group is an endpoint.Group as package kit sees it, which documents the method.
type Group[Codec any] interface {
	Broadcast(bytesFor func(member Codec) (p []byte, backlog int)) error
}
