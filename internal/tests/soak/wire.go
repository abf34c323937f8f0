//go:build linux

package main

import (
	"encoding/binary"
	"fmt"
)

// A frame is a 4-byte length and a message: an op, a tag, a size, and a body. The
// tag names the connection and counts its requests, and the body follows from the
// tag. So either side can tell a wrong, lost, repeated or misdelivered byte.
const (
	prefixSize   = 4
	headSize     = 1 + 8 + 4
	largestBody  = 32 << 20
	messageLimit = headSize + largestBody
)

// op says how the server answers. Every reply has the request's head and a body of its size.
type op byte

const (
	opEcho   op = iota
	opSleep     // after blocking
	opGo        // from another goroutine
	opTimer     // from a timer
	opFetch     // to a request without a body
	opLast      // likewise, and then it closes
	opStream    // to a request whose body follows its frame, for Conn.Read
)

type head struct {
	op   op
	tag  uint64
	size int
}

func parseHead(msg []byte) (head, error) {
	if len(msg) < headSize {
		return head{}, fmt.Errorf("a message of %d bytes has no head", len(msg))
	}
	return head{op(msg[0]), binary.BigEndian.Uint64(msg[1:]), int(binary.BigEndian.Uint32(msg[9:]))}, nil
}

// appendFrame appends a frame that declares a body of the given length, and none of that body.
func (h head) appendFrame(dst []byte, body int) []byte {
	dst = binary.BigEndian.AppendUint32(dst, uint32(headSize+body))
	dst = binary.BigEndian.AppendUint64(append(dst, byte(h.op)), h.tag)
	return binary.BigEndian.AppendUint32(dst, uint32(h.size))
}

func (h head) appendRequest(dst []byte) []byte {
	switch h.op {
	case opFetch, opLast:
		return h.appendFrame(dst, 0)
	case opStream:
		return h.appendBody(h.appendFrame(dst, 0), 0, h.size)
	}
	return h.appendBody(h.appendFrame(dst, h.size), 0, h.size)
}

// word returns the body's 8 bytes from an offset that is a multiple of 8.
func (h head) word(offset int) uint64 {
	x := (h.tag*0x9e3779b97f4a7c15 + uint64(offset)) * 0xbf58476d1ce4e5b9
	return x ^ x>>29
}

func (h head) appendBody(dst []byte, from, to int) []byte {
	end := len(dst) + to - from
	for ; from < to; from += 8 {
		dst = binary.LittleEndian.AppendUint64(dst, h.word(from))
	}
	return dst[:end]
}

// checkBody checks the part of the body that begins at a multiple of 8.
func (h head) checkBody(part []byte, from int) error {
	for i := 0; i < len(part); i += 8 {
		want := h.word(from + i)
		if len(part)-i >= 8 && binary.LittleEndian.Uint64(part[i:]) == want {
			continue
		}
		for j, got := range part[i:min(i+8, len(part))] {
			if got != byte(want>>(8*j)) {
				return fmt.Errorf("byte %d of %+v is wrong", from+i+j, h)
			}
		}
	}
	return nil
}
