package transport

import (
	"cmp"
	"syscall"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/socket"
)

// Sent is the outcome of one write.
type Sent struct {
	Wire    int  // bytes that the socket took
	Blocked bool // it has no room
	Err     *Error
}

// Direct reports whether bytes pass the socket as they are, so that ReadRaw and WriteRaw serve.
func (t *Transport) Direct() bool {
	return t.layers == nil || t.layers.tls == nil && t.layers.carrier == nil
}

// WriteRaw offers pieces to the socket once, past any TLS.
func (t *Transport) WriteRaw(pieces [][]byte) Sent {
	if s := t.stream(); s != nil {
		return s.write(pieces)
	}
	n, errno := t.fd.Sendv(pieces)
	if errno == 0 || errno == syscall.EAGAIN {
		return Sent{Wire: n, Blocked: errno != 0}
	}
	return Sent{Err: socketError("send", errno)}
}

// CanWrite reports whether Write has anything to do. It has not while q begins with a
// file, or with output that waits for a handshake.
func (t *Transport) CanWrite(q *buffer.Queue) bool {
	ready := q != nil && q.Len() > 0 && q.FrontFile() == nil
	if t.layers != nil {
		return t.layers.canWrite(ready)
	}
	return ready
}

func (l *layers) canWrite(ready bool) bool {
	switch s := l.stream; {
	case s != nil && (s.awaited || s.held):
		return s.awaited
	case l.tls != nil:
		return l.tls.canWrite(ready)
	case l.carrier != nil:
		return ready || l.carrier.out.wire != nil
	}
	return ready
}

// AwaitWritten reports whether a stream holds output that it has yet to give to its net.Conn. If
// so, Awaited is true and Write is blocked until that has gone, so that the owner can wait for it
// as for any other pending output.
func (t *Transport) AwaitWritten() bool {
	s := t.stream()
	if s == nil || s.closed || t.lessEnd(t.unwritten()) == 0 {
		return false
	}
	s.awaited = true
	return true
}

// Awaited reports whether the output that AwaitWritten found may still be there.
func (t *Transport) Awaited() bool { return t.stream() != nil && t.stream().awaited }

// Write offers the front of q to the socket once, at most limit bytes, and removes from q what it has taken.
// Under TLS or a Carrier q may be nil, to send only records that are waiting.
func (t *Transport) Write(q *buffer.Queue, limit int) Sent {
	switch l := t.layers; {
	case l == nil:
	case l.stream != nil && l.stream.awaited:
		return l.stream.writeNothing()
	case l.carrier != nil:
		return l.carrier.write(t, q, int64(limit))
	case l.tls != nil:
		return l.tls.write(t, q, int64(limit))
	}
	return t.writeFront(q, int64(limit))
}

func (t *Transport) writeFront(q *buffer.Queue, limit int64) (s Sent) {
	if only := q.Only(); only != nil && int64(len(only)) <= limit {
		s = t.WriteRaw([][]byte{only})
	} else {
		s = t.writePieces(q, limit)
	}
	q.Discard(int64(s.Wire))
	return s
}

// writePieces is a function of its own so that a single piece does not pay for clearing the array.
func (t *Transport) writePieces(q *buffer.Queue, limit int64) Sent {
	var pieces [socket.MaxPieces][]byte
	return t.WriteRaw(q.Front(pieces[:], limit))
}

// Buffered returns how many bytes of records or frames wait for the socket, those of AnnounceEnd aside.
func (t *Transport) Buffered() int64 {
	if w := t.wireOutput(); w != nil && w.wire != nil {
		return max(w.wire.Len()-int64(w.endSize), 0)
	}
	return 0
}

// Held returns at least how much of what Write has taken has not reached the kernel or a net.Conn.
func (t *Transport) Held() int64 { return t.Buffered() + int64(t.unwritten()) }

// DropOutput forgets the records that wait for the socket, and awaits nothing any more.
func (t *Transport) DropOutput() {
	if s := t.stream(); s != nil {
		s.awaited = false
	}
	if w := t.wireOutput(); w != nil {
		w.dropWire()
	}
}

// CloseWrite sends FIN after what the socket holds. With bare, a stream's own TLS sends no close_notify.
func (t *Transport) CloseWrite(bare bool) *Error {
	if s := t.stream(); s != nil {
		s.closeWrite(bare && s.established)
		return nil
	}
	errno := t.fd.CloseWrite()
	if errno == syscall.ENOTCONN { // A reset came first, and the loop has yet to hear of it.
		errno = cmp.Or(syscall.Errno(t.ask(socket.PendingError)), syscall.EPIPE)
	}
	return socketError("shutdown", errno)
}

// Backlog returns a figure that changes whenever the peer takes output.
func (t *Transport) Backlog() int { return t.unwritten() + t.ask(socket.Unacknowledged) }

// Untaken returns how many of the user's bytes the peer has not acknowledged. The FIN and
// what AnnounceEnd adds do not count, since a peer that has all the rest may leave without them.
// A Unix socket delivers at once.
func (t *Transport) Untaken(finSent bool) int { return t.inTransit(socket.Unacknowledged, finSent) }

// Unsent is Untaken, less the bytes that have left and may have arrived.
func (t *Transport) Unsent(finSent bool) int { return t.inTransit(socket.Unsent, finSent) }

func (t *Transport) inTransit(inKernel func(fd uintptr) int, finSent bool) int {
	n := t.unwritten() + t.askTCP(inKernel)
	if s := t.stream(); finSent && s != nil {
		n -= s.conn.endSize()
	} else if finSent {
		n -= socket.FINSize
	}
	return t.lessEnd(n)
}

// unwritten returns how much output a stream has yet to give to its net.Conn.
func (t *Transport) unwritten() int {
	s := t.stream()
	if s == nil {
		return 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.out.size()
}

// lessEnd takes from n what of AnnounceEnd's bytes has been given to the socket.
func (t *Transport) lessEnd(n int) int {
	if w := t.wireOutput(); w != nil {
		n -= w.endSize - int(min(w.wireLen(), int64(w.endSize)))
	}
	return max(n, 0)
}

// LostOutput reports whether err alone proves that the peer did not read all output.
// A Unix socket has no count of that, and resets only if it is closed with input unread.
func (t *Transport) LostOutput(err *Error) bool { return t.unix() && err.Kind == Reset }

// LimitUnsent has a TCP socket refuse writes while it holds about n bytes that it has not sent, where
// the system can. 0 is the system's own limit.
func (t *Transport) LimitUnsent(n int) {
	t.ask(func(fd uintptr) int {
		socket.LimitUnsent(fd, n)
		return 0
	})
}
