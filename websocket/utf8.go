package websocket

import (
	"fmt"
	"unicode/utf8"
)

var errSplitCharacter = fmt.Errorf("%w: the message ends inside a character", ErrInvalidUTF8)

// utf8Stream checks text that arrives in pieces, which may split characters.
type utf8Stream struct {
	held [utf8.UTFMax]byte // the start of a character that may yet turn out valid
	n    uint8
}

// check takes the next piece, which may be the last. It fails at the first byte that cannot
// become valid text, because utf8.FullRune counts a hopeless prefix as a whole character.
func (s *utf8Stream) check(p []byte, last bool) error {
	for ; s.n > 0 && len(p) > 0; p = p[1:] {
		s.held[s.n] = p[0]
		s.n++
		if char := s.held[:s.n]; utf8.FullRune(char) {
			if !utf8.Valid(char) {
				return ErrInvalidUTF8
			}
			s.n = 0
		}
	}
	for i := len(p) - 1; i >= 0 && i > len(p)-utf8.UTFMax; i-- {
		if utf8.RuneStart(p[i]) {
			if !utf8.FullRune(p[i:]) {
				s.n = uint8(copy(s.held[:], p[i:]))
				p = p[:i]
			}
			break
		}
	}
	switch {
	case !utf8.Valid(p):
		return ErrInvalidUTF8
	case last && !s.complete():
		return errSplitCharacter
	}
	return nil
}

// complete reports whether the text so far ends with a whole character.
func (s *utf8Stream) complete() bool { return s.n == 0 }
