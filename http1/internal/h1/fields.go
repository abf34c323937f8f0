package h1

import (
	"bytes"
	"net/http"

	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/syntax"
)

// parseFields indexes the lines from buf[i] on. It returns the offset after the blank line that ends them,
// or 0 if buf ends first.
func parseFields(f *exchange.Fields, buf []byte, i, maxFields int) (int, error) {
	f.Buf, f.Spans = buf, f.Spans[:0]
	for {
		colon := syntax.Skip(buf, i, syntax.Token)
		if colon == len(buf) {
			return 0, nil
		}
		if colon == i {
			if !syntax.IsBlank(buf[i]) {
				return lineEnd(buf, i, "invalid field name")
			}
			next, err := unfold(f, i)
			if next == 0 {
				return 0, err
			}
			i = next
			continue
		}
		if buf[colon] != ':' {
			return 0, exchange.BadRequest("a field name is not followed directly by a colon")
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
		if len(f.Spans) == maxFields {
			return 0, exchange.OverLimit(http.StatusRequestHeaderFieldsTooLarge, "too many fields", maxFields)
		}
		f.Spans = append(f.Spans, exchange.Span{Name: int32(i), Colon: int32(colon), Value: int32(value), End: int32(end)})
		i = next
	}
}

// unfold joins the folded line at f.Buf[i] to the field before it, in place, and returns the offset of the next line.
// It refuses a line that a proxy in front could have read as a field of its own, or as the end of the header.
func unfold(f *exchange.Fields, i int) (int, error) {
	end := syntax.SkipValue(f.Buf, i)
	next, err := lineEnd(f.Buf, end, "control character in a field value")
	if next == 0 {
		return 0, err
	}
	more := syntax.Trim(f.Buf[i:end])
	name, _, _ := bytes.Cut(more, []byte(":"))
	if len(f.Spans) == 0 || len(more) == 0 || syntax.GovernsFraming(syntax.Trim(name)) || syntax.GovernsFraming(f.Name(f.Spans[len(f.Spans)-1])) {
		return 0, exchange.BadRequest("a folded line leaves the framing in doubt")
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
	return 0, exchange.BadRequest(fault)
}
