package websocket

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/gobwas/ws"
)

// Code is the status code of a close frame. Codes 4000 to 4999 are free for an
// application's own use.
type Code uint16

// The status codes of RFC 6455 section 7.4.1 and its registry that a server needs.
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
	// ErrHandshake is wrapped by the error for a request that was refused an upgrade.
	ErrHandshake = errors.New("websocket: bad handshake")
	// ErrProtocol is wrapped by the close cause when the peer sent a frame that RFC 6455 forbids.
	ErrProtocol = errors.New("websocket: protocol error")
	// ErrInvalidUTF8 reports text, coming in or going out, that is not UTF-8.
	ErrInvalidUTF8 = errors.New("websocket: text is not valid UTF-8")
	// ErrTooBig is wrapped by the close cause when a message exceeds [Upgrader.MaxMessage].
	ErrTooBig = errors.New("websocket: message too big")
	// ErrCloseTimeout is the close cause when the peer did not answer our close frame in time.
	ErrCloseTimeout = errors.New("websocket: no answer to the close frame")
	// ErrNoCloseFrame is the close cause when the stream ended without a closing
	// handshake. It wraps io.ErrUnexpectedEOF.
	ErrNoCloseFrame = fmt.Errorf("websocket: connection ended without a close frame: %w", io.ErrUnexpectedEOF)
)

// maxReason is what a close frame has room for after the code.
const maxReason = ws.MaxControlFramePayloadSize - 2

// codeFor gives the status code that tells the peer why its input was refused.
func codeFor(err error) Code {
	switch {
	case errors.Is(err, ErrInvalidUTF8):
		return InvalidPayload
	case errors.Is(err, ErrTooBig):
		return MessageTooBig
	}
	return ProtocolError
}

// closePayload builds the body of a close frame, cutting the reason to fit.
func closePayload(code Code, reason string) []byte {
	if code == NoStatus {
		return nil
	}
	// The cut may fall inside a character, which the peer would have to refuse.
	reason = strings.ToValidUTF8(reason[:min(len(reason), maxReason)], "")
	return ws.NewCloseFrameBody(ws.StatusCode(code), reason)
}

// parseClose reads and checks the body of the peer's close frame.
func parseClose(payload []byte) (Code, string, error) {
	switch len(payload) {
	case 0:
		return NoStatus, "", nil
	case 1:
		return 0, "", fmt.Errorf("%w: close frame with half a status code", ErrProtocol)
	}
	code, reason := ws.ParseCloseFrameData(payload)
	switch err := ws.CheckCloseFrameData(code, reason); {
	case errors.Is(err, ws.ErrProtocolInvalidUTF8):
		return 0, "", fmt.Errorf("%w in the close reason", ErrInvalidUTF8)
	case err != nil:
		return 0, "", fmt.Errorf("%w: close code %d: %w", ErrProtocol, code, err)
	}
	return Code(code), reason, nil
}
