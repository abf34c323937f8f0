package endpoint

import (
	"context"
	"slices"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/core"
	"github.com/wharf/wharf/internal/state"
)

// Core is how package kit reaches the connection. Use that package instead.
func (c *Conn) Core() core.Conn[Codec, Middleware] { return (*asCore)(c) }

// asCore is a Conn as package kit sees it. Package core documents the methods.
type asCore Conn

func (k *asCore) Reserve(ctx context.Context, n int, whole bool) error {
	c := (*Conn)(k)
	c.mu.Lock()
	defer c.unlock()
	return c.reserve(ctx, n, whole)
}

func (k *asCore) TryReserve(n int) bool {
	c := (*Conn)(k)
	c.mu.Lock()
	defer c.unlock()
	return c.tryReserve(n)
}

func (k *asCore) Take(n int) {
	c := (*Conn)(k)
	c.mu.Lock()
	defer c.unlock()
	c.take(n)
}

func (k *asCore) Release(n int) {
	c := (*Conn)(k)
	c.mu.Lock()
	defer c.unlock()
	c.unreserve(n)
}

func (k *asCore) AwaitsMemory() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.state.Input.PausedBy(state.ByMemory)
}

func (k *asCore) Buffers() *buffer.Pool { return (*Conn)(k).buffers() }

func (k *asCore) UseAsMessage(b *buffer.Buffer) {
	c := (*Conn)(k)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.makeExtras().message = b
}

func (k *asCore) Free(b *buffer.Buffer) {
	c := (*Conn)(k)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.extras().message == b {
		c.makeExtras().message = nil
	}
	if c.turn != nil && c.turn.message.home == b {
		c.turn.message.home = nil
	}
	c.buffers().Retire(b)
}

func (k *asCore) Go(f func() error) error { return (*Conn)(k).startCall(f, true) }

func (k *asCore) NeedInput(needed bool) {
	c := (*Conn)(k)
	c.mu.Lock()
	defer c.unlock()
	c.makeExtras().needsInput = needed
}

func (k *asCore) SendBulk(ctx context.Context, msg []byte) error {
	return (*Conn)(k).sendBulk(ctx, msg)
}

func (k *asCore) Await(forPeer bool, wait func()) {
	c := (*Conn)(k)
	if forPeer {
		c.countPeerWait(1)
		defer c.countPeerWait(-1)
	}
	c.engine().Blocking(wait)
}

func (c *Conn) countPeerWait(delta int32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.makeExtras().peerWaits += delta
}

func (k *asCore) Codec() Codec {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.receiver.codec()
}

func (k *asCore) Untaken() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.state.Closing() {
		return 0
	}
	return k.transport.Backlog()
}

func (k *asCore) InCallback() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return (*Conn)(k).calledByCallback()
}

func (k *asCore) Enclose(m Middleware) bool {
	c := (*Conn)(k)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.opened == 0 || c.opened == maxMiddleware {
		return false
	}
	set := *c.settings()
	set.protocol = new(*set.protocol)
	set.Middleware = slices.Concat([]Middleware{m}, set.Middleware)
	c.setup.Store(&set)
	c.opened++
	return true
}

func (k *asCore) LeaveGroups() { (*Conn)(k).leaveGroups() }
