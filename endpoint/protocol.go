package endpoint

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"
)

const (
	defaultOutputLimit      = 64 << 10
	defaultGoLimit          = 128
	defaultFrameTimeout     = 30 * time.Second
	defaultWriteTimeout     = 30 * time.Second
	defaultHandshakeTimeout = 10 * time.Second

	// frameLimit is where a codec that states no limit of its own is cut off.
	frameLimit = 64 << 20
)

// Protocol describes what to do with a connection.
//
// For each timeout 0 means the default, and a negative value none. The first
// three count only time spent waiting for the peer, and start again with any
// byte that it sends or takes.
type Protocol struct {
	// Codec frames messages. If it is nil, a message is whatever has arrived.
	Codec Codec
	// Handler serves all connections. Set it or Open, not both.
	Handler Handler
	// Open makes a Handler for each connection, after any TLS handshake. If it
	// fails, the connection closes and has no more callbacks. It may return a nil
	// Handler after calling [Pipe], SetHandler, Detach or Close.
	Open func(c *Conn) (Handler, error)
	// TLS, if set, protects the connection: as a server if it was accepted, as a
	// client if it was dialed.
	TLS *tls.Config

	// OutputLimit is the pending output at which writes wait. 0 means 64 KiB.
	OutputLimit int
	// GoLimit is how many calls of [Conn.Go] may be in flight before reading
	// pauses. 0 means 128.
	GoLimit int

	// IdleTimeout bounds silence between frames. The default is none.
	IdleTimeout time.Duration
	// FrameTimeout bounds a gap inside a frame, or in [Conn.Read]. The default is 30 s.
	FrameTimeout time.Duration
	// WriteTimeout bounds a wait for the peer to take output. The default is 30 s.
	WriteTimeout time.Duration
	// HandshakeTimeout bounds a whole [Preamble] and TLS handshake. The default is 10 s.
	HandshakeTimeout time.Duration
}

// withDefaults checks p, and returns it with every value spelled out and 0 for no timeout.
func (p Protocol) withDefaults(dialed bool) (Protocol, error) {
	switch {
	case p.Handler == nil && p.Open == nil && !dialed:
		return p, errors.New("endpoint: Protocol.Handler and Protocol.Open are both nil: set one")
	case p.Handler != nil && p.Open != nil:
		return p, errors.New("endpoint: Protocol.Handler and Protocol.Open are both set: set only one")
	case p.OutputLimit < 0:
		return p, fmt.Errorf("endpoint: Protocol.OutputLimit is %d, and must not be negative", p.OutputLimit)
	case p.GoLimit < 0:
		return p, fmt.Errorf("endpoint: Protocol.GoLimit is %d, and must not be negative", p.GoLimit)
	case p.TLS != nil && !dialed && !hasCertificate(p.TLS):
		return p, errors.New("endpoint: Protocol.TLS has no Certificates, GetCertificate or GetConfigForClient")
	}
	if codec, ok := p.Codec.(interface{ Validate() error }); ok {
		if err := codec.Validate(); err != nil {
			return p, fmt.Errorf("endpoint: Protocol.Codec: %w", err)
		}
	}
	p.OutputLimit = cmp.Or(p.OutputLimit, defaultOutputLimit)
	p.GoLimit = cmp.Or(p.GoLimit, defaultGoLimit)
	p.IdleTimeout = max(p.IdleTimeout, 0)
	p.FrameTimeout = max(cmp.Or(p.FrameTimeout, defaultFrameTimeout), 0)
	p.WriteTimeout = max(cmp.Or(p.WriteTimeout, defaultWriteTimeout), 0)
	p.HandshakeTimeout = max(cmp.Or(p.HandshakeTimeout, defaultHandshakeTimeout), 0)
	return p, nil
}

func hasCertificate(cfg *tls.Config) bool {
	return len(cfg.Certificates) > 0 || cfg.GetCertificate != nil || cfg.GetConfigForClient != nil
}

// A Handler receives a connection's messages. It may also be an [EOFHandler], an
// [ErrorHandler], an [IdleHandler], a [ShutdownHandler] and a [CloseHandler].
// An error from any callback closes the connection as Close does, and is the cause.
type Handler interface {
	// OnMessage handles one message, which is valid until it returns.
	OnMessage(c *Conn, msg []byte) error
}

// HandlerFunc makes a function a Handler.
type HandlerFunc func(c *Conn, msg []byte) error

// OnMessage calls f.
func (f HandlerFunc) OnMessage(c *Conn, msg []byte) error { return f(c, msg) }

// An EOFHandler keeps its connection open for writing after the peer has finished.
type EOFHandler interface {
	// OnEOF is called once, after the last message. The handler must see to it that
	// the connection is closed, by Close or CloseWrite.
	OnEOF(c *Conn) error
}

// An ErrorHandler can answer a bad frame or a timeout before it closes the connection.
type ErrorHandler interface {
	// OnError gets the codec's error, [ErrTruncated], [ErrFrameTimeout] or [ErrIdleTimeout].
	OnError(c *Conn, err error)
}

// An IdleHandler decides what idleness means, for instance by sending a heartbeat.
type IdleHandler interface {
	// OnIdle is called after each IdleTimeout of silence, in place of closing.
	OnIdle(c *Conn) error
}

// A ShutdownHandler ends its connection in its own time when the server drains.
type ShutdownHandler interface {
	// OnShutdown is called once, after the messages that had arrived. The handler
	// keeps receiving, and must close the connection.
	OnShutdown(c *Conn) error
}

// A CloseHandler learns that its connection has gone, and why.
type CloseHandler interface {
	// OnClose is called once, after every other callback and all work started with
	// Go. The cause is nil for an orderly close that delivered all its output.
	OnClose(c *Conn, cause error)
}

// A Codec turns bytes into messages and back. One Codec serves many connections
// at once, so one that has state is set per connection, with SetCodec in Open.
//
// A Codec with a method MaxFrame() int enforces that limit itself. Any other is
// cut off when 64 MiB hold no frame. If it has a method Validate() error, Listen
// and Dial call it.
type Codec interface {
	// Decode looks for the frame that buf begins with. It returns n = 0 to wait for
	// more, and buf[:scanned] is what it has seen of that frame before. Otherwise it
	// consumes n bytes, and msg is their message, or nil if they hold none. It may
	// change buf, and msg may point into it. eof says that nothing will follow.
	Decode(buf []byte, scanned int, eof bool) (msg []byte, n int, err error)
	// Encode appends msg's frame to dst, or refuses a message that it cannot carry.
	// It may run beside Decode, and must not call the Conn.
	Encode(dst, msg []byte) ([]byte, error)
}

// A Preamble is a header that a proxy sends ahead of a connection's own bytes,
// and ahead of TLS. Package proxyproto has one.
type Preamble interface {
	// Expect reports whether this peer must send the header. Any other peer is
	// served as a direct client. It must not block.
	Expect(peer net.Addr) bool
	// Parse reads the header that buf begins with. It returns n = 0 to wait for more,
	// and must bound that wait. A nil address leaves the socket's own in place.
	Parse(buf []byte) (remote, local net.Addr, n int, err error)
}
