package http1

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// ShutdownStarted returns a channel that is closed when the server begins to shut down, given the context of a request
// or one derived from it. A handler that streams without end should then finish, since the shutdown waits for it.
// For any other context it returns nil, which never becomes ready.
func ShutdownStarted(ctx context.Context) <-chan struct{} {
	if c, ok := ctx.Value(connKey{}).(*endpoint.Conn); ok {
		return c.ShutdownStarted()
	}
	return nil
}

type connKey struct{}

// requestContext ends when the client goes away or the handler returns. Most handlers never ask whether it has,
// so all that it takes to know is made on the first asking.
type requestContext struct {
	parent context.Context
	conn   *endpoint.Conn
	server *http.Server // nil for a native handler

	gone     atomic.Bool // it has ended because of the client
	detached atomic.Bool // by Hijack. The Conn then reports its end, but the client is still there.

	mu       sync.Mutex
	wire     wire          // nil once it has ended
	unread   bool          // the body has yet to be read to its end
	watched  bool          // something will cancel inner when the client goes
	bodyRead chan struct{} // for watchConn
	inner    context.Context
	cancel   context.CancelFunc
}

func (x *exchange) context() *requestContext {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.ctx == nil {
		x.adoptContext(new(requestContext))
	}
	return x.ctx
}

func (x *exchange) adoptContext(c *requestContext) {
	c.parent, c.conn, c.wire = x.session.context(), x.conn, x.wire
	c.unread = x.req.head.Length != 0 && x.unread.Load() >= unknownRest
	x.ctx = c
}

func (c *requestContext) Deadline() (time.Time, bool) { return c.parent.Deadline() }
func (c *requestContext) Done() <-chan struct{}       { return c.update(true).Done() }
func (c *requestContext) Err() error                  { return c.update(false).Err() }
func (c *requestContext) String() string              { return "http1 request context" }

func (c *requestContext) Value(key any) any {
	switch {
	case key == http.ServerContextKey && c.server != nil:
		return c.server
	case key == http.LocalAddrContextKey:
		return c.conn.LocalAddr()
	case key == requestContextKey{}:
		return c
	case key == connKey{}:
		return c.conn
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
func (c *requestContext) update(watch bool) context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner == nil {
		c.inner, c.cancel = context.WithCancel(c.parent)
	}
	if c.wire == nil {
		c.cancel()
	} else if !c.watched {
		c.wire.watch(c, watch)
	}
	return c.inner
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// clientGone takes no lock, because a Stream calls it under its own.
func (c *requestContext) clientGone() {
	c.gone.Store(true)
	c.cancel()
}

// bodyEnded follows the last read of the body. clientGone says that it failed because the client left or fell silent.
func (c *requestContext) bodyEnded(clientGone bool) {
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
		c.end()
	}
}

func (c *requestContext) end() {
	c.mu.Lock()
	c.wire = nil
	cancel := c.cancel
	c.mu.Unlock()
	if cancel != nil {
		cancel()
	}
}
