package http1

import (
	"cmp"
	"net/http"
)

// Std adapts an [http.Handler]; nil means [http.DefaultServeMux]. What the handler does under an [http.Server] with
// default settings, it does here, in HTTP/1 and HTTP/2. To bring a whole http.Server, see [NewServer].
func Std(h http.Handler) Handler { return &stdHandler{server: &http.Server{Handler: h}} }

type stdHandler struct {
	// server never listens. ReverseProxy looks for one in the context, and without it lets a broken response end
	// as if it were whole.
	server *http.Server
}

func isStd(h Handler) bool {
	_, ok := h.(*stdHandler)
	return ok
}

// stdExchange gathers what one request needs into one allocation. It is not pooled, because handlers written for
// net/http may keep any part of it.
type stdExchange struct {
	stdRequest
	writer stdWriter
	ctx    requestContext
}

func (h *stdHandler) ServeHTTP1(res *Response, req *Request) {
	if string(req.head.Target) == "*" && string(req.head.Method) == http.MethodOptions && !h.server.DisableGeneralOptionsHandler {
		return // OPTIONS * asks about the server, and net/http keeps it from handlers too
	}
	x, std := req.x, new(stdExchange)
	x.endContext() // one that a native handler in front has asked for is replaced
	x.adoptContext(&std.ctx)
	std.ctx.server = h.server
	w := &std.writer
	w.res, w.x, w.conn, w.ctx, w.body, x.std = res, x, x.conn, &std.ctx, std.fill(&std.ctx, req), w
	res.limit = 0
	std.request.RemoteAddr = x.session.remoteAddr()
	if state, ok := x.session.tlsState(); ok {
		std.request.TLS = new(state)
	}

	returned := false
	defer func() {
		cause := recover()
		w.end()
		if form := std.request.MultipartForm; form != nil {
			_ = form.RemoveAll()
		}
		if cause == http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
			res.abandon(nil) // the one panic that is not a failure, and is not to be logged
		} else if cause != nil {
			panic(cause)
		} else if !returned {
			res.abandon(errHandlerFailed) // runtime.Goexit, or panic(nil) under GODEBUG=panicnil=1
		}
	}()
	handler := cmp.Or[http.Handler](h.server.Handler, http.DefaultServeMux)
	handler.ServeHTTP(x.wire.adapt(w, &std.request), &std.request)
	returned = true
}
