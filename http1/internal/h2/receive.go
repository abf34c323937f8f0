package h2

import (
	"io"
	"net/http"
	"os"
	"time"

	"golang.org/x/net/http2/hpack"

	"github.com/wharf/wharf/endpoint"
)

// lateWake is a delay in waking that shows that the process has been stopped, and not the client.
const lateWake = 100 * time.Millisecond

var errWrongLength = &Error{ProtocolError, "the body's length differs from content-length"}

func (c *Conn) handleData(f *frame) error {
	data, err := f.content()
	if err != nil {
		return err
	}
	c.recvWindow -= len(f.payload)
	if c.recvWindow < 0 {
		return &Error{FlowControlError, "DATA exceeds the connection's window"}
	}
	c.windowDue = true
	s := c.find(f.stream)
	wanted := s != nil && s.err == nil && !s.requestEnded
	if len(data) == 0 && (!wanted || !f.has(flagEndStream)) {
		if err := c.count(emptyFrames); err != nil {
			return err
		}
	}
	if !wanted {
		return c.strayFrame(f.stream, s)
	}

	s.recvWindow -= len(f.payload)
	s.received += int64(len(data))
	// Until it has read our SETTINGS, the client counts from the default window.
	switch slack := max(defaultWindow-c.srv.firstWindow(), 0); {
	case s.recvWindow+slack < 0 && len(f.payload) > 0:
		return c.refuse(s.id, &Error{FlowControlError, "DATA exceeds the stream's window"})
	case s.Length >= 0 && s.received > s.Length:
		return c.refuse(s.id, errWrongLength)
	case s.stage != returned && s.readErr == nil && len(data) > 0:
		s.body.push(c, data)
		c.progress++
		c.arrivals++
		c.allowLargerFrames(f.size)
	}
	s.reader.Wake()
	if f.has(flagEndStream) {
		return c.endRequest(s)
	}
	return nil
}

// allowLargerFrames raises the limit once a body fills a frame. Go's client makes a system call for each frame, so this
// halves the cost of its uploads. Other kinds of frame are buffered whole, so other connections keep the smallest limit.
func (c *Conn) allowLargerFrames(size int) {
	if size == c.frameLimit && size < c.srv.MaxFrameSize {
		c.frameLimit = c.srv.MaxFrameSize
		c.backlog = appendSettings(c.backlog, setting{settingMaxFrameSize, c.frameLimit})
	}
}

func (c *Conn) endRequest(s *Stream) error {
	// A client that has its answer may stop short, as curl does.
	if s.Length >= 0 && s.received != s.Length && !s.responseEnded {
		return c.refuse(s.id, errWrongLength)
	}
	// If that answer has no body, curl 7.88 then waits until any frame comes. This one asks nothing of a client.
	if s.responseEnded && !s.sentData {
		c.backlog = appendWord(c.backlog, frameWindowUpdate, 0, 1)
		c.recvWindow++
	}
	s.requestEnded = true
	s.reader.Wake()
	if s.stage == returned {
		s.close()
	} else {
		s.freePlaceIfDone()
	}
	return nil
}

// Read reads the body, and opens the client's window as it does. It returns [endpoint.ErrFrameTimeout] after a silence
// of StallTimeout, and [io.ErrUnexpectedEOF] if the client's input ends first. A body that has arrived whole can be
// read whatever becomes of its stream, as in net/http.
func (s *Stream) Read(p []byte) (n int, err error) {
	c := s.conn
	c.mu.Lock()
	defer c.unlock()
	var stallEnd time.Time
	for arrivals := c.arrivals; ; {
		switch {
		case !s.requestEnded && s.err != nil:
			return 0, s.err
		case s.readErr != nil:
			return 0, s.readErr
		case !s.requestEnded && passed(s.readDeadline):
			return 0, os.ErrDeadlineExceeded
		}
		n = s.body.pop(c, p)
		c.windowDue = true
		if !s.requestEnded {
			s.refillWindow()
		}
		switch {
		case s.requestEnded && s.body.size == 0:
			return n, io.EOF
		case n > 0 || len(p) == 0:
			return n, nil
		case c.inputEnded:
			return 0, io.ErrUnexpectedEOF
		}

		deadline := s.readDeadline
		if !s.patientReader {
			// A client is not silent while it sends other bodies first, or while the connection's window is shut.
			if stallEnd.IsZero() || arrivals != c.arrivals || c.recvWindow == 0 || time.Since(stallEnd) > lateWake {
				stallEnd = after(time.Now(), c.srv.StallTimeout)
				arrivals = c.arrivals
			}
			if passed(stallEnd) {
				return 0, endpoint.ErrFrameTimeout
			}
			deadline = stallEnd
		}
		c.wait(&s.reader, deadline)
	}
}

// Trailer returns the fields that followed the body, once Read has returned [io.EOF].
func (s *Stream) Trailer() []hpack.HeaderField { return s.trailer }

// SetReadDeadline takes the place of StallTimeout. From t on Read fails, unless the whole body has arrived. The zero
// time means never.
func (s *Stream) SetReadDeadline(t time.Time) {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	s.readDeadline, s.patientReader = t, true
	s.reader.Wake()
}

// AllowPauses lifts StallTimeout, for a body that is one side of a conversation.
func (s *Stream) AllowPauses() {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	s.patientReader = true
}

// CloseRead drops the rest of the body, and interrupts a Read that is waiting.
func (s *Stream) CloseRead() {
	s.conn.mu.Lock()
	defer s.conn.unlock()
	s.readErr = http.ErrBodyReadAfterClose
	s.dropBody()
	s.reader.Wake()
}

func (s *Stream) dropBody() {
	if s.body.size > 0 {
		s.body.drop(s.conn)
		s.conn.windowDue = true
	}
}
