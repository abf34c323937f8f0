package http1

import (
	"context"
	"time"
)

// Waited returns how long the request waited for the server before its handler began, so that a
// server under overload can refuse what it would answer too late. See [endpoint.Conn.Waited].
// In HTTP/2 the first call on a server starts the measuring, and returns 0.
func (r *Request) Waited() time.Duration { return r.x.wire.Waited() }

// Waited is [Request.Waited] for an http.Handler, given the context of its request or one derived
// from it. It returns 0 for any other context, and once the handler has returned.
func Waited(ctx context.Context) time.Duration {
	c, ok := ctx.Value(requestContextKey{}).(*requestContext)
	if !ok {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.wire == nil {
		return 0
	}
	return c.wire.Waited()
}

type requestContextKey struct{}
