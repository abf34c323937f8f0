package h1

import (
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint/kit"
)

var errWriteDeadline = fmt.Errorf("http1: the response missed its write deadline: %w", os.ErrDeadlineExceeded)

// deadlines is what a handler's own deadlines need. They take the place of the server's timeouts for one exchange.
// Any goroutine may set them, also during a read or a write.
type deadlines struct {
	read, write atomic.Bool // the handler has set one
	writeBy     kit.WriteDeadline
}

func (x *wire) SetReadDeadline(t time.Time) {
	x.Conn.SetReadDeadline(t)
	if !x.deadlines.read.Swap(true) {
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
	if !x.deadlines.write.Swap(true) {
		x.Conn.SetWriteTimeout(-1)
	}
	x.deadlines.writeBy.Set(t, x.writeDeadlinePassed)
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
	if d.read.Load() {
		d.read.Store(false)
		x.Conn.SetReadDeadline(time.Time{})
		x.Conn.SetFrameTimeout(x.Server.StallTimeout)
	}
	if d.write.Load() {
		d.write.Store(false)
		d.writeBy.Set(time.Time{}, nil)
		x.Conn.SetWriteTimeout(x.Server.WriteTimeout)
	}
}
