// Package datagram is UDP on a Reactor: a [Protocol] says what to do with each
// [Packet], and the Reactor's ListenPacket or DialPacket serves it:
//
//	echo := datagram.HandlerFunc(func(p *datagram.Packet) error { return p.Reply(p.Data) })
//	socket, err := r.ListenPacket("udp", ":9000", datagram.Protocol{Handler: echo})
//
// [Packet.Go] handles one sender's datagrams side by side, and a [Session] keeps state for a sender.
//
// # Promises
//
//   - Handlers run on the worker pool, and may block. One sender's datagrams are
//     handled one at a time, in the order they arrived. A blocked handler delays no
//     other sender. A sender is an IP address and a port.
//   - A reply leaves from the address that the request was sent to, even on a wildcard socket.
//   - On Linux, datagrams that are sent in a burst share a system call, whichever
//     goroutines send them. None waits for a handler that blocks. Those of one size
//     to one peer also pass through the kernel as one, where the route allows it.
//   - A datagram reaches OnPacket whole, or not at all.
//   - Memory is bounded by Protocol.Backlog, and by the Reactor's MaxBuffered. What is dropped is counted in [Stats].
//   - An error, a panic or runtime.Goexit in a handler is logged, and affects only that datagram,
//     or closes its sender's Session.
//   - Receiving and replying allocate nothing.
//
// A sender's address can be forged. A server on the open internet should not answer
// an unproven sender with more bytes than it sent.
//
// One goroutine reads each socket. To read on more cores, listen several times with
// SO_REUSEPORT.
package datagram

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/wharf/wharf/internal/signature"
	"github.com/wharf/wharf/internal/socket"
)

const (
	defaultBacklog     = 16 << 20
	defaultGoLimit     = 128
	defaultMaxSessions = 100_000
	// defaultIdleTimeout is the least time for which RFC 4787 lets a NAT remember a quiet peer.
	defaultIdleTimeout = 2 * time.Minute
)

// Protocol says what to do with a socket's datagrams.
type Protocol struct {
	// Handler serves all senders, and nothing is kept between their datagrams. Set it or Open, not both.
	Handler Handler
	// Open makes a Handler for each sender, ahead of its first datagram. If it fails, that datagram is
	// dropped and the Session has no more callbacks. With a nil Handler, datagrams are discarded.
	Open func(s *Session) (Handler, error)

	// MaxSize is the largest datagram that reaches OnPacket. For a larger one, see
	// [TruncatedHandler]. 0 means any that UDP can carry: 65,507 bytes over IPv4, and
	// 65,527 over IPv6.
	MaxSize int
	// Backlog limits the memory, in bytes, of the datagrams that have been read and not yet
	// handled. Datagrams over the limit are dropped. One sender gets at most half of what the
	// others leave, so one that floods leaves room for them. 0 means 16 MiB.
	Backlog int
	// GoLimit is how many calls of [Packet.Go] one sender may have in flight before its next
	// datagram waits. 0 means 128.
	GoLimit int

	// MaxSessions bounds the open Sessions. Beyond it, the datagrams of new senders are dropped.
	// 0 means 100,000.
	MaxSessions int
	// IdleTimeout bounds the time for which a Session waits for a datagram. What it sends does not
	// count, since sending to a peer that has gone succeeds. The cause is endpoint.ErrIdleTimeout.
	// 0 means 2 minutes, or none if the Session was dialed. A negative value means none.
	IdleTimeout time.Duration
}

// A Handler is called for each datagram. It must be safe to call for several
// senders at once. Its error is counted and logged. It may also be a [TruncatedHandler].
//
// A [Session]'s Handler gets more callbacks by having the methods of [IdleHandler], [ErrorHandler],
// [ShutdownHandler] and [CloseHandler].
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

// An IdleHandler decides what a quiet peer means, for instance by sending it a ping.
type IdleHandler interface {
	// OnIdle is called after each IdleTimeout with no datagram, in place of closing.
	OnIdle(s *Session) error
}

// An ErrorHandler hears what the network reports about a dialed Session's datagrams.
type ErrorHandler interface {
	// OnError gets an error such as [syscall.ECONNREFUSED], which is otherwise logged.
	// The Session stays open, since the peer may come back.
	OnError(s *Session, err error)
}

// A ShutdownHandler says goodbye when the server shuts down.
type ShutdownHandler interface {
	// OnShutdown is called once, after the work that had begun. The Session closes when it returns.
	OnShutdown(s *Session) error
}

// A CloseHandler learns that its Session has ended, and why.
type CloseHandler interface {
	// OnClose is called once, after every other callback and all work started with Go.
	// The cause is nil after Close and after a shutdown that finished in time.
	OnClose(s *Session, cause error)
}

// These remember which handler types have been checked. A Handler that has no Sessions may serve
// connections too, with methods of the same names.
var (
	signatures        = signature.For(reflect.TypeFor[TruncatedHandler]())
	sessionSignatures = signature.For(reflect.TypeFor[TruncatedHandler](), reflect.TypeFor[IdleHandler](),
		reflect.TypeFor[ErrorHandler](), reflect.TypeFor[ShutdownHandler](), reflect.TypeFor[CloseHandler]())
)

func (p Protocol) withDefaults(dialed bool) (Protocol, error) {
	if f, isFunc := p.Handler.(HandlerFunc); isFunc && f == nil {
		p.Handler = nil
	}
	if err := p.check(dialed); err != nil {
		return p, err
	}
	p.MaxSize = min(cmp.Or(p.MaxSize, socket.MaxPayload), socket.MaxPayload)
	p.Backlog = cmp.Or(p.Backlog, defaultBacklog)
	p.GoLimit = cmp.Or(p.GoLimit, defaultGoLimit)
	p.MaxSessions = cmp.Or(p.MaxSessions, defaultMaxSessions)
	if !dialed {
		p.IdleTimeout = cmp.Or(p.IdleTimeout, defaultIdleTimeout)
	}
	return p, nil
}

func (p Protocol) check(dialed bool) error {
	const negative = "datagram: Protocol.%s is %d, and must not be negative"
	switch {
	case p.Handler == nil && p.Open == nil && !dialed:
		return errors.New("datagram: Protocol.Handler is nil, and so is Protocol.Open: set one")
	case p.Handler != nil && p.Open != nil:
		return errors.New("datagram: Protocol.Handler and Protocol.Open are both set: set only one")
	case p.MaxSize < 0:
		return fmt.Errorf(negative, "MaxSize", p.MaxSize)
	case p.Backlog < 0:
		return fmt.Errorf(negative, "Backlog", p.Backlog)
	case p.GoLimit < 0:
		return fmt.Errorf(negative, "GoLimit", p.GoLimit)
	case p.MaxSessions < 0:
		return fmt.Errorf(negative, "MaxSessions", p.MaxSessions)
	case p.Handler == nil || dialed:
		return nil // The Session checks its Handler as it opens.
	case p.MaxSessions != 0 || p.IdleTimeout != 0:
		return errors.New("datagram: Protocol.MaxSessions and Protocol.IdleTimeout are for Sessions, which need Protocol.Open")
	}
	switch p.Handler.(type) {
	case IdleHandler, ErrorHandler, ShutdownHandler, CloseHandler:
		return fmt.Errorf("datagram: Protocol.Handler, a %T, has callbacks for Sessions, which need Protocol.Open", p.Handler)
	}
	if err := signatures.Check(p.Handler); err != nil {
		return fmt.Errorf("datagram: %w", err)
	}
	return nil
}
