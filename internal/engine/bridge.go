package engine

import (
	"net"

	"github.com/wharf/wharf/internal/socket"
)

// Packages endpoint and datagram set these when they are initialized, and package reactor
// calls them. Exported constructors would show in the public API. Their types mention
// those packages' own, which this one cannot import, so reactor asserts them.
var (
	// NewConnSet makes the set of connections of one Connector, or of those that are dialed.
	NewConnSet func(e *Engine, executor Executor) any
)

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
