package endpoint

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/wharf/wharf/internal/state"
)

const (
	// maxHandshakes bounds the goroutines, and so the memory, of a Connector's handshakes.
	maxHandshakes = 1024
	// While others queue for a place, a handshake waits this long for its peer.
	crowdedTimeout = time.Second
)

var errCrowdedOut = fmt.Errorf("the peer stalled for %v while other handshakes waited", crowdedTimeout)

// handshakes admits TLS handshakes. One cannot resume after an error, so each keeps a worker
// while it waits for its peer. That worker needs no place under the pool's Max.
type handshakes struct {
	mu      sync.Mutex
	running int
	queue   []*Conn
}

// admit reports whether c may start now. If not, it is queued.
func (h *handshakes) admit(c *Conn) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.running < maxHandshakes {
		h.running++
		return true
	}
	// The oldest may have closed meanwhile. Those end at once, so they may go over the limit.
	for len(h.queue) > 0 && h.queue[0].loadSignals().Has(state.Closing) {
		h.running++
		h.queue[0].runHandshake()
		h.queue[0], h.queue = nil, h.queue[1:]
	}
	h.queue = append(h.queue, c)
	return false
}

// next passes a place on: to the newest, so that a crowd of stalled peers is not ahead of an honest one.
func (h *handshakes) next() (c *Conn) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.queue) == 0 || h.running > maxHandshakes {
		h.running--
		return nil
	}
	last := len(h.queue) - 1
	c, h.queue[last], h.queue = h.queue[last], nil, h.queue[:last]
	return c
}

func (h *handshakes) crowded() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.queue) > 0
}

func (c *Conn) queueHandshake() {
	c.state.Transport.Add(state.HandshakeQueued)
	// A net.Conn with TLS of its own cannot be seen to stall, so it must not take a place.
	if !c.transport.HasTLS() || c.loop().conns.handshakes.admit(c) {
		c.runHandshake()
	}
}

func (c *Conn) runHandshake() { c.engine().Go(c.loop().set.Index(), (*inHandshake)(c)) }

// inHandshake is a Conn as its handshake sees it: a job for a worker, and the owner of the transport.
type inHandshake Conn

func (h *inHandshake) Run() {
	c := (*Conn)(h)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	c.mu.Lock()
	if c.transport.HasTLS() {
		defer c.passHandshakePlace()
	}
	if !c.state.Transport.Has(state.Handshaking) {
		c.mu.Unlock()
		return
	}
	c.state.Transport.Add(state.HandshakeRunning)
	c.makeExtras().stopHandshake = cancel
	handshake := c.transport.BeginHandshake(h, c.LocalAddr(), c.RemoteAddr())
	c.unlock()

	var err error
	reason := ReasonPanic // unless the user's callbacks in the tls.Config return
	defer func() {
		if reason == ReasonPanic {
			err = c.reportPanic(recover())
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

func (c *Conn) passHandshakePlace() {
	if next := c.loop().conns.handshakes.next(); next != nil {
		next.runHandshake()
	}
}

func (c *Conn) endHandshake(reason Reason, err error) {
	flags := &c.state.Transport
	wanted := flags.Has(state.Handshaking)
	flags.Remove(state.HandshakeRunning | state.HandshakeReady | state.HandshakeQueued)
	c.transport.EndHandshake(wanted && err == nil)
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

// failQueuedHandshake is for a peer that has gone, so that it does not wait for a place only to fail there.
func (c *Conn) failQueuedHandshake() {
	if flags := c.state.Transport; flags.Has(state.Handshaking) && flags.Has(state.HandshakeQueued) && !flags.Has(state.HandshakeRunning) {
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
	for since := time.Now(); ; {
		switch flags := c.state.Transport; {
		case !flags.Has(state.Handshaking):
			return net.ErrClosed
		case c.transport.HasRecord():
			return nil
		case flags.Has(state.SocketEnded):
			return io.ErrUnexpectedEOF
		case c.loadSignals().Has(state.Readable):
			c.fill()
			continue
		case time.Since(since) >= crowdedTimeout && c.loop().conns.handshakes.crowded():
			return errCrowdedOut
		}
		ctx, cancel := context.WithTimeout(context.Background(), crowdedTimeout)
		c.wait(ctx, forWharf, c.newWaiter(handshakeMayGoOn))
		cancel()
	}
}

func handshakeMayGoOn(c *Conn, _ *waiter) bool {
	return !c.state.Transport.Has(state.Handshaking) || c.loadSignals().Has(state.Readable)
}
