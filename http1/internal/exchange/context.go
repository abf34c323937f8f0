package exchange

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// A Context ends when the client goes away or the handler returns. Most handlers never ask whether it has,
// so all that it takes to know is made on the first asking.
type Context struct {
	Conn   *endpoint.Conn
	parent context.Context
	server *http.Server // nil for a native handler

	gone     atomic.Bool // it has ended because of the client
	detached atomic.Bool // by Hijack. The Conn then reports its end, but the client is still there.

	mu       sync.Mutex
	wire     Wire          // nil once it has ended
	unread   bool          // the body has yet to be read to its end
	watched  bool          // something will cancel inner when the client goes
	bodyRead chan struct{} // see BodyRead
	inner    context.Context
	cancel   context.CancelFunc
}

type contextKey struct{}

// ContextOf returns the Context that ctx is derived from, or nil.
func ContextOf(ctx context.Context) *Context {
	c, _ := ctx.Value(contextKey{}).(*Context)
	return c
}

// Context returns the request's context, which the first call makes.
func (x *Exchange) Context() *Context {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.ctx == nil {
		x.setContext(context.Background(), new(Context))
	}
	return x.ctx
}

// Adopt gives the exchange to an http.Handler, with c as its context.
func (x *Exchange) Adopt(parent context.Context, std Adapter, server *http.Server, c *Context) {
	x.endContext() // one that a native handler in front has asked for
	x.setContext(parent, c)
	c.server = server
	x.Std, x.Response.limit = std, 0
}

func (x *Exchange) endContext() {
	if x.ctx != nil {
		x.ctx.End()
	}
}

func (x *Exchange) setContext(parent context.Context, c *Context) {
	c.parent, c.Conn, c.wire = parent, x.Conn, x.Wire
	c.unread = x.Head.Length != 0 && x.unread.Load() >= unknownRest
	x.ctx = c
}

// Deadline is that of the parent.
func (c *Context) Deadline() (time.Time, bool) { return c.parent.Deadline() }

// Done starts the watch for the client.
func (c *Context) Done() <-chan struct{} { return c.update(true).Done() }

// Err looks whether the client has gone.
func (c *Context) Err() error { return c.update(false).Err() }

func (c *Context) String() string { return "http1 request context" }

// Value knows the keys of net/http.
func (c *Context) Value(key any) any {
	switch {
	case key == http.ServerContextKey && c.server != nil:
		return c.server
	case key == http.LocalAddrContextKey:
		return c.Conn.LocalAddr()
	case key == contextKey{}:
		return c
	}
	c.mu.Lock()
	next := c.inner // This is how a derived context attaches itself to inner, and so needs no goroutine.
	c.mu.Unlock()
	if next == nil {
		next = c.parent
	}
	return next.Value(key)
}

// update returns the context that holds the state, up to date. With watch, it also stays so.
func (c *Context) update(watch bool) context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner == nil {
		c.inner, c.cancel = context.WithCancel(c.parent)
	}
	if c.wire == nil {
		c.cancel()
	} else if !c.watched {
		c.watched = c.wire.Watch(c, watch)
	}
	return c.inner
}

// BodyRead returns a channel that is closed after the last read of the body, or nil if that is past. It is for Watch.
func (c *Context) BodyRead() <-chan struct{} {
	if c.unread && c.bodyRead == nil {
		c.bodyRead = make(chan struct{})
	}
	return c.bodyRead
}

// Waited returns how long the request waited for its handler, or 0 once that has returned.
func (c *Context) Waited() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.wire == nil {
		return 0
	}
	return c.wire.Waited()
}

// Detach says that the end of the endpoint.Conn will not be the client's.
func (c *Context) Detach() { c.detached.Store(true) }

// Gone reports whether it is the client that has ended the context.
func (c *Context) Gone() bool { return c.gone.Load() }

// ClientGone is for Watch. It takes no lock, because HTTP/2 calls it under its own.
func (c *Context) ClientGone() {
	if !c.detached.Load() {
		c.gone.Store(true)
		c.cancel()
	}
}

// bodyEnded follows the last read of the body. clientGone says that it failed because the client left or fell silent.
func (c *Context) bodyEnded(clientGone bool) {
	c.mu.Lock()
	c.unread = false
	if c.bodyRead != nil {
		close(c.bodyRead)
		c.bodyRead = nil
	}
	running := c.wire != nil
	c.mu.Unlock()
	if clientGone && running {
		c.gone.Store(true)
		c.End()
	}
}

// End cancels the context, and cuts it off from the exchange.
func (c *Context) End() {
	c.mu.Lock()
	c.wire = nil
	cancel := c.cancel
	c.mu.Unlock()
	if cancel != nil {
		cancel()
	}
}
