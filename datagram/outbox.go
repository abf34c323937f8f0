package datagram

import (
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/transport"
)

// outbox gathers the datagrams to some of the peers, so that they share a system call.
//
// A datagram leaves at once only if nothing can join it. Any other is copied, and asks once
// for a flush. That comes on a goroutine of its own, after those that are runnable now, so
// it waits for no handler and needs no worker.
type outbox struct {
	// Fixed.
	server    *server
	flushSoon func() // o.yieldAndFlush, bound once so that starting it does not allocate

	unhandled       atomic.Int32 // datagrams from its peers whose handlers have yet to start
	sent, sentBytes atomic.Uint64

	mu       sync.Mutex // never taken on the loop, since a flush may wait for room
	writer   transport.PacketWriter
	batch    []socket.Datagram
	copies   []byte // what batch points into
	flushDue bool
	closed   bool
}

func newOutbox(s *server) *outbox {
	o := &outbox{server: s, writer: s.socket.NewWriter(), batch: make([]socket.Datagram, 0, socket.PacketBatch)}
	o.flushSoon = o.yieldAndFlush
	return o
}

// send is every write. alone says that no other is likely to follow.
func (o *outbox) send(data []byte, path socket.Path, alone bool) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return sendError(path.Remote.AddrPort(), net.ErrClosed)
	}
	if alone || len(o.batch) == cap(o.batch)-1 || !o.server.socket.Batches(len(data), path.Remote) {
		o.batch = append(o.batch, socket.Datagram{Data: data, Path: path})
		return o.flush(true)
	}
	// If copies moves as it grows, the earlier datagrams keep the old array.
	o.copies = append(o.copies, data...)
	o.batch = append(o.batch, socket.Datagram{Data: o.copies[len(o.copies)-len(data):], Path: path})
	if !o.flushDue {
		o.flushDue = true
		go o.flushSoon()
	}
	return nil
}

func (o *outbox) yieldAndFlush() {
	runtime.Gosched() // A new goroutine would run ahead of those that are waiting.
	o.mu.Lock()
	defer o.mu.Unlock()
	o.flushDue = false
	_ = o.flush(false)
}

// flush empties the batch. A datagram that fails costs no other. Its error is
// logged, or returned if it is the last and that is the caller's own.
func (o *outbox) flush(ownsLast bool) (lastErr error) {
	if len(o.batch) == 0 {
		return nil
	}
	o.writer.Send(o.batch)
	var sent, bytes uint64
	for i := range o.batch {
		switch d := &o.batch[i]; {
		case d.Err == nil:
			sent, bytes = sent+1, bytes+uint64(len(d.Data))
		case ownsLast && i == len(o.batch)-1:
			lastErr = sendError(d.Remote.AddrPort(), d.Err)
		default:
			o.server.warnOfPeer("wharf: a datagram could not be sent", d.Remote, d.Err)
		}
	}
	o.sent.Add(sent)
	o.sentBytes.Add(bytes)
	if unsent := uint64(len(o.batch)) - sent; unsent > 0 {
		o.server.failed.unsent.Add(unsent)
	}
	clear(o.batch)
	o.batch, o.copies = o.batch[:0], o.copies[:0]
	return lastErr
}

func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	_ = o.flush(false)
	o.closed = true
}

func sendError(to netip.AddrPort, cause error) error {
	return fmt.Errorf("datagram: sending to %s: %w", to, cause)
}
