package http1

import (
	"iter"
	"net/http"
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
		colon := skip(buf, i, tokenByte)
		if colon == len(buf) {
			return 0, nil
		}
		if colon == i {
			if isBlank(buf[i]) {
				return 0, badRequest("a field line starts with white space")
			}
			return lineEnd(buf, i, "invalid field name")
		}
		if buf[colon] != ':' {
			return 0, badRequest("a field name is not followed directly by a colon")
		}
		value := colon + 1
		for value < len(buf) && isBlank(buf[value]) {
			value++
		}
		end := skipValue(buf, value)
		next, err := lineEnd(buf, end, "control character in a field value")
		if next == 0 {
			return 0, err
		}
		for end > value && isBlank(buf[end-1]) {
			end--
		}
		if len(f.spans) == maxFields {
			return 0, overLimit(http.StatusRequestHeaderFieldsTooLarge, "too many fields", maxFields)
		}
		f.spans = append(f.spans, span{int32(i), int32(colon), int32(value), int32(end)})
		i = next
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
		if equalFold(f.name(s), name) {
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
