package h2

import (
	"context"
	"fmt"
	"os"
	"strconv"
)

// A Code says why a stream or a connection ends. The values are those of RFC 9113 section 7.
type Code uint32

// The codes.
const (
	NoError Code = iota
	ProtocolError
	InternalError
	FlowControlError
	SettingsTimeout
	StreamClosed
	FrameSizeError
	RefusedStream
	Cancel
	CompressionError
	ConnectError
	EnhanceYourCalm
	InadequateSecurity
)

var codeNames = [...]string{
	"NO_ERROR", "PROTOCOL_ERROR", "INTERNAL_ERROR", "FLOW_CONTROL_ERROR", "SETTINGS_TIMEOUT", "STREAM_CLOSED",
	"FRAME_SIZE_ERROR", "REFUSED_STREAM", "CANCEL", "COMPRESSION_ERROR", "CONNECT_ERROR", "ENHANCE_YOUR_CALM",
	"INADEQUATE_SECURITY",
}

func (c Code) String() string {
	if c < Code(len(codeNames)) {
		return codeNames[c]
	}
	return "code " + strconv.FormatUint(uint64(c), 10)
}

// An Error is a fault of the client's. It ends a stream with RST_STREAM, or the connection with GOAWAY.
type Error struct {
	Code   Code
	Reason string // never quotes the client
}

func (e *Error) Error() string { return fmt.Sprintf("http2: %v: %s", e.Code, e.Reason) }

// A clientReset is what a stream's reads and writes return after the client's RST_STREAM.
type clientReset Code

func (e clientReset) Error() string {
	return "http2: the client reset the stream with " + Code(e).String()
}

// Unwrap lets RPC libraries report the call as cancelled.
func (clientReset) Unwrap() error { return context.Canceled }

var errHeaderTimeout = fmt.Errorf("http2: a header took too long to arrive: %w", os.ErrDeadlineExceeded)
