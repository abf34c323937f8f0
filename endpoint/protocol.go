package endpoint

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"time"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/signature"
	"github.com/wharf/wharf/internal/state"
)

const (
	defaultOutputLimit  = 64 << 10
	defaultGoLimit      = 128
	defaultFrameTimeout = 30 * time.Second

	// frameLimit is where a codec that states no limit of its own is cut off.
	frameLimit = 64 << 20
)

// Protocol describes what to do with a connection.
//
// For each timeout 0 means the default, and a negative value none. They count only time spent
// waiting for the peer. IdleTimeout, FrameTimeout and WriteTimeout start again with any byte
// that it sends or takes.
type Protocol struct {
	// Name tells a shared port's protocols apart in Stats, the metrics and Dump. Take it from a
	// fixed set: beyond a Connector's first 64, names are counted as "other". For a user, see [Conn.SetLabel].
	Name string
	// Codec frames messages. If it is nil, a message is whatever has arrived.
	Codec Codec
	// Handler serves all connections. Set it or Open, not both. Only Dial needs neither.
	Handler Handler
	// Open makes a Handler for each connection, after any TLS handshake. If it
	// fails, the connection closes and has no more callbacks. It may return a nil
	// Handler after calling [Pipe], SetHandler, Switch, Detach or Close.
	Open func(c *Conn) (Handler, error)
	// TLS, if set, protects the connection: as a server if it was accepted, as a
	// client if it was dialed.
	TLS *tls.Config
	// NextProtos, if set, returns the names to offer by ALPN, given a copy of those that a config
	// lists. It applies to TLS, and to each config that GetConfigForClient returns.
	NextProtos func(listed []string) []string
	// HandshakeContext, if set, is called as a TLS handshake begins. It returns the parent of the
	// context that the callbacks of the tls.Config get.
	HandshakeContext func(c *Conn) context.Context
	// NotTLSReply is sent, in the clear, to a client whose first bytes are not TLS at all.
	NotTLSReply []byte
	// Middleware sees every callback and every write, the first outermost.
	Middleware []Middleware

	// OutputLimit is the pending output at which writes wait. 0 means 64 KiB.
	OutputLimit int
	// GoLimit is how many calls of [Conn.Go] may be in flight, or how many replies may be
	// reserved, before reading pauses. 0 means 128.
	GoLimit int

	// IdleTimeout bounds a time between frames with no traffic in either direction. The default is none.
	IdleTimeout time.Duration
	// SilenceTimeout bounds a time with no input, whatever is sent to the peer meanwhile.
	// The default is none.
	SilenceTimeout time.Duration
	// FrameTimeout bounds a gap inside a frame, or in [Conn.Read]. The default is 30 s.
	FrameTimeout time.Duration
	// WriteTimeout bounds a wait for the peer to take output. The default is 30 s.
	WriteTimeout time.Duration
	// HandshakeTimeout bounds a whole [Preamble] and TLS handshake. The default is 10 s.
	HandshakeTimeout time.Duration

	choices map[string]Protocol // those of ByALPN, so that Listen checks them too
}

// protocol is what a connection needs of a Protocol that has been checked, with the defaults filled
// in. A connection that has switched may have its own, so it is kept small.
//
// A new field of Protocol goes here, in resolve and in check, and in either kind or isOfAKind if it
// is read after Open. Say in Switch's comment whether it survives.
type protocol struct {
	Name             string
	Codec            Codec
	Handler          Handler
	Open             func(c *Conn) (Handler, error)
	TLS              *tls.Config
	HandshakeContext func(c *Conn) context.Context
	NotTLSReply      []byte
	Middleware       []Middleware

	OutputLimit, GoLimit int
	gatherLimit          int64
	limits               state.Limits
}

