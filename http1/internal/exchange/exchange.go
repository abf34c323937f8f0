package exchange

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/wharf/wharf/endpoint/kit"
)

// An Exchange is one request and its response. It is pooled, so a connection has none between requests.
type Exchange struct {
	Head     Head
	Body     Body
	Response Response
	exchangeState

	Wire Wire // the value that this is part of
	Face any  // what package http1 shows of it to a native handler

	// The body may be read on another goroutine than the one that writes. These are all that the two share.
	unread     atomic.Int64 // what is left of the body once reading has begun: see noteRead
	mu         sync.Mutex   // guards ctx, and orders it against unread
	continueMu sync.Mutex   // orders 100 Continue against other heads
}

// exchangeState is the part of an Exchange that is zeroed for the next.
type exchangeState struct {
	*Link
	Dialect Dialect
	Std     Adapter // nil unless the handler is an http.Handler
	ctx     *Context
	head    kit.Memory // for a large one

	invited, uninvited bool // under continueMu: 100 Continue was sent; or now never will be
}

// An Adapter stands between an exchange and an http.Handler.
type Adapter interface {
	// FixHeader adds the handler's fields to the Response, once.
	FixHeader()
	// Answered reports whether the handler had begun its response when it returned.
	Answered() bool
	// ReadsOn reports whether the handler means to read the body after its response has begun.
	ReadsOn() bool
	// StoppedShort reports whether it was the reader that stopped the last read, and not the data.
	StoppedShort() bool
	// StopReading takes the body away from the handler.
	StopReading()
}

// smallBuffer is how much a pooled exchange keeps of each buffer, uncounted, from one request to the next.
const smallBuffer = 4 << 10

// Recycle empties a slice that is kept for its memory, and lets go of it if one large exchange has grown it.
func Recycle(buf []byte) []byte {
	if cap(buf) > 4*smallBuffer {
		return nil
	}
	return buf[:0]
}

// Besides a positive count of bytes, Exchange.unread takes these values.
const (
	notBegun    = 0
	unknownRest = -1
	readToEnd   = -2
	readFailed  = -3
)

// Attach ties a new exchange's parts together.
func (x *Exchange) Attach(w Wire) {
	x.Wire = w
	x.Response.x, x.Body.x = x, x
}

// Begin prepares for a request.
func (x *Exchange) Begin(link *Link, d Dialect) {
	x.Link, x.Dialect = link, d
	x.Response.clear()
}

// End empties the exchange for its pool.
func (x *Exchange) End() {
	x.head.Set(x.Conn, 0)
	if x.unread.Load() != notBegun {
		x.unread.Store(notBegun)
	}
	x.Head.Reset()
	x.Body.reset()
	x.Response.reset()
	x.exchangeState = exchangeState{}
}

// ReserveHead asks for what is made of a large head. That can be many times its size, and lasts as long as the handler.
func (x *Exchange) ReserveHead(size, fields int) error {
	const perField = 96
	size += perField * fields
	if size > 2*smallBuffer {
		return x.head.Reserve(context.Background(), x.Conn, size)
	}
	return nil
}

// Run calls the handler. It leaves a panic to the caller.
func (x *Exchange) Run() {
	defer x.endContext()
	if x.Host != nil {
		x.Host.Serve(x)
	} else {
		x.Server.Handler(x)
	}
}

// Invite sends 100 Continue if the client waits for it. Any goroutine that reads the body may call it, and a failure
// shows in the read that follows.
func (x *Exchange) Invite() {
	if !x.Head.Expects {
		return
	}
	x.continueMu.Lock()
	defer x.continueMu.Unlock()
	if !x.invited && !x.uninvited {
		x.invited = true
		x.Wire.SendContinue()
	}
}

// WithdrawContinue rules out a later 100 Continue. It reports whether the body is sure to come, or has come.
// If not, the next bytes in HTTP/1 could be either the body or a request, and the connection cannot be kept.
func (x *Exchange) WithdrawContinue() bool {
	if !x.Head.Expects {
		return true
	}
	x.continueMu.Lock()
	defer x.continueMu.Unlock()
	x.uninvited = true
	return x.invited || x.Body.Inline
}

// LeavesUnread reports whether the running handler seems to leave more than that much of the body, and not to read on.
func (x *Exchange) LeavesUnread(limit int64) bool {
	unread := x.unread.Load()
	switch {
	case x.Body.Inline || unread == readToEnd:
		return false
	case unread == readFailed:
		return true
	case x.Std != nil && x.Std.ReadsOn(), x.Std == nil && unread != notBegun:
		return false
	case unread == unknownRest:
		// This is how http.MaxBytesReader leaves a body that is over its limit, and its rest may never end.
		return x.Std.StoppedShort()
	case unread == notBegun:
		unread = x.Head.Length
	}
	return unread > limit
}

// noteRead publishes how far the body has been read, for the goroutine that writes and for the context.
// whole says that the handler has been given all of it at once.
func (x *Exchange) noteRead(whole bool) {
	b := &x.Body
	switch {
	case b.Err == nil && b.Unsized:
		x.unread.Store(unknownRest)
	case b.Err == nil:
		x.unread.Store(max(b.Remain, 1))
	case !b.Ended():
		x.bodyEnded(readFailed, errors.Is(b.Err, os.ErrDeadlineExceeded) || errors.Is(b.Err, io.ErrUnexpectedEOF))
	case len(b.Arrived) == 0 || whole:
		x.bodyEnded(readToEnd, false)
	}
}

func (x *Exchange) bodyEnded(how int64, clientGone bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.unread.Swap(how) != how && x.ctx != nil {
		x.ctx.bodyEnded(clientGone && !x.Dialect.SharesConn)
	}
}

// Verdict returns the fault in the request's body that takes the place of the response, or cuts it short, if any.
// seen is the error that the handler got from the body, and the body's own may be from skipping its rest.
func (x *Exchange) Verdict(seen error) *Error {
	w := &x.Response
	fault, _ := errors.AsType[*Error](x.Body.Err)
	// A native handler whose read fails need only return. An http.Handler ends its response itself.
	gaveUp := seen != nil && (x.Std == nil || !x.Std.Answered())
	switch {
	case fault == nil && gaveUp && x.Std == nil && errors.Is(seen, os.ErrDeadlineExceeded):
		return TooSlow("the body took too long to arrive", seen)
	case fault == nil, w.Status == fault.Status, w.Committed && !gaveUp:
		return nil
	case !gaveUp && errors.Is(fault, io.ErrUnexpectedEOF):
		return nil // the framing was sound, so the handler's own answer stands
	}
	return fault
}
