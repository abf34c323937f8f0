// Package codec has ready-made framings: each cuts a byte stream into messages
// and turns a message back into a frame. They satisfy endpoint.Codec.
//
//	text       [Lines], [CRLFLines], [Delimited]
//	binary     [Fixed], [LengthPrefix], [LengthField], [Varint], [MQTT]
//	any other  [Split], for a [bufio.SplitFunc]
//
// What they have in common:
//
//   - A codec is a comparable value without state, so one serves any number of
//     connections at once.
//   - Decode returns a part of its input and allocates nothing. Except with
//     Split, the time it takes is linear in a frame's size, in however many
//     pieces the frame arrives.
//   - The limit is inclusive and guards input only. Decode fails with
//     [ErrTooLarge] without waiting for the body of a frame that is over it. A
//     reply may be longer than the longest request.
//   - A frame that the stream's end cuts off is [endpoint.ErrTruncated], and is not
//     delivered. That goes for a last line with no line end too, since a peer that
//     is killed ends its stream as cleanly as one that has finished.
//     [LineCodec.OrEOF] and [SplitCodec.OrEOF] accept such a line.
//   - Encode fails with [ErrCannotEncode] for a message that the peer would not
//     read back as that one message, so text from a user never becomes a second
//     frame.
//   - Validate reports arguments that make no sense. Listen and Dial call it.
package codec

import (
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/wharf/wharf/endpoint"
)

var (
	// ErrTooLarge is wrapped by the error for a frame over its codec's limit.
	ErrTooLarge = errors.New("codec: frame too large")
	// ErrMalformed is wrapped by the error for input that no frame begins with.
	ErrMalformed = errors.New("codec: malformed frame")
	// ErrCannotEncode is wrapped by the error for a message that the framing cannot carry.
	ErrCannotEncode = errors.New("codec: cannot encode message")
)

func tooLarge(size uint64, limit int) error {
	return fmt.Errorf("%w: %d bytes, limit %d", ErrTooLarge, size, limit)
}

// tooLargeSoFar is for a frame whose end has not been seen.
func tooLargeSoFar(size, limit int) error {
	return fmt.Errorf("%w: at least %d bytes, limit %d", ErrTooLarge, size, limit)
}

// unfinished is the error for a buf that lacks its terminator. It is nil while more may come.
func unfinished(buf []byte, eof bool, terminator string) error {
	if !eof || len(buf) == 0 {
		return nil
	}
	missing := fmt.Sprintf("terminator %q", terminator)
	switch terminator {
	case "":
		missing = "terminator"
	case "\n", "\r\n", "\r":
		missing = fmt.Sprintf("line end %q", terminator)
	}
	return fmt.Errorf("%w: no %s after the last %d bytes: %w", endpoint.ErrTruncated, missing, len(buf), io.ErrUnexpectedEOF)
}

func validateLimit(name string, limit int) error {
	if limit <= 0 {
		return fmt.Errorf("codec: %s: the limit must be positive, not %d", name, limit)
	}
	return nil
}

// withOverhead saturates, because math.MaxInt is a natural way to say "no limit".
func withOverhead(limit, overhead int) int {
	return min(limit, math.MaxInt-overhead) + overhead
}