func resolve(p Protocol, dialed bool) (*protocol, error) {
	if err := p.check(dialed); err != nil {
		return nil, err
	}
	outputLimit := cmp.Or(p.OutputLimit, defaultOutputLimit)
	return &protocol{
		Name: p.Name, Codec: p.Codec, Handler: p.Handler, Open: p.Open, Middleware: slices.Clone(p.Middleware),
		TLS: p.TLSConfig(), HandshakeContext: p.HandshakeContext, NotTLSReply: p.NotTLSReply,
		OutputLimit: outputLimit, GoLimit: cmp.Or(p.GoLimit, defaultGoLimit), gatherLimit: int64(min(gatherLimit, outputLimit)),
		limits: state.Limits{
			Idle:      limitOf(p.IdleTimeout, 0),
			Silence:   limitOf(p.SilenceTimeout, 0),
			Frame:     limitOf(p.FrameTimeout, defaultFrameTimeout),
			Write:     limitOf(p.WriteTimeout, state.DefaultWriteTimeout),
			Handshake: limitOf(p.HandshakeTimeout, engine.DefaultHandshakeTimeout),
		},
	}, nil
}

func (p *Protocol) check(dialed bool) error {
	switch {
	case p.Handler == nil && p.Open == nil && !dialed:
		return errors.New("endpoint: Protocol.Handler and Protocol.Open are both nil: set one")
	case p.Handler != nil && p.Open != nil:
		return errors.New("endpoint: Protocol.Handler and Protocol.Open are both set: set only one")
	case p.OutputLimit < 0:
		return fmt.Errorf("endpoint: Protocol.OutputLimit is %d, and must not be negative", p.OutputLimit)
	case p.GoLimit < 0:
		return fmt.Errorf("endpoint: Protocol.GoLimit is %d, and must not be negative", p.GoLimit)
	case len(p.Middleware) > maxMiddleware:
		return fmt.Errorf("endpoint: Protocol.Middleware has %d entries, and the limit is %d", len(p.Middleware), maxMiddleware)
	case slices.ContainsFunc(p.Middleware, func(m Middleware) bool { return m == nil }):
		return errors.New("endpoint: Protocol.Middleware has a nil entry")
	case p.TLS != nil && !dialed && !hasCertificate(p.TLS):
		return errors.New("endpoint: Protocol.TLS has no Certificates, GetCertificate or GetConfigForClient")
	}
	if codec, ok := p.Codec.(interface{ Validate() error }); ok {
		if err := codec.Validate(); err != nil {
			return fmt.Errorf("endpoint: Protocol.Codec: %w", err)
		}
	}
	for name, choice := range p.choices {
		if err := choice.check(dialed); err != nil {
			return fmt.Errorf("%w, in the Protocol for %q", err, name)
		}
	}
	return checkHandler(p.Handler)
}

// signatures remembers which types have passed checkHandler. That is a fact about the program,
// so all Reactors share it.
var signatures = signature.For(
	reflect.TypeFor[EOFHandler](), reflect.TypeFor[ErrorHandler](), reflect.TypeFor[IdleHandler](), reflect.TypeFor[SilenceHandler](),
	reflect.TypeFor[WritableHandler](), reflect.TypeFor[ShutdownHandler](), reflect.TypeFor[DrainHandler](), reflect.TypeFor[CloseHandler](),
	reflect.TypeFor[InputEndHandler](),
)

func checkHandler(h Handler) error {
	if h == nil {
		return nil
	}
	if err := signatures.Check(h); err != nil {
		return fmt.Errorf("endpoint: %w", err)
	}
	return nil
}

func hasCertificate(cfg *tls.Config) bool {
	return len(cfg.Certificates) > 0 || cfg.GetCertificate != nil || cfg.GetConfigForClient != nil
}

