package endpoint

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/wharf/wharf/internal/state"
)

// TLSConfig returns the config of the protocol's handshakes, which is TLS with NextProtos applied.
// It is for code that makes those itself, as [tls.NewListener] does.
func (p Protocol) TLSConfig() *tls.Config {
	if p.TLS == nil || p.NextProtos == nil {
		return p.TLS
	}
	// Switch and AdoptConn make a copy for each connection, and a session must resume on any other. So the
	// original keeps the ticket keys. It makes them on first use, and that must come before the copy, whose
	// own keys serve the configs from GetConfigForClient.
	_, _ = p.TLS.DecryptTicket(nil, tls.ConnectionState{})
	config := withNextProtos(p.TLS, p.NextProtos)
	if config.WrapSession == nil && config.UnwrapSession == nil {
		config.WrapSession, config.UnwrapSession = p.TLS.EncryptTicket, p.TLS.DecryptTicket
	}
	return config
}

func withNextProtos(config *tls.Config, offer func([]string) []string) *tls.Config {
	if config == nil {
		return nil
	}
	config = config.Clone()
	config.NextProtos = offer(slices.Clone(config.NextProtos))
	if choose := config.GetConfigForClient; choose != nil {
		config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := choose(hello)
			return withNextProtos(chosen, offer), err
		}
	}
	return config
}

// StartTLS protects the rest of the connection: as a server if it was accepted, as a client if
// it was dialed. It works while a callback runs, and does not wait for the handshake; a Read
// does, and so does a Flush of what is written after it. A client whose config has no ServerName
// uses the host that was dialed.
//
// What was written before leaves in the clear, and what is written after waits for the
// handshake. Input that is already buffered goes to the handshake, so plaintext pipelined
// behind the command makes that fail, and is never taken as protected.
func (c *Conn) StartTLS(config *tls.Config) error {
	c.mu.Lock()
	defer c.unlock()
	if config == nil {
		return errors.New("endpoint: StartTLS needs a tls.Config")
	}
	if err := c.checkStartTLS(); err != nil {
		return err
	}
	c.startTLS(config)
	return nil
}

func (c *Conn) checkStartTLS() error {
	if c.transport.HasTLS() {
		return errors.New("endpoint: the connection has TLS already")
	}
	return c.checkNewLayer("TLS")
}

// checkNewLayer first waits for output that is leaving from a file or from its writer's slice. Until
// that is done, nobody knows how much of the pending output is to leave as it is.
func (c *Conn) checkNewLayer(name string) error {
	atRest := func(c *Conn, _ *waiter) bool {
		return !c.state.Transport.Has(state.ReadingFile) && !c.out.isStreaming()
	}
	if !atRest(c, nil) {
		c.wait(context.Background(), forCaller, c.newWaiter(atRest))
	}
	switch {
	case !c.state.TakesWrites():
		return c.closedError()
	case !c.inCallback():
		return errNoCallback
	case c.transport.HasCarrier():
		return fmt.Errorf("endpoint: %s cannot start inside a carrier, such as WebSocket", name)
	case c.state.Output.Has(state.Reserved):
		return fmt.Errorf("endpoint: %s cannot start while a reply is reserved", name)
	}
	return nil
}

// TLSState returns the result of the handshake, and false if there has been none.
func (c *Conn) TLSState() (tls.ConnectionState, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.transport.TLSState()
}

func (c *Conn) startTLS(config *tls.Config) {
	set := c.settings()
	if set.dialed && config.ServerName == "" {
		config = config.Clone()
		config.ServerName = set.serverName
	}
	c.flush()
	early := c.takeInput(c.in.buf.Len())
	c.transport.StartTLS(c.buffers(), config, set.dialed, early, c.out.pending())
	c.makeParts()
	flags := &c.state.Transport
	flags.Add(state.Handshaking)
	flags.Put(state.PeerSpoke, len(early) > 0)
	// A server's handshake starts with the client's first whole record, so that a peer which
	// stalls before that costs no goroutine.
	flags.Put(state.HandshakeReady, set.dialed || c.transport.HasRecord() || flags.Has(state.SocketEnded))
}

// awaitStreamTLS is startTLS for a net.Conn that has TLS of its own.
func (c *Conn) awaitStreamTLS() {
	c.makeParts()
	c.state.Transport.Add(state.Handshaking | state.HandshakeReady)
}

// readHello reads the beginning of a client's handshake.
func (c *Conn) readHello() {
	c.fill()
	buffered, _ := c.transport.Footprint()
	switch flags := &c.state.Transport; {
	case flags.Has(state.SocketEnded) && !flags.Has(state.PeerSpoke) && !c.state.Output.Has(state.Pending):
		c.close(ReasonOrderly, nil) // It left without a word, as a health check does.
	case flags.Has(state.SocketEnded) || c.transport.HasRecord():
		flags.Add(state.HandshakeReady)
	case buffered >= state.MinRead && c.budget().Tight():
		flags.Add(state.HandshakeReady) // The rest of a large hello stays in the kernel until there is memory.
	}
}

// handshakeIsOver reports whether a handshake has ended, or can lead to nothing: the peer has
// gone, and has left no input.
func (c *Conn) handshakeIsOver() bool {
	flags := c.state.Transport
	return !flags.Has(state.Handshaking) || flags.Has(state.Broken) && c.transport.Available() == 0
}

func (c *Conn) callOffHandshake() { c.state.Transport.Remove(state.Handshaking) }
