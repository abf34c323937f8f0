// Package datagram is UDP on a Reactor: a [Protocol] says what to do with each
// [Packet], and the Reactor's ListenPacket serves it.
//
// # Promises
//
//   - Handlers run on the worker pool, and may block. One sender's datagrams are
//     handled one at a time, in the order they arrived. A blocked handler delays no
//     other sender. A sender is an IP address and a port.
//   - A reply leaves from the address that the request was sent to, even on a wildcard socket.
//   - On Linux, datagrams that are sent in a burst share a system call, whichever
//     goroutines send them. None waits for a handler that blocks.
//   - A datagram reaches OnPacket whole, or not at all.
//   - Memory is bounded by Protocol.Backlog, and by the Reactor's MaxBuffered. What is dropped is counted in [Stats].
//   - An error, a panic or runtime.Goexit in a handler is logged, and affects only that datagram.
//   - Receiving and replying allocate nothing.
//
// A sender's address can be forged. A server on the open internet should not answer
// an unproven sender with more bytes than it sent.
//
// One loop reads each socket. To read on more loops, listen several times with
// SO_REUSEPORT.
package datagram

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"github.com/wharf/wharf/internal/signature"
	"github.com/wharf/wharf/internal/socket"
)

const defaultBacklog = 16 << 20

// Protocol says what to do with a socket's datagrams.
type Protocol struct {
	Handler Handler
	// MaxSize is the largest datagram that reaches OnPacket. For a larger one, see
	// [TruncatedHandler]. 0 means any that UDP can carry: 65,507 bytes over IPv4, and
	// 65,527 over IPv6.
	MaxSize int
	// Backlog limits the memory, in bytes, of the datagrams that have been read and not yet
	// handled. Datagrams over the limit are dropped. One sender may hold no more than is still
	// free, so a sender that floods leaves room for the others. 0 means 16 MiB.
	Backlog int
}

// A Handler is called for each datagram. It must be safe to call for several
// senders at once. Its error is counted and logged.
type Handler interface{ OnPacket(p *Packet) error }

// HandlerFunc makes a function a Handler.
type HandlerFunc func(p *Packet) error

// OnPacket calls f.
func (f HandlerFunc) OnPacket(p *Packet) error { return f(p) }

// TruncatedHandler is a Handler that wants to hear of datagrams over Protocol.MaxSize. For those,
// OnTruncated is called in place of OnPacket, and may reply. p.Data is the first MaxSize bytes, and
// size is the full length. With any other Handler, such a datagram is logged and discarded.
type TruncatedHandler interface {
	OnTruncated(p *Packet, size int) error
}

// signatures remembers which handler types have been checked.
var signatures = signature.For(reflect.TypeFor[TruncatedHandler]())

func (p Protocol) withDefaults() (Protocol, error) {
	switch f, isFunc := p.Handler.(HandlerFunc); {
	case p.Handler == nil, isFunc && f == nil:
		return p, errors.New("datagram: Protocol.Handler is nil")
	case p.MaxSize < 0:
		return p, fmt.Errorf("datagram: Protocol.MaxSize is %d, and must not be negative", p.MaxSize)
	case p.Backlog < 0:
		return p, fmt.Errorf("datagram: Protocol.Backlog is %d, and must not be negative", p.Backlog)
	}
	if err := signatures.Check(p.Handler); err != nil {
		return p, fmt.Errorf("datagram: %w", err)
	}
	p.MaxSize = min(cmp.Or(p.MaxSize, socket.MaxPayload), socket.MaxPayload)
	p.Backlog = cmp.Or(p.Backlog, defaultBacklog)
	return p, nil
}
