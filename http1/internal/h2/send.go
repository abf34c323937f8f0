package h2

import (
	"errors"
	"io"
	"runtime"
	"slices"
	"time"

	"github.com/wharf/wharf/endpoint"
)

const (
	// maxPiece is the most data in one write. Between pieces other streams get their turn.
	maxPiece = 256 << 10
	// maxBacklog is where reading pauses, because the client provokes more answers than it takes.
	maxBacklog = 64 << 10
)

// A Part is the next part of a response. Any of its slices may be empty.
type Part struct {
	Header     []byte // a block in HPACK
	Body, More []byte // sent as if they were one
	Trailer    []byte // a block; only with Last
	Last       bool
	// Early goes with Last if the handler has not returned. It is told as of a reset.
	Early bool
}

func (p *Part) size() int { return len(p.Body) + len(p.More) }

// take splits off the first n bytes of data, which may lie in both slices.
func (p *Part) take(n int) (body, more []byte) {
	k := min(n, len(p.Body))
	body, more = p.Body[:k], p.More[:n-k]
	p.Body, p.More = p.Body[k:], p.More[n-k:]
	return body, more
}

// Send writes a part of the response. It waits while flow control or the connection's output holds the data back.
// The stream is reset if the client is silent for WriteTimeout meanwhile.
func (s *Stream) Send(p Part) error {
	for {
		if done, err := s.sendPiece(&p); done || err != nil {
			return err
		}
	}
}

// sendPiece makes one write, and reports whether that has sent all of p.
func (s *Stream) sendPiece(p *Part) (done bool, err error) {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	for s.err == nil {
		if p.size() == 0 {
			s.sendBlocks(p)
			break
		}
		if n := s.allowance(p.size()); n > 0 && s.sendData(p, n) {
			break
		}
		if len(p.Header) > 0 {
			s.sendBlocks(&Part{Header: p.Header})
			p.Header = nil
		}
		if s.err == nil {
			s.awaitAllowance()
		}
	}
	s.leaveQueue()
	done = p.size() == 0
	if done && p.Last && s.err == nil {
		s.responseEnded, s.endedEarly = true, p.Early
		if p.Early {
			s.tellGone()
		}
		s.freePlaceIfDone()
	}
	return done, s.err
}

// freePlaceIfDone does not wait for handlerReturned, since the client may open another stream as soon as it sees this
// one end.
func (s *Stream) freePlaceIfDone() {
	switch {
	case !s.requestEnded || !s.responseEnded:
	case s.endedEarly:
		s.orphan()
	default:
		s.conn.remove(s)
	}
}

// continueBlock is ":status: 100" in HPACK.
const continueBlock = "\x08\x03100"

// SendContinue sends 100 Continue. It is for the goroutine that reads, and must come before the final header.
func (s *Stream) SendContinue() {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	if s.err == nil {
		c.backlog = s.appendHeader(c.backlog, &Part{Header: []byte(continueBlock)}, false)
		c.shrinkTable = false
	}
}

// allowance returns how many of size bytes the stream may send now.
func (s *Stream) allowance(size int) int {
	c := s.conn
	if c.full || len(c.senders) > 0 && c.senders[0] != s {
		return 0
	}
	return min(size, s.sendWindow, c.sendWindow, maxPiece)
}

// appendHeader appends the frames of p's header, if it has one.
func (s *Stream) appendHeader(dst []byte, p *Part, endStream bool) []byte {
	if len(p.Header) == 0 {
		return dst
	}
	block := p.Header
	if s.conn.shrinkTable {
		block = append([]byte{emptyTable}, block...)
	}
	return appendBlock(dst, block, s.id, endStream)
}

// sendBlocks sends a part that has no data. Flow control does not apply to it, so it never waits.
func (s *Stream) sendBlocks(p *Part) {
	c, bare := s.conn, p.Last && len(p.Trailer) == 0
	s.frames = s.appendHeader(s.frames[:0], p, bare)
	if len(p.Trailer) > 0 {
		s.frames = s.appendHeader(s.frames, &Part{Header: p.Trailer}, true)
	} else if bare && len(p.Header) == 0 {
		s.frames = appendFrameHeader(s.frames, 0, frameData, flagEndStream, s.id)
	}
	if len(s.frames) > 0 && !c.write(c.backlog, s.frames) {
		c.backlog = append(c.backlog, s.frames...)
	}
	c.shrinkTable = c.shrinkTable && len(p.Header)+len(p.Trailer) == 0
}

