package exchange

import (
	"iter"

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
