package http1

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/http1/internal/h2"
)

var errWriteDeadline = fmt.Errorf("http1: the response missed its write deadline: %w", os.ErrDeadlineExceeded)

// deadlines is what a handler's own deadlines need. They take the place of the server's timeouts for one exchange.
// Any goroutine may set them, also during a read or a write.
type deadlines struct {
	used    atomic.Bool
	writeBy kit.WriteDeadline

	mu          sync.Mutex
	read, write bool // the handler has set one
}

func (x *exchange) setReadDeadline(t time.Time) {
	if x.stream != nil {
		x.stream.SetReadDeadline(t)
		return
	}
	d := &x.deadlines
	d.mu.Lock()
	defer d.mu.Unlock()
	d.used.Store(true)
	x.conn.SetReadDeadline(t)
	if !d.read {
		d.read = true
		x.conn.SetFrameTimeout(0)
	}
}

// interruptRead makes a read of the body return that waits on another goroutine. Call resume once it has.
func (x *exchange) interruptRead() (resume func()) {
	if x.stream != nil {
		x.stream.CloseRead()
		return func() {}
	}
	x.conn.SetReadDeadline(time.Unix(1, 0))
	return func() {
		x.interrupted = true
		x.conn.SetReadDeadline(time.Time{})
	}
}

func (x *exchange) setWriteDeadline(t time.Time) {
	d := &x.deadlines
	d.mu.Lock()
	defer d.mu.Unlock()
	d.used.Store(true)
	if !d.write {
		if d.write = true; x.stream != nil {
			x.stream.AllowSlowClient()
		} else {
			x.conn.SetWriteTimeout(0)
		}
	}
	// As in net/http, no deadline outranks WriteByteTimeout.
	if x.stream != nil && x.session.srv.HTTP2.WriteByteTimeout <= 0 {
		x.session.h2.AllowStall(t)
	}
	d.writeBy.Set(t, x.writeDeadlinePassed)
}

// writeDeadlinePassed does as net/http does. A stream is reset at once. On a connection, nothing is lost until a write
// meets the deadline, so a handler that was not writing may still move it.
func (x *exchange) writeDeadlinePassed(writing bool) {
	if x.stream != nil {
		x.stream.Reset(h2.InternalError, os.ErrDeadlineExceeded)
	} else if writing {
		x.breakOff(errWriteDeadline)
		x.conn.Abort(errWriteDeadline) // only a reset frees a write that is waiting
	}
}

// inTime makes a call that may wait for an HTTP/1 client. If it is too late, the response fails for good: a later write
// would leave a hole in a body that looks whole.
func (w *Response) inTime(write func() error) { w.err = w.x.deadlines.writeBy.Do(write) }

// endDeadlines puts the server's timeouts back.
func (x *exchange) endDeadlines() {
	d := &x.deadlines
	if !d.used.Load() {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	cfg := &x.session.srv.Config
	if d.read {
		x.conn.SetReadDeadline(time.Time{})
		x.conn.SetFrameTimeout(max(cfg.StallTimeout, 0))
	}
	if d.write && x.stream == nil {
		x.conn.SetWriteTimeout(max(cfg.WriteTimeout, 0))
	}
	d.writeBy.Set(time.Time{}, nil)
	d.read, d.write = false, false
	d.used.Store(false)
}
