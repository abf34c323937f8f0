package h1

import (
	"bytes"
	"iter"
	"net/http"

	"github.com/wharf/wharf/http1/internal/syntax"
)

// Fields indexes a header or a trailer where it lies.
type Fields struct {
	Buf   []byte
	Spans []Span
}

// A Span holds offsets into Buf, not slices, so that filling the index writes no pointers.
type Span struct{ Name, Colon, Value, End int32 }

// Name returns the name of the field at s.
func (f *Fields) Name(s Span) []byte { return f.Buf[s.Name:s.Colon:s.Colon] }

// Value returns the value of the field at s.
func (f *Fields) Value(s Span) []byte { return f.Buf[s.Value:s.End:s.End] }

// parse indexes the lines from buf[i] on. It returns the offset after the blank line that ends them,
// or 0 if buf ends first.
func (f *Fields) parse(buf []byte, i, maxFields int) (int, error) {
	f.Buf, f.Spans = buf, f.Spans[:0]
	for {
		colon := syntax.Skip(buf, i, syntax.Token)
		if colon == len(buf) {
			return 0, nil
		}
		if colon == i {
			if !syntax.IsBlank(buf[i]) {
				return LineEnd(buf, i, "invalid field name")
			}
			next, err := f.unfold(i)
			if next == 0 {
				return 0, err
			}
			i = next
			continue
		}
		if buf[colon] != ':' {
			return 0, BadRequest("a field name is not followed directly by a colon")
		}
		value := colon + 1
		for value < len(buf) && syntax.IsBlank(buf[value]) {
			value++
		}
		end := syntax.SkipValue(buf, value)
		next, err := LineEnd(buf, end, "control character in a field value")
		if next == 0 {
			return 0, err
		}
		for end > value && syntax.IsBlank(buf[end-1]) {
			end--
		}
		if len(f.Spans) == maxFields {
			return 0, OverLimit(http.StatusRequestHeaderFieldsTooLarge, "too many fields", maxFields)
		}
		f.Spans = append(f.Spans, Span{int32(i), int32(colon), int32(value), int32(end)})
		i = next
	}
}

// unfold joins the folded line at f.Buf[i] to the field before it, in place, and returns the offset of the next line.
// It refuses a line that a proxy in front could have read as a field of its own, or as the end of the header.
func (f *Fields) unfold(i int) (int, error) {
	end := syntax.SkipValue(f.Buf, i)
	next, err := LineEnd(f.Buf, end, "control character in a field value")
	if next == 0 {
		return 0, err
	}
	more := syntax.Trim(f.Buf[i:end])
	name, _, _ := bytes.Cut(more, []byte(":"))
	if len(f.Spans) == 0 || len(more) == 0 || GovernsFraming(syntax.Trim(name)) || GovernsFraming(f.Name(f.Spans[len(f.Spans)-1])) {
		return 0, BadRequest("a folded line leaves the framing in doubt")
	}
	// The joined field is followed by blanks up to the line's end, so it reads the same if it is parsed again.
	last := &f.Spans[len(f.Spans)-1]
	at := int(last.End)
	if last.End > last.Value {
		f.Buf[at] = ' '
		at++
	}
	at += copy(f.Buf[at:], more)
	last.End = int32(at)
	for k := max(at, i-len("\r\n")); k < end; k++ {
		f.Buf[k] = ' '
	}
	return next, nil
}

// GovernsFraming reports whether a field of that name says where a request ends or goes.
func GovernsFraming[T string | []byte](name T) bool {
	return syntax.EqualFold(name, "Content-Length") || syntax.EqualFold(name, "Transfer-Encoding") || syntax.EqualFold(name, "Host")
}

// Add appends a field that did not arrive as text.
func (f *Fields) Add(name, value string) {
	start := int32(len(f.Buf))
	colon := start + int32(len(name))
	f.Buf = append(append(f.Buf, name...), syntax.Trim(value)...)
	f.Spans = append(f.Spans, Span{start, colon, colon, int32(len(f.Buf))})
}

// Reset lets go of the text, and of an index that one large header has grown.
func (f *Fields) Reset() {
	f.Buf, f.Spans = nil, f.Spans[:0]
	if cap(f.Spans) > 256 {
		f.Spans = nil
	}
}

// LineEnd returns the offset after the CRLF or LF at buf[i], or 0 if buf ends first. Anything else there is the fault.
func LineEnd(buf []byte, i int, fault string) (int, error) {
	if i < len(buf) && buf[i] == '\r' {
		i++
	}
	if i >= len(buf) {
		return 0, nil
	}
	if buf[i] == '\n' {
		return i + 1, nil
	}
	return 0, BadRequest(fault)
}

// First returns the value of the first field with that name, or nil.
func (f *Fields) First(name string) []byte {
	for _, s := range f.Spans {
		if syntax.EqualFold(f.Name(s), name) {
			return f.Value(s)
		}
	}
	return nil
}

// All yields each name and value.
func (f *Fields) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for _, s := range f.Spans {
			if !yield(f.Name(s), f.Value(s)) {
				return
			}
		}
	}
}

// CanonicalText spells each name, in place, as the keys of an http.Header are spelt, and returns a copy of the text.
func (f *Fields) CanonicalText() string {
	for _, s := range f.Spans {
		startsWord := true
		name := f.Name(s)
		for i, c := range name {
			if startsWord && c-'a' <= 'z'-'a' || !startsWord && c-'A' <= 'Z'-'A' {
				name[i] = c ^ 0x20
			}
			startsWord = c == '-'
		}
	}
	return string(f.Buf)
}
