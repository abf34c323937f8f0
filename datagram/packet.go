package datagram

import (
	"net/netip"
	"sync/atomic"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/socket"
)

// Packet is one datagram. It and its Data are valid until the handler returns, and until its
// calls of [Packet.Go] have returned. To answer after that, keep its [Packet.Peer].
type Packet struct {
	// Data is the payload, which may be empty. The handler may change it.
	Data []byte

	peer   Peer
	sender *senderQueue
	size   int // before any truncation
	buffer *buffer.Buffer

	replied atomic.Bool // a Reply has been sent at once, so later ones are batched

	// Under the server's lock.
	ticket
	next  *Packet // from the same sender
	holds int     // its handler, and its calls of Go
}

// RemoteAddr returns the sender's address. IPv4 is never in its mapped form.
func (p *Packet) RemoteAddr() netip.AddrPort { return p.peer.Addr() }

// LocalAddr returns the address that replies leave from. That is the address that the datagram was
// sent to, unless that was a broadcast or multicast address.
func (p *Packet) LocalAddr() netip.AddrPort { return p.peer.localAddr() }

// Reply is [Peer.Send] to the sender, but a lone reply leaves at once.
func (p *Packet) Reply(data []byte) error {
	out := p.peer.out
	return out.send(data, p.peer.path, out.waiting.Load() == 0 && !p.replied.Swap(true))
}

// Peer returns a handle for sending to the sender. It stays valid after the handler returns.
func (p *Packet) Peer() Peer { return p.peer }

// Peer is a sender, together with the local address that it sent to. Peers are comparable, and any
// goroutine may use one. Only [Packet.Peer] makes a valid one.
type Peer struct {
	out  *outbox
	path socket.Path
}

// Addr returns the sender's address.
func (p Peer) Addr() netip.AddrPort { return p.path.Remote.AddrPort() }

func (p Peer) localAddr() netip.AddrPort {
	bound := p.out.server.addr
	if local := p.path.Local.AddrPort(); local.IsValid() {
		return netip.AddrPortFrom(local.Addr(), bound.Port())
	}
	return bound
}

// Send sends data as one datagram, behind any earlier ones to that peer, and does not keep the
// slice. The datagram leaves a moment later, together with others. If the socket's send
// buffer is full, Send waits up to a second for room.
//
// The error wraps [syscall.EMSGSIZE] if UDP cannot carry that much, and [net.ErrClosed] after
// shutdown. A failure after Send has returned, such as a missing route, is counted and logged.
func (p Peer) Send(data []byte) error { return p.out.send(data, p.path, false) }
