package websocket

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/gobwas/ws"

	"github.com/wharf/wharf/endpoint"
)

// Code is the status code of a close frame. Codes 4000 to 4999 are free for an
// application's own use.
type Code uint16

// The status codes of RFC 6455 section 7.4.1 and its registry.
const (
	NormalClosure   Code = 1000
	GoingAway       Code = 1001
	ProtocolError   Code = 1002
	UnsupportedData Code = 1003
	NoStatus        Code = 1005 // never sent: the peer's close frame had no code
	AbnormalClosure Code = 1006 // never sent: no close frame came from the peer
	InvalidPayload  Code = 1007
	PolicyViolation Code = 1008
	MessageTooBig   Code = 1009
	InternalError   Code = 1011
	ServiceRestart  Code = 1012
	TryAgainLater   Code = 1013
)

var (
	// ErrHandshake is wrapped by the error for an upgrade that either side refused.
	ErrHandshake = errors.New("websocket: bad handshake")
	// ErrProtocol is wrapped by the close cause when the peer sent a frame that RFC 6455 forbids,
	// or compressed data that is not valid.
	ErrProtocol = errors.New("websocket: protocol error")
	// ErrInvalidUTF8 reports text, coming in or going out, that is not UTF-8.
	ErrInvalidUTF8 = errors.New("websocket: text is not valid UTF-8")
	// ErrTooBig is wrapped by the close cause when a message exceeds MaxMessage.
	ErrTooBig = errors.New("websocket: message too big")
	// ErrCloseTimeout is the close cause when the peer did not answer our close frame in time.
	ErrCloseTimeout = errors.New("websocket: no answer to the close frame")
	// ErrNoCloseFrame is the close cause when the stream ended without a closing
	// handshake. It wraps io.ErrUnexpectedEOF.
	ErrNoCloseFrame = fmt.Errorf("websocket: connection ended without a close frame: %w", io.ErrUnexpectedEOF)
)

// maxReason is what a close frame has room for after the code.
const maxReason = ws.MaxControlFramePayloadSize - 2

// closeStatus is what a close frame says.
type closeStatus struct {
	code Code
	text string
}

// inputFault says how to end a connection whose input was bad, cut off or late.
func inputFault(err error) ending {
	code, reason := ProtocolError, endpoint.ReasonBadInput
	switch {
	case errors.Is(err, endpoint.ErrBadMessage): // The text is the user's, which the peer must not see.
		return ending{status: closeStatus{code: InvalidPayload}, reason: reason, cause: err}
	case errors.Is(err, ErrInvalidUTF8):
		code = InvalidPayload
	case errors.Is(err, ErrTooBig):
		code = MessageTooBig
	case errors.Is(err, endpoint.ErrMemoryLimit):
		code, reason = MessageTooBig, endpoint.ReasonMemory
	case errors.Is(err, ErrNoCloseFrame):
		reason = endpoint.ReasonPeerLost
	case errors.Is(err, endpoint.ErrIdleTimeout):
		code, reason = GoingAway, endpoint.ReasonIdle
	case errors.Is(err, os.ErrDeadlineExceeded):
		code, reason = PolicyViolation, endpoint.ReasonTimeout
	}
	return ending{status: closeStatus{code, err.Error()}, reason: reason, cause: err}
}

// ownFault says how to end a connection for an error of the user's, whose text the peer must not see.
func ownFault(err error) ending {
	return ending{status: closeStatus{code: InternalError}, reason: endpoint.ReasonHandler, cause: err}
}

// frame builds a close frame, cutting the text to fit.
func (s closeStatus) frame() frame {
	if s.code == NoStatus {
		return wholeFrame(ws.OpClose, nil)
	}
	// The cut may fall inside a character, which the peer would have to refuse.
	text := strings.ToValidUTF8(s.text[:min(len(s.text), maxReason)], "")
	return wholeFrame(ws.OpClose, ws.NewCloseFrameBody(ws.StatusCode(s.code), text))
}

// checkClose checks the payload of the peer's close frame.
func checkClose(payload []byte) error {
	code, text := ws.ParseCloseFrameData(payload)
	switch err := ws.CheckCloseFrameData(code, text); {
	case len(payload) == 0 || err == nil:
		return nil
	case len(payload) == 1:
		return fmt.Errorf("%w: close frame with half a status code", ErrProtocol)
	case errors.Is(err, ws.ErrProtocolInvalidUTF8):
		return fmt.Errorf("%w in the close reason", ErrInvalidUTF8)
	default:
		return fmt.Errorf("%w: close code %d: %w", ErrProtocol, code, err)
	}
}

// parseClose reads a payload that checkClose has passed.
func parseClose(payload []byte) closeStatus {
	code, text := ws.ParseCloseFrameData(payload)
	return closeStatus{cmp.Or(Code(code), NoStatus), text}
}
