package transport

import (
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/state"
)

// ReadMode is what the caller knows before a read.
type ReadMode uint8

// The modes.
const (
	Usual        ReadMode = iota
	ToEnd                 // an event has said that a short read proves nothing
	AfterFailure          // the transport has failed, so no more will arrive
)

// Received is the outcome of one read. It has four fields, so that it stays in registers.
type Received struct {
	Wire int // bytes that the socket gave
	Found
	End state.End // how the input has ended, if it has
	Err *Error
}

// Found is what a read has shown.
type Found struct {
	Added  bool // the caller has new input
	Filled bool // the read took as much as it asked for
	More   bool // another read may find input, and no event will say so
	EOF    bool // the socket has no more
}

func gotBytes(n, asked int, more bool) Received {
	return Received{Wire: n, Found: Found{Added: true, Filled: n == asked, More: more}}
}

func gotEOF(end state.End, err *Error) Received {
	return Received{Found: Found{EOF: true}, End: end, Err: err}
}

// ReadRaw reads once into p, past any TLS.
func (t *Transport) ReadRaw(p []byte, mode ReadMode) Received {
	var (
		n     int
		more  bool
		errno syscall.Errno
	)
	switch l := t.layers; {
	case l != nil && l.stream != nil:
		return l.stream.read(p)
	case l != nil && l.unix:
		n, more, errno = t.fd.RecvUnix(p)
	default:
		n, more, errno = t.fd.Recv(p)
	}
	switch {
	case n > 0:
		return gotBytes(n, len(p), more || mode != Usual)
	case errno == syscall.EAGAIN && mode != AfterFailure:
		// At urgent data, a pending signal makes recv fail like this although input is there.
		return Received{Found: Found{More: mode == ToEnd && t.fd.Readable()}}
	case errno == syscall.EAGAIN, errno == 0 && mode == AfterFailure:
		// A reset is reported once. After a send has taken it, recv returns 0 as for FIN.
		return gotEOF(state.CutEnd, nil)
	case errno == 0:
		return gotEOF(state.CleanEnd, nil)
	}
	return gotEOF(state.CutEnd, socketError("recv", errno))
}

// ReadRecords reads about size bytes through TLS or a Carrier, once and at most limit, and adds the
// input that they hold to *in.
func (t *Transport) ReadRecords(in **buffer.Buffer, size, limit int, mode ReadMode) (r Received) {
	l, kept := t.layers, (*in).Len()
	if l.tls != nil {
		r = l.tls.read(t, in, size, limit, mode)
	} else {
		room := l.carrier.out.buffers.Room(in, size)
		r = t.ReadRaw(room[:min(len(room), limit)], mode)
		(*in).Extend(r.Wire)
	}
	if l.carrier != nil {
		l.carrier.unwrap(*in, kept, &r)
	}
	return r
}

// Available returns how many bytes have arrived and have not become input yet. Under TLS or a Carrier
// they count at their size on the wire.
func (t *Transport) Available() (n int) {
	if l := t.tls(); l != nil {
		n = l.raw.Len()
	}
	if s := t.stream(); s != nil {
		return n + s.available()
	}
	return n + t.ask(socket.Unread)
}

// HasUnread reports whether any bytes have arrived that have not become input, even those that a
// stream's reader has yet to take from the socket.
func (t *Transport) HasUnread() bool {
	return t.IsStream() && t.ask(socket.Unread) > 0 || t.Available() > 0 // In this order, since bytes move on meanwhile.
}

// InputWaits reports whether a read would find something new, or a stream's reader is about to.
func (t *Transport) InputWaits() bool {
	s := t.stream()
	return t.ask(socket.Unread) > 0 || s != nil && s.available() > 0 || t.HasRecord()
}

// IsStream reports whether a goroutine reads for the transport.
func (t *Transport) IsStream() bool { return t.stream() != nil }

// ReaderIsBehind reports whether input waits that a stream's reader is about to take. An event follows.
func (t *Transport) ReaderIsBehind() bool {
	s := t.stream()
	return s != nil && s.conn.unread() > 0 && s.isReading()
}

// Arrived returns at least how many bytes reads can take without waiting for the peer.
func (t *Transport) Arrived() int {
	if s := t.stream(); s != nil {
		return s.arrived()
	}
	return t.fd.Arrived()
}

// Behind reports whether some of what Arrived has counted may be still to come, although the last
// read found no more. An event follows.
func (t *Transport) Behind() bool { return t.stream() != nil && t.stream().behind() }

// SinceInput returns at least how long ago the last input reached this machine. It is 0 if the system does not say.
func (t *Transport) SinceInput() time.Duration {
	return time.Duration(t.ask(socket.MillisSinceInput)) * time.Millisecond
}
