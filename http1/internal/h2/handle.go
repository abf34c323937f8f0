package h2

import (
	"encoding/binary"
	"math"
)

// handleFrame acts on one frame. An error ends the connection; a fault that costs only a stream is dealt with here.
func (c *Conn) handleFrame(f *frame) error {
	if c.awaitsSettings && (f.kind != frameSettings || f.has(flagAck)) {
		return &Error{ProtocolError, "the first frame is not SETTINGS"}
	}
	if err := c.checkShape(f); err != nil {
		return err
	}
	switch f.kind {
	case frameHeaders:
		return c.handleHeaders(f)
	case frameData:
		return c.handleData(f)
	case frameWindowUpdate:
		return c.handleWindowUpdate(f)
	case frameReset:
		c.handleReset(f)
		return nil
	case frameSettings:
		return c.handleSettings(f)
	case framePing:
		return c.handlePing(f)
	case framePriority:
		return c.handlePriority(f)
	case framePushPromise:
		return &Error{ProtocolError, "a client cannot push"}
	}
	// After its GOAWAY a client opens no more streams and closes, which needs nothing of us. Unknown types are ignored.
	return c.count(emptyFrames)
}

// checkShape checks what a frame's type demands of its length and its stream.
func (c *Conn) checkShape(f *frame) error {
	size, sized, placed := len(f.payload), true, true
	switch f.kind {
	case frameHeaders:
		placed = f.stream%2 == 1
	case frameData:
		placed = !c.isIdle(f.stream)
	case framePriority:
		placed = f.stream != 0
	case frameReset:
		sized, placed = size == 4, !c.isIdle(f.stream)
	case frameWindowUpdate:
		sized, placed = size == 4, f.stream == 0 || !c.isIdle(f.stream)
	case frameSettings:
		sized, placed = size%6 == 0 && (size == 0 || !f.has(flagAck)), f.stream == 0
	case framePing:
		sized, placed = size == 8, f.stream == 0
	case frameGoAway:
		sized, placed = size >= 8, f.stream == 0
	case frameContinuation:
		placed = false // handleHeaders takes those that are in their place
	}
	switch {
	case !placed:
		return &Error{ProtocolError, "a frame is on a stream that cannot take it"}
	case !sized:
		return &Error{FrameSizeError, "a frame has the wrong length for its type"}
	}
	return nil
}

func (c *Conn) handleReset(f *frame) {
	s := c.find(f.stream)
	if s == nil || s.stage == opened || s.orphaned {
		c.rates.futileResets++
	}
	if s != nil {
		s.end(clientReset(binary.BigEndian.Uint32(f.payload)))
	}
}

// refuse answers a fault that costs only its stream, which may be closed or never have opened.
func (c *Conn) refuse(id uint32, fault *Error) error {
	c.countError(fault.Code)
	if s := c.find(id); s != nil && s.err == nil {
		s.reset(fault.Code, fault)
	} else {
		c.sendReset(id, fault.Code)
	}
	return c.count(refusals)
}

func (c *Conn) sendReset(id uint32, code Code) {
	c.backlog, c.lastCut = appendWord(c.backlog, frameReset, id, uint32(code)), max(c.lastCut, id)
}

// strayFrame handles DATA or a trailer on a stream that can take no more. After our own reset that is no fault,
// since the client may not have heard yet.
func (c *Conn) strayFrame(id uint32, s *Stream) error {
	if id <= c.lastCut && (s == nil || s.err != nil) {
		return nil
	}
	return c.refuse(id, &Error{StreamClosed, "a frame follows the end of its stream"})
}

func (c *Conn) handlePriority(f *frame) error {
	var fault *Error
	switch {
	case len(f.payload) != 5:
		fault = &Error{FrameSizeError, "PRIORITY has the wrong length"}
	case uint31(f.payload) == f.stream:
		fault = errSelfDependent
	default:
		return c.count(emptyFrames)
	}
	if c.isIdle(f.stream) {
		return fault // an idle stream cannot be reset
	}
	return c.refuse(f.stream, fault)
}

var errSelfDependent = &Error{ProtocolError, "a stream depends on itself"}

func (c *Conn) handlePing(f *frame) error {
	if !f.has(flagAck) {
		c.backlog = appendPing(c.backlog, flagAck, string(f.payload))
	} else if string(f.payload) == drainPing {
		c.stopAccepting()
	}
	return c.count(pings)
}

func (c *Conn) handleSettings(f *frame) error {
	if len(f.payload) > 6*maxSettings {
		return &Error{EnhanceYourCalm, "too many entries in SETTINGS"}
	}
	for p := f.payload; len(p) > 0; p = p[6:] {
		if err := c.applySetting(binary.BigEndian.Uint16(p), binary.BigEndian.Uint32(p[2:])); err != nil {
			return err
		}
	}
	if !f.has(flagAck) {
		c.backlog = appendFrameHeader(c.backlog, 0, frameSettings, flagAck, 0)
	}
	if c.awaitsSettings {
		c.awaitsSettings = false
		c.conn.SetIdleTimeout(max(c.srv.IdleTimeout, 0))
	}
	return c.count(settings)
}

func (c *Conn) applySetting(id uint16, value uint32) error {
	switch id {
	case settingHeaderTableSize:
		c.shrinkTable = c.shrinkTable || value < defaultTableSize
	case settingEnablePush:
		if value > 1 {
			return &Error{ProtocolError, "SETTINGS_ENABLE_PUSH is neither 0 nor 1"}
		}
	case settingMaxFrameSize:
		if value < defaultFrameSize || value > largestFrameSize {
			return &Error{ProtocolError, "SETTINGS_MAX_FRAME_SIZE is out of range"}
		}
		c.peerFrameSize = int(value)
	case settingInitialWindow:
		if value > largestWindow {
			return errWindowOverflow
		}
		change := int(value) - c.peerWindow
		c.peerWindow = int(value)
		for _, s := range c.streams {
			if !widen(&s.sendWindow, change) {
				return errWindowOverflow
			}
			s.writer.Wake()
		}
	}
	return nil
}

var errWindowOverflow = &Error{FlowControlError, "a flow-control window is too large"}

// widen changes a window, unless that would take it out of range.
func widen(window *int, change int) bool {
	sum := int64(*window) + int64(change)
	if sum > largestWindow || sum < math.MinInt32 {
		return false
	}
	*window = int(sum)
	return true
}

func (c *Conn) handleWindowUpdate(f *frame) error {
	window, s := &c.sendWindow, c.find(f.stream)
	if s != nil && s.err == nil {
		window = &s.sendWindow
	} else if f.stream != 0 {
		return nil
	}
	var fault *Error
	if change := int(uint31(f.payload)); change == 0 {
		fault = &Error{ProtocolError, "WINDOW_UPDATE adds nothing"}
	} else if !widen(window, change) {
		fault = errWindowOverflow
	}
	switch {
	case fault != nil && s == nil:
		return fault
	case fault != nil:
		return c.refuse(f.stream, fault)
	case s != nil:
		s.writer.Wake()
	}
	return nil
}
