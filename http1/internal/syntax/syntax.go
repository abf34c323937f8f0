// Package syntax scans the text of HTTP's fields, which is the same in every version.
package syntax

import (
	"encoding/binary"
	"iter"
	"math"
	"math/bits"
	"strings"
	"unsafe"
)

// Preface is what a client of HTTP/2 sends first. It begins as a request of HTTP/1 does.
const Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

// text is header text as it arrives or as a handler supplies it.
type text interface{ string | []byte }

// The classes of a byte, from the grammars of RFC 9110 and RFC 3986.
const (
	Token      = 1 << iota // may stand in a method or a field's name
	LowerToken             // the same, and is no capital letter
	Host                   // may stand in a Host field
	Target                 // may stand in a request target
	Plain                  // stands for itself in a path, and net/url would not escape it
)

var classes = func() (table [256]uint8) {
	for i := range table {
		c := byte(i)
		alphanumeric := IsDigit(c) || 'a' <= Lower(c) && Lower(c) <= 'z'
		for class, others := range map[uint8]string{
			Token: "!#$%&'*+-.^_`|~",
			Host:  "!$%&'()*+,-.:;=[]_~",
			Plain: "$&+,-./:;=@_~",
		} {
			if alphanumeric || strings.IndexByte(others, c) >= 0 {
				table[i] |= class
			}
		}
		if c > ' ' && c != 0x7f {
			table[i] |= Target
		}
		if table[i]&Token != 0 && Lower(c) == c {
			table[i] |= LowerToken
		}
	}
	return table
}()

// Skip returns the index of the first byte from s[i] on that is not of the class.
func Skip[T text](s T, i int, class uint8) int {
	for uint(i) < uint(len(s)) && classes[s[i]]&class != 0 {
		i++
	}
	return i
}

// ConsistsOf reports whether every byte of s is of the class.
func ConsistsOf[T text](s T, class uint8) bool {
	for ; len(s) >= 4; s = s[4:] {
		class &= classes[s[0]] & classes[s[1]] & classes[s[2]] & classes[s[3]]
	}
	for i := range len(s) {
		class &= classes[s[i]]
	}
	return class != 0
}

// IsDigit reports whether c is a decimal digit.
func IsDigit(c byte) bool { return c-'0' <= 9 }

// IsBlank reports whether c is a space or a tab.
func IsBlank(c byte) bool { return c == ' ' || c == '\t' }

// IsControl reports whether c is a control character other than a tab.
func IsControl(c byte) bool { return c < ' ' && c != '\t' || c == 0x7f }

// Lower returns c in lower case, if it is an ASCII letter.
func Lower(c byte) byte {
	if c-'A' <= 'Z'-'A' {
		return c | 0x20
	}
	return c
}

// Unhex returns the value of a hexadecimal digit, or -1.
func Unhex(c byte) int {
	if IsDigit(c) {
		return int(c - '0')
	}
	c = Lower(c)
	if 'a' <= c && c <= 'f' {
		return int(c-'a') + 10
	}
	return -1
}

// SkipValue returns the index of the first control byte other than a tab from b[i] on, or len(b).
// Values are most of a request, so it takes eight bytes at a step.
func SkipValue(b []byte, i int) int {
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
	for i < len(b) && !IsControl(b[i]) {
		i++
	}
	return i
}

// HasControl reports whether s holds a control character other than a tab.
func HasControl(s string) bool { return SkipValue(Bytes(s), 0) < len(s) }

// Bytes returns s without a copy, for a function that neither changes nor keeps it.
func Bytes(s string) []byte { return unsafe.Slice(unsafe.StringData(s), len(s)) }

// String is the reverse of Bytes, for a function that does not keep the result.
func String(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// EqualFold compares in any letter case. It folds ASCII letters only:
// under Unicode's folding the Kelvin sign would spell "chunked".
func EqualFold[T text](a T, b string) bool {
	if len(a) != len(b) {
		return false
	}
	if string(a) == b {
		return true
	}
	for i := range len(b) {
		if a[i] != b[i] && Lower(a[i]) != Lower(b[i]) {
			return false
		}
	}
	return true
}

// Trim cuts the blanks off both ends of s.
func Trim[T text](s T) T {
	for len(s) > 0 && IsBlank(s[0]) {
		s = s[1:]
	}
	for len(s) > 0 && IsBlank(s[len(s)-1]) {
		s = s[:len(s)-1]
	}
	return s
}

// NextItem splits the first item off a comma-separated list.
func NextItem[T text](list T) (item, rest T) {
	for i := range len(list) {
		if list[i] == ',' {
			return Trim(list[:i]), list[i+1:]
		}
	}
	return Trim(list), list[len(list):]
}

// HasItem reports whether a comma-separated list holds want, in any letter case.
func HasItem[T text](list T, want string) bool {
	for len(list) >= len(want) {
		var item T
		item, list = NextItem(list)
		if EqualFold(item, want) {
			return true
		}
	}
	return false
}

// TrailerNames yields the names that a Trailer field announces, but for those that frame the body or the trailer.
func TrailerNames(list string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for name := range strings.SplitSeq(list, ",") {
			name = Trim(name)
			frames := EqualFold(name, "Content-Length") || EqualFold(name, "Transfer-Encoding") || EqualFold(name, "Trailer")
			if name != "" && !frames && !yield(name) {
				return
			}
		}
	}
}

// ParseLength returns the value of a string of decimal digits, or -1.
func ParseLength[T text](s T) int64 {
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

// GovernsFraming reports whether a field of that name says where a request ends or goes.
func GovernsFraming[T text](name T) bool {
	return EqualFold(name, "Content-Length") || EqualFold(name, "Transfer-Encoding") || EqualFold(name, "Host")
}
