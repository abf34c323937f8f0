package datagram

import (
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/socket"
)

const (
	// holdTime bounds how long a reply waits for others.
	holdTime = time.Millisecond
	// maxGathered is the largest reply that is worth a copy to save a call.
	maxGathered = 9 << 10
	// A flush waits for room for at most sendTimeout, and looks for an abort every sendPoll.
	sendTimeout, sendPoll = time.Second, 10 * time.Millisecond
)

// outbox gathers the replies to some of the senders. It holds them only while more
// are in sight: the last handler in line flushes before it starts, since it may block.
type outbox struct {
	host *host

	coming          atomic.Int32 // turns of its senders that have not started
	due             atomic.Int64 // when what it holds must leave; 0 if it is empty
	sent, sentBytes atomic.Uint64

	mu     sync.Mutex // never taken on the loop
	batch  socket.Outbox
	bytes  uint64 // in batch
	copies []byte // never grows, since batch points into it
	// timer flushes when no handler comes to do it. It is left to run out, since
	// setting it for every batch costs more than a flush too many.
	timer  *time.Timer
	timing bool
	closed bool
}

// beforeHandler sends what must not wait for the handler that is about to run.
func (o *outbox) beforeHandler(followed bool) {
	due := time.Duration(o.due.Load())
	if due != 0 && (!o.expects(followed) || o.host.set.Now() >= due) {
		o.mu.Lock()
		defer o.mu.Unlock()
		_ = o.flush(false)
	}
}

func (o *outbox) expects(followed bool) bool { return followed || o.coming.Load() > 0 }

func (o *outbox) reply(data []byte, path socket.Path, followed bool) error {
	if len(data) > maxGathered || !o.expects(followed) {
		return o.send(data, path)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return sendError(path.Remote.AddrPort(), net.ErrClosed)
	}
	if o.batch.Len() == 0 {
		o.startHolding()
	}
	start := len(o.copies)
	o.copies = append(o.copies, data...)
	o.add(o.copies[start:], path)
	if o.batch.Len() == socket.PacketBatch {
		return o.flush(true)
	}
	return nil
}

func (o *outbox) startHolding() {
	o.due.Store(int64(o.host.set.Now() + holdTime))
	if o.timer == nil {
		o.copies = make([]byte, 0, socket.PacketBatch*maxGathered)
		o.timer = time.AfterFunc(holdTime, o.expire)
	} else if !o.timing {
		o.timer.Reset(holdTime)
	}
	o.timing = true
}

func (o *outbox) expire() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.timing = false
	_ = o.flush(false)
}

func (o *outbox) send(data []byte, path socket.Path) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return sendError(path.Remote.AddrPort(), net.ErrClosed)
	}
	o.add(data, path)
	return o.flush(true)
}

func (o *outbox) add(data []byte, path socket.Path) {
	o.batch.Add(data, path)
	o.bytes += uint64(len(data))
}

// flush empties the batch. A datagram that fails costs no other. Its error is
// logged, or returned if it is the last and that is the caller's own.
func (o *outbox) flush(ownsLast bool) (lastErr error) {
	h := o.host
	var deadline time.Duration
	for retriedAt := 0; o.batch.Len() > 0; {
		n, errno := o.batch.Send(h.fd)
		if errno == 0 {
			o.sent.Add(uint64(n))
			continue
		}
		if errno == syscall.EAGAIN && !h.aborted.Load() {
			if deadline == 0 {
				deadline = h.set.Now() + sendTimeout
			}
			if h.set.Now() < deadline {
				h.fd.AwaitRoom(sendPoll)
				continue
			}
		}
		// With IP_RECVERR, or on a connected socket, this is news of an earlier datagram.
		if (errno == syscall.ECONNREFUSED || errno == syscall.EHOSTUNREACH) && retriedAt != o.batch.Len() {
			retriedAt = o.batch.Len()
			continue
		}
		to, size := o.batch.Skip()
		o.bytes -= uint64(size)
		h.failed.unsent.Add(1)
		if ownsLast && o.batch.Len() == 0 {
			lastErr = sendError(to.AddrPort(), errno)
		} else {
			h.warn("wharf: a reply could not be sent", to, errno)
		}
	}
	o.sentBytes.Add(o.bytes)
	o.bytes, o.copies = 0, o.copies[:0]
	o.due.Store(0)
	return lastErr
}

func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = o.flush(false)
	o.closed = true
	if o.timer != nil {
		o.timer.Stop()
	}
}

func sendError(to netip.AddrPort, cause error) error {
	return fmt.Errorf("datagram: sending to %s: %w", to, cause)
}
