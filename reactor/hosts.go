package reactor

import (
	"context"
	"net"
	"net/netip"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/socket"
)

// These name what endpoint.NewHost and datagram.NewHost return, whose types are
// unexported so that they stay out of the public API.

type streamHost interface {
	Configure(endpoint.Protocol, endpoint.Preamble, engine.Limits) error
	Bind(local net.Addr)
	Accept(set int, fd socket.FD, peer socket.Addr, how engine.Handover) engine.Job
	Attach(ctx context.Context, set int, fd socket.FD, local, remote net.Addr, p endpoint.Protocol) (*endpoint.Conn, error)

	Announce()
	Settle() bool
	Drain() <-chan struct{}
	Abort(cause error) int

	Stats() endpoint.Stats
	SetStats(set int) endpoint.Stats
	Conns() []endpoint.ConnInfo
}

type packetHost interface {
	Send(data []byte, to netip.AddrPort) error
	Drain() <-chan struct{}
	Abort() int
	Stats() datagram.Stats
}