// A Handler receives a connection's messages. It gets the other callbacks by having the methods
// of [EOFHandler], [ErrorHandler], [IdleHandler], [SilenceHandler], [WritableHandler],
// [InputEndHandler], [ShutdownHandler], [DrainHandler] and [CloseHandler]. A method with one of
// their names and another signature is an error. An error from any callback closes the connection as Close
// does, and is the cause.
type Handler interface {
	// OnMessage handles one message, which is valid until it returns, and until the calls of
	// [Conn.Go] that it has made have returned.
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

// An InputEndHandler has work started with Go that waits for later messages. OnEOF and OnError
// wait for that work, so they cannot be what tells it to stop.
type InputEndHandler interface {
	// OnInputEnd is called once, after the last message, when the peer has finished, or a bad frame,
	// a timeout or a shutdown has ended the input. A handler with OnShutdown or OnDrain keeps
	// receiving in a shutdown. A close or a reset may come instead: see [Conn.Context].
	OnInputEnd(c *Conn) error
}

// An ErrorHandler can answer a bad frame or a timeout. The connection closes when OnError returns.
type ErrorHandler interface {
	// OnError gets the codec's error, one for a frame over the limit, [ErrTruncated], [ErrFrameTimeout],
	// [ErrIdleTimeout] or [ErrSilenceTimeout], or a callback's error that wraps [ErrBadMessage].
	OnError(c *Conn, err error)
}

// An IdleHandler decides what idleness means, for instance by sending a heartbeat.
type IdleHandler interface {
	// OnIdle is called after each IdleTimeout with no traffic in either direction, in place of closing.
	OnIdle(c *Conn) error
}

// A SilenceHandler decides what a silent peer means, for instance by sending it a ping.
type SilenceHandler interface {
	// OnSilence is called after each SilenceTimeout with no input, in place of closing. It is not
	// called while a callback waits in Read, nor while the peer's not reading has paused the connection.
	OnSilence(c *Conn) error
}

// A WritableHandler hears when a full output has room again.
type WritableHandler interface {
	// OnWritable is called once there is room, after TrySend or TryWrite has returned [ErrFull].
	// The peer's FIN and Shutdown wait for it, unless the handler has OnEOF or OnShutdown.
	OnWritable(c *Conn) error
}

// A ShutdownHandler ends its connection in its own time at a shutdown. [Conn.ShuttingDown] lists the moments of that.
type ShutdownHandler interface {
	// OnShutdown is called once no other connection's work can still write to this one. It comes
	// earlier if this one has calls of Go or reserved replies open, which may be waiting to be told.
	// The handler keeps receiving, and must close the connection: see [Conn.AfterGo].
	OnShutdown(c *Conn) error
}

// A DrainHandler is a ShutdownHandler for a connection that no other connection writes to, as in HTTP.
type DrainHandler interface {
	// OnDrain does not wait for other connections. A handler that has both methods gets both, and
	// between them goes on reading the replies that other connections' work needs.
	OnDrain(c *Conn) error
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
// and Dial call it. If its frames declare their length, give it FrameSize(buf []byte) int,
// which returns the size of the frame that Decode is waiting for, or 0. While memory is short,
// such a frame waits once for all that it needs, and only behind frames of about its size.
type Codec interface {
	// Decode looks for the frame that buf begins with. It returns n = 0 to wait for
	// more, and buf[:scanned] is what it has seen of that frame before. Otherwise it
	// consumes n bytes, and msg is their message, or nil if they hold none. It may
	// change buf, and msg may point into it. eof says that nothing will follow.
	// A message together with [bufio.ErrFinalToken] is the last: the input ends after it.
	Decode(buf []byte, scanned int, eof bool) (msg []byte, n int, err error)
	// Encode appends msg's frame to dst, or refuses a message that it cannot carry.
	// It may run beside Decode, and must not call the Conn.
	Encode(dst, msg []byte) ([]byte, error)
}

// A Preamble is a header that a proxy sends ahead of a connection's own bytes,
// and ahead of TLS. Package proxyproto has one.
type Preamble interface {
	// Expect reports whether this peer must send the header. Any other peer is refused,
	// unless the Connector allows direct clients. It must not block.
	Expect(peer net.Addr) bool
	// Parse reads the header that buf begins with. It returns n = 0 to wait for more,
	// and must bound that wait. A nil address leaves the socket's own in place.
	Parse(buf []byte) (remote, local net.Addr, n int, err error)
}
