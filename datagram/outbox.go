package datagram

import (
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/transport"
)

// maxPayloads is how many copied bytes an outbox gathers before it sends them.
const maxPayloads = 256 << 10

// outbox gathers outgoing datagrams, so that they share a system call. A server has a few outboxes,
// and each peer always uses the same one.
//
// A datagram is sent at once if no other is likely to follow. Otherwise it is copied into the
// batch, and a goroutine is started to flush that. The goroutine first lets the runnable ones add
// their datagrams. It waits for no handler, and needs no worker.
type outbox struct {
	// Fixed.
	server     *server
	flushLater func() // o.yieldAndFlush, bound once so that starting it does not allocate

	waiting atomic.Int32 // datagrams from its peers whose handlers have yet to start

	mu       sync.Mutex // taken before the server's lock; a flush may wait for room in the socket
	writer   transport.PacketWriter
	batch    []socket.Datagram
	peers    int    // how many different ones batch is for
	payloads []byte // the copied bytes of the datagrams in batch
	bursts   bool   // the last batch had several datagrams for one peer, so the next is likely to
	flushDue bool
	closed   bool
}

func newOutbox(s *server) *outbox {
	o := &outbox{server: s, writer: s.socket.NewWriter()}
	o.flushLater = o.yieldAndFlush
	return o
}

// send is behind every way to send a datagram. lone says that nothing is known to follow.
func (o *outbox) send(data []byte, path socket.Path, lone bool) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return sendError(path.Remote.AddrPort(), net.ErrClosed)
	}
	if lone && !o.bursts || !o.server.socket.Batches(len(data), path.Remote) {
		o.batch = append(o.batch, socket.Datagram{Data: data, Path: path})
		o.peers++
		return o.flush(true)
	}
	// If append moves payloads, the earlier datagrams keep the old array.
	o.payloads = append(o.payloads, data...)
	o.add(socket.Datagram{Data: o.payloads[len(o.payloads)-len(data):], Path: path})
	if o.peers == socket.PacketBatch || len(o.batch) == socket.SendBatch || len(o.payloads) >= maxPayloads {
		return o.flush(false)
	}
	if !o.flushDue {
		o.flushDue = true
		go o.flushLater()
	}
	return nil
}

// add puts d right behind its peer's other datagrams, since only neighbours can form a train.
func (o *outbox) add(d socket.Datagram) {
	for i := len(o.batch); i > 0; i-- {
		if to := &o.batch[i-1].Remote; to.Port() == d.Remote.Port() && to.IP == d.Remote.IP {
			o.batch = slices.Insert(o.batch, i, d)
			return
		}
	}
	o.batch = append(o.batch, d)
	o.peers++
}

func (o *outbox) yieldAndFlush() {
	runtime.Gosched() // A new goroutine would run ahead of those that are waiting.
	o.mu.Lock()
	defer o.mu.Unlock()
	o.flushDue = false
	_ = o.flush(false)
}

// flush sends the batch. If one datagram fails, the others are still sent, and the error is logged.
// With lastIsCallers, the last datagram's error is returned instead. It needs mu.
func (o *outbox) flush(lastIsCallers bool) (lastErr error) {
	if len(o.batch) == 0 {
		return nil
	}
	o.writer.Send(o.batch)
	o.bursts = len(o.batch) > o.peers
	var sent, bytes uint64
	for i := range o.batch {
		switch d := &o.batch[i]; {
		case d.Err == nil:
			sent, bytes = sent+1, bytes+uint64(len(d.Data))
		case lastIsCallers && i == len(o.batch)-1:
			lastErr = sendError(d.Remote.AddrPort(), d.Err)
		default:
			o.server.warnAboutPeer("wharf: a datagram could not be sent", d.Remote, d.Err)
		}
	}
	o.server.countSent(sent, bytes, uint64(len(o.batch))-sent)
	clear(o.batch)
	o.batch, o.payloads = o.batch[:0], o.payloads[:0]
	o.peers = 0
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
