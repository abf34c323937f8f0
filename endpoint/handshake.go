package endpoint

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/wharf/wharf/internal/budget"
	"github.com/wharf/wharf/internal/state"
)

const (
	// handshakeMemory is about what a handshake holds besides the peer's messages, with its worker.
	handshakeMemory = 48 << 10
	// usualHandshake has those messages too. Only a handshake that needs more asks a second time.
	usualHandshake = handshakeMemory + budget.Allowance
)

// queueHandshake starts a handshake, or leaves it waiting for memory. One cannot resume after an
// error, so it keeps a worker while it waits for its peer. That needs no place under the pool's Max.
func (c *Conn) queueHandshake() {
	if c.affordHandshake(handshakeMemory) {
		c.state.Transport.Add(state.HandshakeRunning)
		c.countMemory()
		c.engine().Go(c.loop().set.Index(), (*inHandshake)(c))
	}
}

// inHandshake is a Conn as its handshake sees it: a job for a worker, and the owner of the transport.
type inHandshake Conn

func (h *inHandshake) Run() {
	c := (*Conn)(h)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	c.mu.Lock()
	if !c.state.Transport.Has(state.Handshaking) {
		c.state.Transport.Remove(state.HandshakeRunning)
		c.unlock()
		return
	}
	// What a net.Conn's own handshake waits for cannot be seen.
	c.state.Transport.Put(state.HandshakeWaits, !c.transport.HasTLS())
	c.restartTimeout() // Its wait for a worker was not the peer's doing.
	c.makeExtras().stopHandshake = cancel
	handshake := c.transport.BeginHandshake(h, c.LocalAddr(), c.RemoteAddr())
	c.unlock()

	var err error
	reason := ReasonPanic // unless the user's callbacks in the tls.Config return
	defer func() {
		if reason == ReasonPanic {
			err = c.ReportPanic(recover())
		}
		c.mu.Lock()
		defer c.unlock()
		c.endHandshake(reason, err)
	}()
	if parent := c.settings().HandshakeContext; parent != nil {
		derived, stop := context.WithCancel(parent(c))
		context.AfterFunc(ctx, stop)
		ctx = derived
	}
	err = handshake(ctx)
	reason = ReasonTLS
	if stray, ok := errors.AsType[tls.RecordHeaderError](err); ok && stray.Conn != nil && len(c.settings().NotTLSReply) > 0 {
		_, _ = stray.Conn.Write(c.settings().NotTLSReply) // The connection closes either way.
	}
}

func (c *Conn) endHandshake(reason Reason, err error) {
	flags := &c.state.Transport
	wanted := flags.Has(state.Handshaking)
	flags.Remove(state.HandshakeRunning | state.HandshakeWaits | state.HandshakeReady)
	c.transport.EndHandshake(wanted && err == nil)
	c.endInputJob()
	switch {
	case !wanted:
	case errors.Is(err, context.Canceled) && flags.Has(state.Broken):
		c.handshakeFailed(reason, io.ErrUnexpectedEOF) // The context was ours, and ended because the peer had gone.
	case err != nil:
		c.handshakeFailed(reason, err)
	default:
		flags.Remove(state.Handshaking)
		c.raise(state.Readable) // Records, or the end, may have come with the handshake.
		c.flush()
	}
}

// failQueuedHandshake is for a peer that has gone, so that it does not wait for memory only to fail then.
func (c *Conn) failQueuedHandshake() {
	if flags := c.state.Transport; flags.Has(state.Handshaking) && c.state.Input.PausedBy(state.ByMemory) && !flags.Has(state.HandshakeRunning) {
		c.handshakeFailed(ReasonPeerLost, io.ErrUnexpectedEOF)
	}
}

// handshakeFailed closes the connection after any alert.
func (c *Conn) handshakeFailed(reason Reason, err error) {
	c.addCause(reason, fmt.Errorf("%w: handshake: %w", ErrTLS, err))
	c.dropProtectedOutput(reason)
	c.callOffHandshake()
	c.close(reason, nil)
	c.flush()
}

func (h *inHandshake) Lock() { h.mu.Lock() }

func (h *inHandshake) Unlock() {
	c := (*Conn)(h)
	if !c.state.Transport.Has(state.Handshaking) || c.state.Transport.Has(state.Broken) {
		c.transport.DropOutput()
	}
	c.flush()
	c.unlock()
}

func (h *inHandshake) AwaitRecord() error {
	c := (*Conn)(h)
	flags := &c.state.Transport
	for {
		switch {
		case !flags.Has(state.Handshaking):
			return net.ErrClosed
		case c.transport.HasRecord():
			return nil
		case flags.Has(state.SocketEnded):
			return io.ErrUnexpectedEOF
		case c.loadSignals().Has(state.Readable) && !c.state.Input.PausedBy(state.ByRate) && (c.usage().input <= usualHandshake || c.affordHandshake(0)):
			c.fill()
			continue
		}
		flags.Add(state.HandshakeWaits)
		c.wait(context.Background(), forWharf, c.newWaiter(handshakeMayGoOn))
		flags.Remove(state.HandshakeWaits)
	}
}

func handshakeMayGoOn(c *Conn, _ *waiter) bool {
	return !c.state.Transport.Has(state.Handshaking) || c.loadSignals().Has(state.Readable) && c.state.ReadsSocket()
}
