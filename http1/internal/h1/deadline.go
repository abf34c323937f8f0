package h1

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

func (x *wire) SetReadDeadline(t time.Time) {
	d := &x.deadlines
	d.mu.Lock()
	defer d.mu.Unlock()
	d.used.Store(true)
	x.Conn.SetReadDeadline(t)
	if !d.read {
		d.read = true
		x.Conn.SetFrameTimeout(-1)
	}
}

func (x *wire) InterruptRead() (resume func()) {
	x.Conn.SetReadDeadline(time.Unix(1, 0))
	return func() {
		x.interrupted = true
		x.Conn.SetReadDeadline(time.Time{})
	}
}

func (x *wire) SetWriteDeadline(t time.Time) {
	d := &x.deadlines
	d.mu.Lock()
	defer d.mu.Unlock()
	d.used.Store(true)
	if !d.write {
		d.write = true
		x.Conn.SetWriteTimeout(-1)
	}
	d.writeBy.Set(t, x.writeDeadlinePassed)
}

// writeDeadlinePassed does as net/http does. Nothing is lost until a write meets the deadline, so a handler that was not
// writing may still move it.
func (x *wire) writeDeadlinePassed(writing bool) {
	if writing {
		x.breakOff(errWriteDeadline)
		x.Conn.Abort(errWriteDeadline) // only a reset frees a write that is waiting
	}
}

// inTime makes a call that may wait for an HTTP/1 client. If it is too late, the response fails for good: a later write
// would leave a hole in a body that looks whole.
func (x *wire) inTime(write func() error) { x.Response.Err = x.deadlines.writeBy.Do(write) }

// endDeadlines puts the server's timeouts back.
func (x *wire) endDeadlines() {
	d := &x.deadlines
	if !d.used.Load() {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	cfg := &x.Server.Config
	if d.read {
		x.Conn.SetReadDeadline(time.Time{})
		x.Conn.SetFrameTimeout(cfg.StallTimeout)
	}
	if d.write {
		x.Conn.SetWriteTimeout(cfg.WriteTimeout)
	}
	d.writeBy.Set(time.Time{}, nil)
	d.read, d.write = false, false
	d.used.Store(false)
}
