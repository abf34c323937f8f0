package http1

import (
	"bytes"
	"iter"
	"net/http"

	"github.com/wharf/wharf/http1/internal/syntax"
)

// fields indexes a header or a trailer where it lies.
type fields struct {
	buf   []byte
	spans []span
}

// A span holds offsets into buf, not slices, so that filling the index writes no pointers.
type span struct{ name, colon, value, end int32 }

func (f *fields) name(s span) []byte  { return f.buf[s.name:s.colon:s.colon] }
func (f *fields) value(s span) []byte { return f.buf[s.value:s.end:s.end] }

// parse indexes the lines from buf[i] on. It returns the offset after the blank line that ends them,
// or 0 if buf ends first.
func (f *fields) parse(buf []byte, i, maxFields int) (int, error) {
	f.buf, f.spans = buf, f.spans[:0]
	for {
		colon := syntax.Skip(buf, i, syntax.Token)
		if colon == len(buf) {
			return 0, nil
		}
		if colon == i {
			if !syntax.IsBlank(buf[i]) {
				return lineEnd(buf, i, "invalid field name")
			}
			next, err := f.unfold(i)
			if next == 0 {
				return 0, err
			}
			i = next
			continue
		}
		if buf[colon] != ':' {
			return 0, badRequest("a field name is not followed directly by a colon")
		}
		value := colon + 1
		for value < len(buf) && syntax.IsBlank(buf[value]) {
			value++
		}
		end := syntax.SkipValue(buf, value)
		next, err := lineEnd(buf, end, "control character in a field value")
		if next == 0 {
			return 0, err
		}
		for end > value && syntax.IsBlank(buf[end-1]) {
			end--
		}
		if len(f.spans) == maxFields {
			return 0, overLimit(http.StatusRequestHeaderFieldsTooLarge, "too many fields", maxFields)
		}
		f.spans = append(f.spans, span{int32(i), int32(colon), int32(value), int32(end)})
		i = next
	}
}

// unfold joins the folded line at f.buf[i] to the field before it, in place, and returns the offset of the next line.
// It refuses a line that a proxy in front could have read as a field of its own, or as the end of the header.
func (f *fields) unfold(i int) (int, error) {
	end := syntax.SkipValue(f.buf, i)
	next, err := lineEnd(f.buf, end, "control character in a field value")
	if next == 0 {
		return 0, err
	}
	more := syntax.Trim(f.buf[i:end])
	name, _, _ := bytes.Cut(more, []byte(":"))
	if len(f.spans) == 0 || len(more) == 0 || governsFraming(syntax.Trim(name)) || governsFraming(f.name(f.spans[len(f.spans)-1])) {
		return 0, badRequest("a folded line leaves the framing in doubt")
	}
	// The joined field is followed by blanks up to the line's end, so it reads the same if it is parsed again.
	last := &f.spans[len(f.spans)-1]
	at := int(last.end)
	if last.end > last.value {
		f.buf[at] = ' '
		at++
	}
	at += copy(f.buf[at:], more)
	last.end = int32(at)
	for k := max(at, i-len("\r\n")); k < end; k++ {
		f.buf[k] = ' '
	}
	return next, nil
}

func governsFraming[T string | []byte](name T) bool {
	return syntax.EqualFold(name, "Content-Length") || syntax.EqualFold(name, "Transfer-Encoding") || syntax.EqualFold(name, "Host")
}

// add appends a field that did not arrive as text.
func (f *fields) add(name, value string) {
	start := int32(len(f.buf))
	colon := start + int32(len(name))
	f.buf = append(append(f.buf, name...), syntax.Trim(value)...)
	f.spans = append(f.spans, span{start, colon, colon, int32(len(f.buf))})
}

// reset lets go of the text, and of an index that one large header has grown.
func (f *fields) reset() {
	if f.buf, f.spans = nil, f.spans[:0]; cap(f.spans) > 256 {
		f.spans = nil
	}
}

// lineEnd returns the offset after the CRLF or LF at buf[i], or 0 if buf ends first. Anything else there is the fault.
func lineEnd(buf []byte, i int, fault string) (int, error) {
	if i < len(buf) && buf[i] == '\r' {
		i++
	}
	if i >= len(buf) {
		return 0, nil
	}
	if buf[i] == '\n' {
		return i + 1, nil
	}
	return 0, badRequest(fault)
}

func (f *fields) first(name string) []byte {
	for _, s := range f.spans {
		if syntax.EqualFold(f.name(s), name) {
			return f.value(s)
		}
	}
	return nil
}

func (f *fields) all() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for _, s := range f.spans {
			if !yield(f.name(s), f.value(s)) {
				return
			}
		}
	}
}
