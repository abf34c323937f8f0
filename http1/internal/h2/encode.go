package h2

import (
	"unsafe"

	"golang.org/x/net/http2/hpack"

	"github.com/wharf/wharf/http1/internal/syntax"
)

// emptyTable starts a block by setting the size of the client's HPACK table to zero.
const emptyTable = 0x20

// An Encoder writes fields in HPACK, with the static table and Huffman codes alone. With no dynamic table, streams
// encode side by side without a lock, and a connection keeps nothing for it. The zero value is ready.
type Encoder struct {
	hpack *hpack.Encoder
	block sink
	name  []byte
}

type sink []byte

func (s *sink) Write(p []byte) (int, error) {
	*s = append(*s, p...)
	return len(p), nil
}

// Append appends one field to a block, unless HTTP/2 forbids it. The name must be a token or a pseudo-header's.
func (e *Encoder) Append(block, name, value []byte) []byte {
	if e.hpack == nil {
		e.hpack = hpack.NewEncoder(&e.block)
		e.hpack.SetMaxDynamicTableSizeLimit(0)
		_ = e.hpack.WriteField(hpack.HeaderField{}) // takes with it the notice of the new size, which Send gives if needed
	}
	e.name = e.name[:0]
	for _, c := range name {
		e.name = append(e.name, syntax.Lower(c))
	}
	value = syntax.Trim(value)
	// The encoder has no table to keep these strings in, so they need not be copies.
	field := hpack.HeaderField{
		Name:  unsafe.String(unsafe.SliceData(e.name), len(e.name)),
		Value: unsafe.String(unsafe.SliceData(value), len(value)),
	}
	if forOneConnection(field.Name) {
		return block
	}
	e.block = block
	_ = e.hpack.WriteField(field) // a sink cannot fail
	block, e.block = e.block, nil
	if len(value) > keptBytes {
		e.hpack = nil // its own buffer has grown as large
	}
	return block
}
