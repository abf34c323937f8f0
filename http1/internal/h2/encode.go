package h2

import (
	"bytes"
	"encoding/binary"
	"strconv"

	"golang.org/x/net/http2/hpack"

	"github.com/wharf/wharf/http1/internal/syntax"
)

// This file writes fields in HPACK, by RFC 7541. With no dynamic table, streams encode side by side without a lock, and
// a connection keeps nothing for it.

const (
	// emptyTable starts a block by setting the size of the client's HPACK table to zero.
	emptyTable = 0x20
	// From huffmanSize on, a value is compressed. On the usual short ones that takes a tenth of a request's time, and
	// saves a few bytes.
	huffmanSize = 32
)

// staticIndex returns the place in the static table of a name that most responses have, or 0.
func staticIndex(name string) int {
	switch name {
	case ":status":
		return 8
	case "content-length":
		return 28
	case "content-type":
		return 31
	case "date":
		return 33
	}
	return 0
}

// appendLines encodes a Response's lines, but for those that HTTP/2 forbids. It puts their names in lower case.
func appendLines(block, lines []byte) []byte {
	for len(lines) > 0 {
		colon := 0
		for ; lines[colon] != ':'; colon++ {
			lines[colon] = syntax.Lower(lines[colon])
		}
		end := bytes.IndexByte(lines, '\r')
		if name := syntax.String(lines[:colon]); !forOneConnection(name) {
			block = appendField(block, name, syntax.String(syntax.Trim(lines[colon+1:end])))
		}
		lines = lines[end+len("\r\n"):]
	}
	return block
}

func appendNumber(block []byte, name string, n int64) []byte {
	var digits [20]byte
	return appendField(block, name, syntax.String(strconv.AppendInt(digits[:0], n, 10)))
}

// appendField appends a literal that is not to be indexed.
func appendField(block []byte, name, value string) []byte {
	index := staticIndex(name)
	block = appendInt(block, 0, 4, index)
	if index == 0 {
		block = appendString(block, name)
	}
	return appendString(block, value)
}

func appendString(block []byte, s string) []byte {
	if len(s) >= huffmanSize {
		if size := int(hpack.HuffmanEncodeLength(s)); size < len(s) {
			return hpack.AppendHuffmanString(appendInt(block, 0x80, 7, size), s)
		}
	}
	return append(appendInt(block, 0, 7, len(s)), s...)
}

// appendInt starts n in the low bits of a byte that has those flags above them.
func appendInt(block []byte, flags byte, bits, n int) []byte {
	most := 1<<bits - 1
	if n < most {
		return append(block, flags|byte(n))
	}
	return binary.AppendUvarint(append(block, flags|byte(most)), uint64(n-most))
}
