package client

import (
	"errors"
	"math"
	"strconv"
)

// Kind says what a message between peers is for.
type Kind byte

// The kinds. Each value is the letter that the default [Format] gives it.
const (
	KindCall    Kind = 'C' // a request. It gets one reply, failure or refusal, with its ID, even if it is cancelled.
	KindReply   Kind = 'R' // what the handler returned
	KindFailure Kind = 'F' // the text of the handler's error
	KindRefusal Kind = 'U' // why no handler was called
	KindCancel  Kind = 'X' // nobody waits for the call with this ID any more
	KindNotice  Kind = 'N' // a message that gets no reply
	KindPing    Kind = 'P' // a heartbeat, which asks for a pong
	KindPong    Kind = 'O'
	KindStop    Kind = 'S' // the sender is shutting down, and asks for a goodbye
	KindGoodbye Kind = 'G' // from here on only the sender's handlers make calls
)

// A Format puts a message's kind and ID into it, and finds them again. The Protocol's codec frames the
// result. Only calls, their answers and cancellations have an ID, from 1 to MaxCalls. Any goroutine
// may call the methods, which must not use the Peer.
//
// Only KindCall and KindReply are needed. Without
//   - KindFailure, a handler's error closes the connection;
//   - KindRefusal, a refusal is sent as a failure;
//   - KindCancel, a handler hears only of a lost connection;
//   - KindPing, there is no default SilenceTimeout;
//   - KindStop or KindGoodbye, a call that is on its way when a shutdown closes the connection is lost.
//
// The default is text: the Kind's letter, the ID in decimal, a space and the body, as in "C7 hello".
type Format interface {
	// Append appends a message to dst. It returns nil for a kind that the protocol does not have.
	Append(dst []byte, kind Kind, id uint32, body []byte) []byte
	// Cut takes a message apart. The body may point into msg. An error closes the connection.
	Cut(msg []byte) (kind Kind, id uint32, body []byte, err error)
}

type textFormat struct{}

func (textFormat) Append(dst []byte, kind Kind, id uint32, body []byte) []byte {
	dst = strconv.AppendUint(append(dst, byte(kind)), uint64(id), 10)
	return append(append(dst, ' '), body...)
}

func (textFormat) Cut(msg []byte) (Kind, uint32, []byte, error) {
	end, id := 1, uint64(0)
	for ; end < len(msg) && msg[end]-'0' < 10 && id <= math.MaxUint32; end++ {
		id = id*10 + uint64(msg[end]-'0')
	}
	if end > 1 && id <= math.MaxUint32 && (end == len(msg) || msg[end] == ' ') {
		return Kind(msg[0]), uint32(id), msg[min(end+1, len(msg)):], nil
	}
	return 0, 0, nil, errors.New("it does not begin with a letter and an ID")
}
