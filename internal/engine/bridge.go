package engine

import (
	"net"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/socket"
)

// Packages endpoint and datagram set these when they are initialized, and package reactor
// calls them. Exported constructors would show in the public API. Their types mention
// those packages' own, which this one cannot import, so reactor asserts them.
var (
	// NewConnSet makes the set of connections of one Connector, or of those that are dialed.
	NewConnSet func(e *Engine, executor Executor) any
	// NewPacketServer makes the server of one UDP socket.
	NewPacketServer func(e *Engine, set int, executor Executor) any
)

// BuffersOf returns the pool of an *endpoint.Conn's Reactor. Package endpoint sets it. A protocol
// that borrows there leaves no idle buffers of its own resident while memory is tight.
var BuffersOf func(conn any) *buffer.Pool

// Package client needs these of an *endpoint.Conn, to give each reply to the right call whatever the
// user's Open has set up. Package endpoint sets them.
var (
	// CodecOf returns its endpoint.Codec, or nil.
	CodecOf func(conn any) any
	// InCallback reports whether the caller is its callback. It takes microseconds while one runs.
	InCallback func(conn any) bool
	// Enclose puts an endpoint.Middleware between the wire and those that an open connection
	// has. If there are none, it does nothing and reports false.
	Enclose func(conn, middleware any) bool
)

// UntakenOf returns a figure for the output that an *endpoint.Conn has sent and its peer has not
// taken, or 0 if there is none or the system does not say. Package endpoint sets it.
var UntakenOf func(conn any) int

// Admission is a Connector's limits on connections, and its reply to those over them.
type Admission struct {
	MaxConns, MaxConnsPerSource int
	BusyReply                   []byte
	// AllowDirect serves the peers that the Preamble does not expect a header from.
	AllowDirect bool
}

// Addresses is the two ends of a new connection. One from our own accept has them in the
// compact form, and any other as net.Addr values.
type Addresses struct {
	Peer socket.Addr
	// Bound is the local address, if the listener has more than one.
	Bound         socket.Addr
	Local, Remote net.Addr
}
