package codec

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
)

// SplitCodec is the codec that [Split] returns.
type SplitCodec struct {
	split      bufio.SplitFunc
	terminator string
	limit      int
	orEOF      bool
}

// Split frames messages with a function written for [bufio.Scanner]. As with a
// Scanner's buffer, the limit counts the whole frame. Messages go out followed
// by terminator, which is empty if the function's tokens are whole frames.
//
// Connections share the function, so it must keep no state. It cannot be told
// how far it has already looked: one that searches from the start does so again
// for each piece of a frame, which is quadratic at worst. Keep the limit small,
// or write a Decode method, which is told.
//
// A token that the function gives only when told of EOF, as [bufio.ScanLines]
// does with an unfinished line, is a cut frame. [SplitCodec.OrEOF] accepts it.
//
// [bufio.ErrFinalToken] without a token closes the connection with that error.
// With a token, that is the last message: the input ends after it, as at the peer's FIN.
func Split(split bufio.SplitFunc, terminator string, limit int) *SplitCodec {
	return &SplitCodec{split: split, terminator: terminator, limit: limit}
}

// OrEOF returns a codec for which a clean end of the stream also ends a token,
// as it does for a Scanner. See [LineCodec.OrEOF] for the risk.
func (c *SplitCodec) OrEOF() *SplitCodec {
	lenient := *c
	lenient.orEOF = true
	return &lenient
}

// Validate reports a nil function or a limit that is not positive.
func (c *SplitCodec) Validate() error {
	if c.split == nil {
		return errors.New("codec: Split: the function is nil")
	}
	return validateLimit("Split", c.limit)
}

// MaxFrame returns the limit.
func (c *SplitCodec) MaxFrame() int { return c.limit }

// Decode returns the function's next token.
func (c *SplitCodec) Decode(buf []byte, _ int, eof bool) (msg []byte, n int, err error) {
	if err := c.Validate(); err != nil {
		return nil, 0, err
	}
	// Hiding what lies past the limit makes the outcome the same however the input arrived.
	seen := buf[:min(len(buf), c.limit)]
	n, msg, err = c.split(seen, false)
	wantsMore := n == 0 && msg == nil && err == nil
	if wantsMore && eof && len(seen) == len(buf) {
		n, msg, err = c.split(seen, true)
		failed := err != nil && !errors.Is(err, bufio.ErrFinalToken)
		if msg != nil && !failed && !c.orEOF {
			return nil, 0, unfinished(buf, eof, c.terminator)
		}
	}
	if msg != nil && errors.Is(err, bufio.ErrFinalToken) {
		return msg[:len(msg):len(msg)], len(buf), err
	}
	switch {
	case err != nil:
		return nil, 0, err
	case n < 0:
		return nil, 0, bufio.ErrNegativeAdvance
	case n > len(seen):
		return nil, 0, bufio.ErrAdvanceTooFar
	case n == 0 && msg != nil:
		return nil, 0, errors.New("codec: Split: the function returned a token without advancing")
	case n == 0 && len(buf) > c.limit:
		return nil, 0, tooLargeSoFar(len(buf), c.limit)
	}
	return msg[:len(msg):len(msg)], n, nil
}

// Encode appends msg and the terminator. It refuses a message unless the
// function reads that frame back as exactly the message.
func (c *SplitCodec) Encode(dst, msg []byte) ([]byte, error) {
	if err := c.Validate(); err != nil {
		return dst, err
	}
	out := append(append(dst, msg...), c.terminator...)
	frame := out[len(dst):]
	n, token, err := c.split(frame, false)
	if err != nil && !errors.Is(err, bufio.ErrFinalToken) {
		return dst, fmt.Errorf("%w: %w", ErrCannotEncode, err)
	}
	if token == nil || n != len(frame) || !bytes.Equal(token, msg) {
		return dst, fmt.Errorf("%w: the split function does not read it back as one token", ErrCannotEncode)
	}
	return out, nil
}
