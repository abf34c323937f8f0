package http1

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

// An exchange is one request and its response, in either version of HTTP. It is pooled, so a connection has none
// between requests.
type exchange struct {
	req Request
	res Response
	exchangeState

	wire    wire // the value that this is part of
	dialect dialect

	// The body may be read on another goroutine than the one that writes. These are all that the two share.
	unread     atomic.Int64 // what is left of the body once reading has begun: see noteRead
	mu         sync.Mutex   // guards ctx, and orders it against unread
	continueMu sync.Mutex   // orders 100 Continue against other heads
}

// exchangeState is the part of an exchange that is zeroed for the next.
type exchangeState struct {
	session *session
	conn    *endpoint.Conn
	std     *stdWriter // the other face, if the handler is an http.Handler
	ctx     *requestContext
	head    kit.Memory // for a large one

	invited, uninvited bool // under continueMu: 100 Continue was sent; or now never will be
}

// smallBuffer is how much a pooled exchange keeps of each buffer, uncounted, from one request to the next.
const smallBuffer = 4 << 10

// recycle empties a slice that is kept for its memory, and lets go of it if one large exchange has grown it.
func recycle(buf []byte) []byte {
	if cap(buf) > 4*smallBuffer {
		return nil
	}
	return buf[:0]
}

// Besides a positive count of bytes, exchange.unread takes these values.
const (
	notBegun    = 0
	unknownRest = -1
	readToEnd   = -2
	readFailed  = -3
)

// attach ties a new exchange's parts together.
func (x *exchange) attach(w wire) {
	x.wire = w
	x.req.x, x.res.x, x.req.body.x = x, x, x
}

func (x *exchange) begin(s *session, d dialect) {
	x.session, x.conn, x.dialect = s, s.conn, d
	x.res.clear()
}

func (x *exchange) reset() {
	x.head.Set(x.conn, 0)
	if x.unread.Load() != notBegun {
		x.unread.Store(notBegun)
	}
	x.req.reset()
	x.res.reset()
	x.exchangeState = exchangeState{}
}

// reserveHead asks for what is made of a large head. That can be many times its size, and lasts as long as the handler.
func (x *exchange) reserveHead(size, fields int) error {
	const perField = 96
	if size += perField * fields; size > 2*smallBuffer {
		return x.head.Reserve(context.Background(), x.conn, size)
	}
	return nil
}

// run calls the handler. It leaves a panic to the caller.
func (x *exchange) run(began time.Time) {
	if hooks := x.session.hooks; hooks != nil {
		hooks.setDeadlines(x, began)
	}
	x.session.srv.handler.ServeHTTP1(&x.res, &x.req)
}

// endContext follows the handler, however that has ended.
func (x *exchange) endContext() {
	if x.ctx != nil {
		x.ctx.end()
	}
}

// noteRead publishes how far the body has been read, for the goroutine that writes and for the context.
// whole says that the handler has been given all of it at once.
func (x *exchange) noteRead(whole bool) {
	b := &x.req.body
	switch {
	case b.err == nil && b.unsized:
		x.unread.Store(unknownRest)
	case b.err == nil:
		x.unread.Store(max(b.remain, 1))
	case !b.ended():
		x.bodyEnded(readFailed, errors.Is(b.err, os.ErrDeadlineExceeded) || errors.Is(b.err, io.ErrUnexpectedEOF))
	case len(b.arrived) == 0 || whole:
		x.bodyEnded(readToEnd, false)
	}
}

func (x *exchange) bodyEnded(how int64, clientGone bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.unread.Swap(how) != how && x.ctx != nil {
		x.ctx.bodyEnded(clientGone && !x.dialect.sharesConn)
	}
}

// verdict returns the fault in the request's body that takes the place of the response, or cuts it short, if any.
// seen is the error that the handler got from the body, and the body's own may be from skipping its rest.
func (x *exchange) verdict(seen error) *Error {
	w := &x.res
	fault, _ := errors.AsType[*Error](x.req.body.err)
	// A native handler whose read fails need only return. An http.Handler ends its response itself.
	gaveUp := seen != nil && (x.std == nil || !x.std.answered)
	switch {
	case fault == nil && gaveUp && x.std == nil && errors.Is(seen, os.ErrDeadlineExceeded):
		return tooSlow("the body took too long to arrive", seen)
	case fault == nil, w.status == fault.Status, w.committed && !gaveUp:
		return nil
	case !gaveUp && errors.Is(fault, io.ErrUnexpectedEOF):
		return nil // the framing was sound, so the handler's own answer stands
	}
	return fault
}
