package http1

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint/kit"
)

var errWriteDeadline = fmt.Errorf("http1: the response missed its write deadline: %w", os.ErrDeadlineExceeded)

// deadlines is what a handler's own deadlines need in HTTP/1. They take the place of the server's timeouts for one
// exchange. Any goroutine may set them, also during a read or a write.
type deadlines struct {
	used    atomic.Bool
	writeBy kit.WriteDeadline

	mu          sync.Mutex
	read, write bool // the handler has set one
}

func (x *textExchange) SetReadDeadline(t time.Time) {
	d := &x.deadlines
	d.mu.Lock()
	defer d.mu.Unlock()
	d.used.Store(true)
	x.conn.SetReadDeadline(t)
	if !d.read {
		d.read = true
		x.conn.SetFrameTimeout(-1)
	}
}

func (x *textExchange) interruptRead() (resume func()) {
	x.conn.SetReadDeadline(time.Unix(1, 0))
	return func() {
		x.interrupted = true
		x.conn.SetReadDeadline(time.Time{})
	}
}

func (x *textExchange) setWriteDeadline(t time.Time) {
	d := &x.deadlines
	d.mu.Lock()
	defer d.mu.Unlock()
	d.used.Store(true)
	if !d.write {
		d.write = true
		x.conn.SetWriteTimeout(-1)
	}
	d.writeBy.Set(t, x.writeDeadlinePassed)
}

// writeDeadlinePassed does as net/http does. Nothing is lost until a write meets the deadline, so a handler that was not
// writing may still move it.
func (x *textExchange) writeDeadlinePassed(writing bool) {
	if writing {
		x.breakOff(errWriteDeadline)
		x.conn.Abort(errWriteDeadline) // only a reset frees a write that is waiting
	}
}

// inTime makes a call that may wait for an HTTP/1 client. If it is too late, the response fails for good: a later write
// would leave a hole in a body that looks whole.
func (x *textExchange) inTime(write func() error) { x.res.err = x.deadlines.writeBy.Do(write) }

// endDeadlines puts the server's timeouts back.
func (x *textExchange) endDeadlines() {
	d := &x.deadlines
	if !d.used.Load() {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	cfg := &x.session.srv.Config
	if d.read {
		x.conn.SetReadDeadline(time.Time{})
		x.conn.SetFrameTimeout(cfg.StallTimeout)
	}
	if d.write {
		x.conn.SetWriteTimeout(cfg.WriteTimeout)
	}
	d.writeBy.Set(time.Time{}, nil)
	d.read, d.write = false, false
	d.used.Store(false)
}