// sendData sends p's header and n bytes of its data, with the response's end if they are the last. It reports whether
// the output took them.
func (s *Stream) sendData(p *Part, n int) bool {
	c, rest := s.conn, *p
	ends := p.Last && n == p.size()

	// The data is not copied. Each frame is a stretch of s.frames, and up to two of the handler's slices.
	var pieces [2 + 3*maxPiece/defaultFrameSize][]byte
	pieces[0] = c.backlog
	count, mark := 1, 0
	frames := s.appendHeader(s.frames[:0], p, false)
	for left := n; left > 0; count += 3 {
		size, flags := min(left, c.peerFrameSize), uint8(0)
		left -= size
		if left == 0 && ends && len(p.Trailer) == 0 {
			flags = flagEndStream
		}
		frames = appendFrameHeader(frames, size, frameData, flags, s.id)
		pieces[count], mark = frames[mark:], len(frames)
		pieces[count+1], pieces[count+2] = rest.take(size)
	}
	if ends {
		frames = s.appendHeader(frames, &Part{Header: p.Trailer}, true)
	}
	pieces[count], s.frames = frames[mark:], frames
	if !c.write(pieces[:count+1]...) {
		return false
	}
	c.shrinkTable = c.shrinkTable && len(p.Header) == 0 && (!ends || len(p.Trailer) == 0)
	p.Header, p.Body, p.More = nil, p.Body[len(p.Body)-len(rest.Body):], p.More[len(p.More)-len(rest.More):]
	s.sentData = true
	s.sendWindow -= n
	c.sendWindow -= n
	c.progress++
	return true
}

// awaitAllowance waits for the stream's own window, or else in line for what the streams share.
func (s *Stream) awaitAllowance() {
	c := s.conn
	if c.inputEnded && min(s.sendWindow, c.sendWindow) <= 0 {
		s.reset(Cancel, io.ErrUnexpectedEOF) // no window can open any more
		return
	}
	if s.sendWindow <= 0 {
		s.leaveQueue()
	} else if !s.queued {
		s.queued, c.senders = true, append(c.senders, s)
	}
	if !s.patientWriter {
		c.startProbing()
	}
	c.wait(&s.writer, time.Time{})
}

// wakeSender wakes the first in line if it can send, or never will.
func (c *Conn) wakeSender() {
	if len(c.senders) > 0 && !c.full && (c.sendWindow > 0 || c.inputEnded) {
		c.senders[0].writer.Wake()
	}
}

func (s *Stream) leaveQueue() {
	if s.queued {
		i := slices.Index(s.conn.senders, s)
		s.queued, s.conn.senders = false, slices.Delete(s.conn.senders, i, i+1)
	}
}

// write hands the output the backlog, which must be the first piece, and the others. It reports false if they must be
// offered again.
func (c *Conn) write(pieces ...[]byte) bool {
	if c.full {
		return false
	}
	defer c.survivePanic()
	switch err := c.conn.TryWrite(pieces...); {
	case err == nil:
	case errors.Is(err, endpoint.ErrFull):
		c.full = true
		return false
	default:
		c.abandon(endpoint.ReasonHandler, err) // If it was a middleware that refused, the connection is still open.
	}
	c.backlog = c.backlog[:0]
	if cap(c.backlog) > 128 {
		c.backlog = nil
	}
	if c.paused {
		c.paused = false
		c.conn.ResumeReading()
	}
	return true
}

func (c *Conn) flushBacklog() {
	if !c.write(c.backlog) && len(c.backlog) > maxBacklog && !c.paused {
		c.paused = true
		c.conn.PauseReading()
	}
}

// OnWritable lets the backlog and the waiting streams go on.
func (c *Conn) OnWritable(*endpoint.Conn) error {
	c.mu.Lock()
	c.full = false
	waiting := len(c.senders) > 0
	c.unlock()
	if waiting {
		runtime.Gosched() // Memory is kept for the refused write only until this returns, so let its stream go first.
	}
	return nil
}
