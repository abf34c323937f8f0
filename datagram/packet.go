package datagram

import (
	"net/netip"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/socket"
)

// Packet is one datagram. It and its Data are valid until the handler returns: to
// answer later, keep its [Packet.Peer].
type Packet struct {
	// Data is the payload, which may be empty. The handler may change it.
	Data []byte

	peer   Peer
	size   int // before any truncation
	buffer *buffer.Buffer

	next     *Packet // from the same sender; under the backlog's lock
	followed bool    // worker only: next is known to be there
}

// RemoteAddr returns the sender's address. IPv4 is never in its mapped form.
func (p *Packet) RemoteAddr() netip.AddrPort { return p.peer.Addr() }

// LocalAddr returns the address that replies leave from. That is the one that was
// asked, unless it was a broadcast or multicast address.
func (p *Packet) LocalAddr() netip.AddrPort {
	bound := p.peer.out.host.addr
	if asked := p.peer.path.Local.AddrPort(); asked.IsValid() {
		return netip.AddrPortFrom(asked.Addr(), bound.Port())
	}
	return bound
}

// Reply sends data to the sender as one datagram, and does not keep the slice. It is
// [Peer.Send], except that it may gather data with other replies. If sending fails
// after Reply has returned, that is counted and logged.
func (p *Packet) Reply(data []byte) error {
	return p.peer.out.reply(data, p.peer.path, p.followed)
}

// Peer returns the way back to the sender, which stays valid after the handler returns.
func (p *Packet) Peer() Peer { return p.peer }

// Peer is a sender, and the local address that it asked. Peers are comparable, and
// any goroutine may use one. Only [Packet.Peer] makes a valid one.
type Peer struct {
	out  *outbox
	path socket.Path
}

// Addr returns the sender's address.
func (p Peer) Addr() netip.AddrPort { return p.path.Remote.AddrPort() }

// Send sends data as one datagram, at once and behind any earlier replies. If the
// socket's send buffer is full, it waits up to a second for room. The error wraps
// [syscall.EMSGSIZE] if UDP cannot carry that much, and [net.ErrClosed] after shutdown.
func (p Peer) Send(data []byte) error { return p.out.send(data, p.path) }
