package http1

import (
	"encoding/binary"
	"math"
	"math/bits"
	"strings"
)

// text is header text as it arrives or as a handler supplies it.
type text interface{ string | []byte }

// The classes of a byte, from the grammars of RFC 9110 and RFC 3986.
const (
	tokenByte  = 1 << iota
	hostByte   // may stand in a Host field
	nameByte   // may stand in a host's name, so no colon or bracket
	targetByte // may stand in a request target
	plainByte  // stands for itself in a path, and net/url would not escape it
)

var classes = func() (table [256]uint8) {
	for i := range table {
		c := byte(i)
		alphanumeric := isDigit(c) || 'a' <= lower(c) && lower(c) <= 'z'
		for class, others := range map[uint8]string{
			tokenByte: "!#$%&'*+-.^_`|~",
			hostByte:  "!$%&'()*+,-.:;=[]_~",
			nameByte:  "!$%&'()*+,-.;=_~",
			plainByte: "$&+,-./:;=@_~",
		} {
			if alphanumeric || strings.IndexByte(others, c) >= 0 {
				table[i] |= class
			}
		}
		if c > ' ' && c != 0x7f && c != '#' {
			table[i] |= targetByte
		}
	}
	return table
}()

// skip returns the index of the first byte from s[i] on that is not of the class.
func skip[T text](s T, i int, class uint8) int {
	for uint(i) < uint(len(s)) && classes[s[i]]&class != 0 {
		i++
	}
	return i
}

func consistsOf[T text](s T, class uint8) bool {
	for ; len(s) >= 4; s = s[4:] {
		class &= classes[s[0]] & classes[s[1]] & classes[s[2]] & classes[s[3]]
	}
	for i := range len(s) {
		class &= classes[s[i]]
	}
	return class != 0
}

func isDigit(c byte) bool   { return c-'0' <= 9 }
func isBlank(c byte) bool   { return c == ' ' || c == '\t' }
func isControl(c byte) bool { return c < ' ' && c != '\t' || c == 0x7f }

func lower(c byte) byte {
	if c-'A' <= 'Z'-'A' {
		return c | 0x20
	}
	return c
}

// unhex returns the value of a hexadecimal digit, or -1.
func unhex(c byte) int {
	if isDigit(c) {
		return int(c - '0')
	}
	if c = lower(c); 'a' <= c && c <= 'f' {
		return int(c-'a') + 10
	}
	return -1
}

// skipValue returns the index of the first control byte other than a tab from b[i] on, or len(b).
// Values are most of a request, so it takes eight bytes at a step.
func skipValue(b []byte, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for i+8 <= len(b) {
		word := binary.LittleEndian.Uint64(b[i:])
		// A borrow can flag a byte falsely, but only above one that is rightly flagged.
		flagged := ((word - ' '*ones) | (word ^ 0x7f*ones - ones)) &^ word & highs
		if flagged == 0 {
			i += 8
			continue
		}
		i += bits.TrailingZeros64(flagged) / 8
		if b[i] != '\t' {
			return i
		}
		i++
	}
	for i < len(b) && !isControl(b[i]) {
		i++
	}
	return i
}

// equalFold folds ASCII letters only: under Unicode's folding the Kelvin sign would spell "chunked".
func equalFold[T text](a T, b string) bool {
	if len(a) != len(b) {
		return false
	}
	if string(a) == b {
		return true
	}
	for i := range len(b) {
		if a[i] != b[i] && lower(a[i]) != lower(b[i]) {
			return false
		}
	}
	return true
}

func trim[T text](s T) T {
	for len(s) > 0 && isBlank(s[0]) {
		s = s[1:]
	}
	for len(s) > 0 && isBlank(s[len(s)-1]) {
		s = s[:len(s)-1]
	}
	return s
}

// nextItem splits the first item off a comma-separated list.
func nextItem[T text](list T) (item, rest T) {
	for i := range len(list) {
		if list[i] == ',' {
			return trim(list[:i]), list[i+1:]
		}
	}
	return trim(list), list[len(list):]
}

func hasItem[T text](list T, want string) bool {
	for len(list) >= len(want) {
		var item T
		if item, list = nextItem(list); equalFold(item, want) {
			return true
		}
	}
	return false
}

// parseLength returns the value of a string of decimal digits, or -1.
func parseLength[T text](s T) int64 {
	if len(s) == 0 {
		return -1
	}
	var n int64
	for i := range len(s) {
		digit := int64(s[i] - '0')
		if digit > 9 || n > (math.MaxInt64-digit)/10 {
			return -1
		}
		n = n*10 + digit
	}
	return n
}
