package transport

import "github.com/wharf/wharf/internal/buffer"

// wireOutput is the output that TLS or a Carrier has made ready for the socket.
type wireOutput struct {
	buffers *buffer.Pool
	wire    *buffer.Queue // nil if nothing waits
	answers int           // what TLS has added while reading, since wire was empty
	endSize int           // the size of what announces our end, once that is written
}

// wireOutput returns that of the layer next to the socket, or nil if there is no layer.
func (t *Transport) wireOutput() *wireOutput {
	switch l := t.layers; {
	case l == nil:
	case l.tls != nil:
		return &l.tls.wireOutput
	case l.carrier != nil:
		return l.carrier.out
	}
	return nil
}

func (w *wireOutput) wireLen() int64 {
	if w.wire == nil {
		return 0
	}
	return w.wire.Len()
}

func (w *wireOutput) appendWire(p []byte) {
	if w.wire == nil {
		w.wire = w.buffers.Queue()
	}
	w.wire.Append(p)
}

func (w *wireOutput) dropWire() {
	w.buffers.PutQueue(w.wire)
	w.wire = nil
	w.answers = 0
}

// send first has encode move output from q, which may be nil, but only as much as the socket is
// about to take. So gathered replies are encoded together, and broadcasts stay shared while they wait.
func (w *wireOutput) send(t *Transport, q *buffer.Queue, limit int64, encode func(*buffer.Queue) *Error) Sent {
	if q != nil && w.wireLen() < maxPlaintext {
		for q.Len() > 0 && q.FrontFile() == nil && w.wireLen() < encodeAhead {
			if err := encode(q); err != nil {
				return Sent{Err: err}
			}
		}
	}
	s := t.writeFront(w.wire, limit)
	if w.wire.Len() == 0 {
		w.dropWire()
	}
	return s
}

// front returns at most limit of q's first bytes. Small pieces are joined in a buffer, which the caller gives back.
func (w *wireOutput) front(q *buffer.Queue, limit int64) ([]byte, *buffer.Buffer) {
	var room [16][]byte
	pieces := q.Front(room[:], limit)
	if len(pieces) == 1 || len(pieces[0]) >= maxPlaintext {
		return pieces[0], nil
	}
	joined := w.buffers.Get(int(min(q.Len(), limit, 4*maxPlaintext)))
	for _, p := range pieces {
		joined.Extend(copy(joined.Spare(), p))
	}
	return joined.B, joined
}

// AnnounceEnd adds a Carrier's last frame and close_notify to the output, once, where there are such.
func (t *Transport) AnnounceEnd(cause error, shuttingDown bool) {
	w := t.wireOutput()
	if w == nil || w.endSize > 0 {
		return
	}
	before := w.wireLen()
	if l := t.carrier(); l != nil {
		l.end(cause, shuttingDown)
	}
	if l := t.tls(); l != nil && l.established {
		_ = l.conn.CloseWrite() // It fails only after a fatal alert.
	}
	w.endSize = int(w.wireLen() - before)
}
