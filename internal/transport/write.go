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
func (t *Transport) Direct() bool { return t.tls() == nil }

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
	if l := t.tls(); l != nil {
		return l.canWrite(ready)
	}
	return ready
}

// Write offers the front of q to the socket once, and removes from q what it has taken.
// Under TLS q may be nil, to send only records that are waiting.
func (t *Transport) Write(q *buffer.Queue) Sent {
	if l := t.tls(); l != nil {
		return l.write(t, q)
	}
	return t.writeFront(q, q.Len())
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

// Buffered returns how many bytes of TLS records wait for the socket, close_notify aside.
func (t *Transport) Buffered() int64 {
	if l := t.tls(); l != nil && l.wire != nil {
		return max(l.wire.Len()-int64(l.closeNotify), 0)
	}
	return 0
}

// DropOutput forgets the records that wait for the socket.
func (t *Transport) DropOutput() {
	if l := t.tls(); l != nil {
		l.dropWire()
	}
}

// CloseWrite sends FIN after what the socket holds.
func (t *Transport) CloseWrite() *Error {
	if s := t.stream(); s != nil {
		s.closeWrite()
		return nil
	}
	errno := t.fd.CloseWrite()
	if errno == syscall.ENOTCONN { // A reset came first, and the loop has yet to hear of it.
		errno = cmp.Or(t.fd.Error(), syscall.EPIPE)
	}
	return socketError("shutdown", errno)
}

// Backlog returns a figure that changes whenever the peer takes output.
func (t *Transport) Backlog() int {
	if s := t.stream(); s != nil {
		return s.untaken()
	}
	return t.fd.Untaken()
}

// Untaken returns how many of the user's bytes the peer has not acknowledged. The FIN and
// close_notify do not count, since a peer that has all the rest may leave without them.
// A Unix socket delivers at once.
func (t *Transport) Untaken(finSent bool) int {
	if t.unix() {
		return 0
	}
	return t.usersPart(t.Backlog(), finSent)
}

// Unsent is Untaken, less the bytes that have left and may have arrived.
func (t *Transport) Unsent(finSent bool) int {
	if t.unix() || t.stream() != nil {
		return t.Untaken(finSent)
	}
	return t.usersPart(t.fd.Unsent(), finSent)
}

func (t *Transport) usersPart(n int, finSent bool) int {
	if finSent && t.stream() == nil {
		n--
	}
	if l := t.tls(); l != nil {
		n -= l.closeNotify - int(min(l.wireLen(), int64(l.closeNotify)))
	}
	return max(n, 0)
}

// LostOutput reports whether err alone proves that the peer did not read all output.
// A Unix socket has no count of that, and resets only if it is closed with input unread.
func (t *Transport) LostOutput(err *Error) bool { return t.unix() && err.Kind == Reset }
