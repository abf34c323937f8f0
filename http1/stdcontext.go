package http1

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// requestContext ends when the client goes away or the handler returns. Most handlers never ask whether it has,
// so the channel and the goroutine that it takes to know are made on the first asking.
type requestContext struct {
	conn   *endpoint.Conn
	server *http.Server
	// detached is set by Hijack. The Conn then reports its end, but the client is still there.
	detached atomic.Bool

	mu     sync.Mutex
	ended  bool
	inner  context.Context
	cancel context.CancelFunc
}

func (c *requestContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (c *requestContext) Done() <-chan struct{}       { return c.watch().Done() }
func (c *requestContext) Err() error                  { return c.watch().Err() }
func (c *requestContext) String() string              { return "http1 request context" }

func (c *requestContext) Value(key any) any {
	switch key {
	case http.ServerContextKey:
		return c.server
	case http.LocalAddrContextKey:
		return c.conn.LocalAddr()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner == nil {
		return nil
	}
	// This is how a derived context attaches itself to inner, and so needs no goroutine.
	return c.inner.Value(key)
}

func (c *requestContext) watch() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inner != nil {
		return c.inner
	}
	c.inner, c.cancel = context.WithCancel(context.Background())
	if c.ended {
		c.cancel()
		return c.inner
	}
	gone := c.conn.PeerDone()
	select {
	case <-gone:
		c.clientGone()
	default:
		go func() {
			select {
			case <-gone:
				c.clientGone()
			case <-c.inner.Done():
			}
		}()
	}
	return c.inner
}

func (c *requestContext) clientGone() {
	if !c.detached.Load() {
		c.cancel()
	}
}

func (c *requestContext) end() {
	c.mu.Lock()
	c.ended = true
	cancel := c.cancel
	c.mu.Unlock()
	if cancel != nil {
		cancel()
	}
}
