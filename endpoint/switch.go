package endpoint

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"time"

	"github.com/wharf/wharf/internal/state"
)

// Switch serves the rest of the connection with another Protocol, as if it had begun with that:
// its TLS handshake follows if it has TLS, and then its Open. It works while a callback runs,
// usually an Open that has looked at the first bytes with Peek. No buffered byte is lost.
//
// The last handler gets no more callbacks, not even OnClose, and an Open that calls Switch returns
// no Handler. GoLimit and the timeouts become the new Protocol's, counted from now, and a read deadline is cleared.
// Timers, groups and the label stay, and so does the Name unless p has one.
// So does the last Protocol's middleware, outside the new one's, up to 255 in all.
func (c *Conn) Switch(p Protocol) error {
	resolved, err := resolve(p, c.settings().dialed)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.unlock()
	switch {
	case c.state.Ending():
		return c.closedError()
	case !c.inCallback():
		return errNoCallback
	case c.state.Receiver.Has(state.Streams):
		return errors.New("endpoint: a connection in a Pipe cannot switch protocols")
	case int(c.opened)+len(p.Middleware) > maxMiddleware:
		return fmt.Errorf("endpoint: Switch would give the connection more than %d Middleware", maxMiddleware)
	case p.TLS != nil:
		if err := c.checkStartTLS(); err != nil {
			return err
		}
	}
	resolved.Middleware = slices.Concat(c.openedMiddleware(), resolved.Middleware)
	set := *c.settings()
	set.protocol = resolved
	c.rename(&set)
	c.setup.Store(&set)
	c.useProtocol(&set)
	c.setReadDeadline(time.Time{})
	c.setGoLimit(0)
	c.receiverChanged()
	c.state.Input.RetellEnd()
	c.reopen()
	if p.TLS != nil {
		c.startTLS(resolved.TLS)
	}
	return nil
}

func (c *Conn) useProtocol(set *settings) {
	c.receiver.framing = &set.Codec
	c.useHandler(set.Handler)
	c.state.Receiver.Put(state.Intercepted, len(set.Middleware) > 0)
	c.useProtocolLimits()
}

// maxKinds is how many settings of switched connections a loop keeps for sharing.
const maxKinds = 64

// A kind is all that tells apart the settings of switched connections, once they have opened.
type kind struct {
	name                 string
	local                net.Addr
	outputLimit, goLimit int
	limits               state.Limits
}

// shareSettings follows Open. The settings that Switch has made are twice the size of a Conn, and
// the parts that cannot be compared have done their work by now, but for the codec.
func (c *Conn) shareSettings() {
	own, l := c.settings(), c.loop()
	if own.protocol == l.conns.protocol || !own.isOfAKind() {
		return
	}
	k := kind{own.Name, own.local, own.OutputLimit, own.GoLimit, own.limits}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byKind[k] == nil && len(l.byKind) < maxKinds {
		shared := *own
		shared.protocol = &protocol{Name: own.Name, OutputLimit: own.OutputLimit, GoLimit: own.GoLimit, gatherLimit: own.gatherLimit, limits: own.limits}
		l.byKind[k] = &shared
	}
	if shared := l.byKind[k]; shared != nil {
		c.receiver.framing = new(c.receiver.codec())
		c.setup.Store(shared)
	}
}

// isOfAKind reports whether an open connection needs no more of s than its kind says.
func (s *settings) isOfAKind() bool {
	anonymous := !s.attached && s.remote == nil && s.preamble == nil && s.label == ""
	return anonymous && len(s.Middleware) == 0 && s.HandshakeContext == nil && s.NotTLSReply == nil
}

// ByALPN returns a Protocol that makes a TLS handshake with config, and then switches to the
// Protocol whose name the client has agreed to. The server prefers names in the order of
// config.NextProtos, which may be left empty. A client that offers none gets the Protocol
// named "", if there is one. The TLS fields of the protocols are not used. One that has no Name
// gets the one that it is listed under.
func ByALPN(config *tls.Config, protocols map[string]Protocol) Protocol {
	byName := make(map[string]Protocol, len(protocols))
	for name, p := range protocols {
		p.TLS = nil
		p.Name = cmp.Or(p.Name, name)
		byName[name] = p
	}
	names := slices.Sorted(maps.Keys(byName))
	offer := func(listed []string) []string {
		for _, name := range names {
			if name != "" && !slices.Contains(listed, name) {
				listed = append(listed, name)
			}
		}
		return listed
	}
	open := func(c *Conn) (Handler, error) {
		session, _ := c.TLSState()
		p, ok := byName[session.NegotiatedProtocol]
		if !ok {
			return nil, fmt.Errorf("%w: the client chose the protocol %q, and there are %q", ErrBadMessage, session.NegotiatedProtocol, names)
		}
		return nil, c.Switch(p)
	}
	return Protocol{TLS: cmp.Or(config, new(tls.Config)), NextProtos: offer, Open: open, choices: byName}
}

// maxHello bounds the records of a ClientHello. crypto/tls takes messages of up to 64 KiB.
const maxHello = 128 << 10

// ClientHello waits for the TLS ClientHello that the input begins with, and returns it without
// taking it. So a server can choose by name whether to Switch to a Protocol with TLS, or to Pipe
// the stream to a backend undecrypted. It works as Peek does, and within HandshakeTimeout unless
// there is a read deadline. If the input is not a ClientHello, the error matches [ErrBadMessage].
func ClientHello(c *Conn) (*tls.ClientHelloInfo, error) {
	var hello *tls.ClientHelloInfo
	from := &peekingConn{conn: c}
	if c.startHelloDeadline() {
		defer func() {
			// One that has passed stays, so that a callback which returns the error is counted as timed out.
			if !errors.Is(from.err, os.ErrDeadlineExceeded) {
				c.SetReadDeadline(time.Time{})
			}
		}()
	}
	err := tls.Server(from, &tls.Config{GetConfigForClient: func(info *tls.ClientHelloInfo) (*tls.Config, error) {
		hello = info
		return nil, errors.New("only the ClientHello is wanted")
	}}).Handshake()
	switch {
	case hello != nil:
		hello.Conn = nil
		return hello, nil
	case errors.Is(from.err, io.EOF) && from.seen > 0:
		return nil, truncated(from.seen)
	case from.err != nil:
		return nil, from.err
	}
	return nil, fmt.Errorf("%w: not a TLS ClientHello: %w", ErrBadMessage, err)
}

// startHelloDeadline keeps a peer that trickles its ClientHello from holding a goroutine for hours.
func (c *Conn) startHelloDeadline() (started bool) {
	c.mu.Lock()
	defer c.unlock()
	limit := c.limits().Handshake
	started = limit > 0 && c.extras().readDeadline.IsZero()
	if started {
		c.setReadDeadline(time.Now().Add(limit))
	}
	return started
}

// peekingConn lets crypto/tls read a connection's input without taking it, and drops what that writes.
type peekingConn struct {
	net.Conn // nil: a handshake that ends at the ClientHello only reads and writes
	conn     *Conn
	seen     int
	err      error
}

func (p *peekingConn) Read(b []byte) (int, error) {
	if p.seen >= maxHello {
		return 0, fmt.Errorf("it is longer than %d bytes", maxHello)
	}
	var input []byte
	if input, p.err = p.conn.peekAtLeast(p.seen + 1); p.err != nil {
		return 0, p.err
	}
	n := copy(b, input[p.seen:])
	p.seen += n
	return n, nil
}

func (*peekingConn) Write(b []byte) (int, error) { return len(b), nil }
