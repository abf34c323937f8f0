package http1

import "net/http"

// Std adapts an [http.Handler]; nil means [http.DefaultServeMux]. The handler's ResponseWriter is an [http.Flusher],
// an [http.Hijacker] and an [io.ReaderFrom], and supports all of [http.ResponseController].
// The request is the handler's to keep. Its context ends when the client goes away or the handler returns.
func Std(h http.Handler) Handler {
	if h == nil {
		h = http.DefaultServeMux
	}
	return &stdHandler{server: &http.Server{Handler: h}}
}

// Native returns the other face of a ResponseWriter that comes from [Std], looking through middleware that has an
// Unwrap method. Fields set on w.Header() are sent with the Response's own, also by [Response.Upgrade].
func Native(w http.ResponseWriter) (*Response, *Request, bool) {
	for {
		switch t := w.(type) {
		case *stdWriter:
			return t.native()
		case interface{ Unwrap() http.ResponseWriter }:
			w = t.Unwrap()
		default:
			return nil, nil, false
		}
	}
}

type stdHandler struct {
	// server never listens. ReverseProxy looks for one in the context, and without it lets a broken response end
	// as if it were whole.
	server *http.Server
}

// stdExchange gathers what one request needs into one allocation. It is not pooled, because handlers written for
// net/http may keep any part of it.
type stdExchange struct {
	stdRequest
	writer stdWriter
	ctx    requestContext
}

func (h *stdHandler) ServeHTTP1(res *Response, req *Request) {
	if string(req.target) == "*" {
		return // OPTIONS * asks about the server, and net/http keeps it from handlers too
	}
	x := &stdExchange{
		writer: stdWriter{res: res, conn: res.conn, srv: res.session.srv},
		ctx:    requestContext{conn: res.conn, server: h.server},
	}
	w := &x.writer
	w.ctx, w.body, res.std = &x.ctx, x.fill(&x.ctx, req), w
	x.request.RemoteAddr = res.session.remoteAddr()
	if state, ok := res.conn.TLSState(); ok {
		x.request.TLS = new(state)
	}

	defer func() {
		w.end()
		if form := x.request.MultipartForm; form != nil {
			_ = form.RemoveAll()
		}
	}()
	if aborted := serveStd(h.server.Handler, w, &x.request); aborted || w.expired.Load() {
		res.abandon(nil)
	}
}

// serveStd stops the one panic that is not a failure, and is not to be logged.
func serveStd(h http.Handler, w http.ResponseWriter, r *http.Request) (aborted bool) {
	defer func() {
		cause := recover()
		if aborted = cause == http.ErrAbortHandler; !aborted && cause != nil { //nolint:errorlint // as net/http compares it
			panic(cause)
		}
	}()
	h.ServeHTTP(w, r)
	return false
}

func (s *session) remoteAddr() string {
	if s.remote == "" {
		if addr := s.conn.RemoteAddr(); addr != nil {
			s.remote = addr.String()
		}
	}
	return s.remote
}
