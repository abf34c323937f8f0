package http1

import (
	"context"
	"net/http"
	"time"

	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/std"
)

// Std adapts an [http.Handler]; nil means [http.DefaultServeMux]. The handler works as under an [http.Server] with
// default settings, in HTTP/1 and HTTP/2, with three differences: a request with ambiguous framing is refused, a
// client that stalls times out, and a panic is answered with 500. To bring a whole http.Server, see [NewServer].
func Std(h http.Handler) Handler { return stdHandler{&http.Server{Handler: h}} }

type stdHandler struct {
	// server never listens. ReverseProxy looks for one in the context, and without it lets a broken response end
	// as if it were whole.
	server *http.Server
}

func (h stdHandler) ServeHTTP1(_ *Response, r *Request) { std.Serve(h.server, nil, r.x) }

// Native returns the Response and the Request behind a ResponseWriter that comes from [Std]. It looks through middleware
// that has an Unwrap method, or that passes Header and Hijack on. Fields set on w.Header() are sent with the Response's
// own, also by [Response.Upgrade].
func Native(w http.ResponseWriter) (*Response, *Request, bool) {
	x := std.Native(w)
	if x == nil {
		return nil, nil, false
	}
	f := faceOf(x)
	return &f.response, &f.request, true
}

// ShutdownStarted returns a channel that is closed when the server begins to shut down, given the context of a request
// or one derived from it. A handler that streams without end should then finish, since the shutdown waits for it.
// For any other context it returns nil, which never becomes ready.
func ShutdownStarted(ctx context.Context) <-chan struct{} {
	if c := exchange.ContextOf(ctx); c != nil {
		return c.Conn.ShutdownStarted()
	}
	return nil
}

// Waited is [Request.Waited] for an http.Handler, given the context of its request or one derived
// from it. It returns 0 for any other context, and once the handler has returned.
func Waited(ctx context.Context) time.Duration {
	if c := exchange.ContextOf(ctx); c != nil {
		return c.Waited()
	}
	return 0
}
