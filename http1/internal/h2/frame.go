package h2

import "encoding/binary"

const (
	frameHeaderSize = 9
	// Both sides start with these, until SETTINGS say otherwise.
	defaultFrameSize = 16 << 10
	defaultWindow    = 1<<16 - 1
	defaultTableSize = 4096

	largestFrameSize = 1<<24 - 1
	largestWindow    = 1<<31 - 1
	largestStreamID  = 1<<31 - 1
)

type frameType uint8

const (
	frameData frameType = iota
	frameHeaders
	framePriority
	frameReset
	frameSettings
	framePushPromise
	framePing
	frameGoAway
	frameWindowUpdate
	frameContinuation
)

const (
	flagEndStream  = 0x01
	flagAck        = 0x01
	flagEndHeaders = 0x04
	flagPadded     = 0x08
	flagPriority   = 0x20
)

const (
	settingHeaderTableSize = 1 + iota
	settingEnablePush
	settingMaxStreams
	settingInitialWindow
	settingMaxFrameSize
	settingMaxHeaderList
)

// A frame is a view of one frame in the read buffer.
type frame struct {
	kind    frameType
	flags   uint8
	stream  uint32
	payload []byte
}

func payloadSize(header []byte) int { return int(binary.BigEndian.Uint32(header) >> 8) }

// uint31 reads a stream identifier or a window increment, whose top bit is reserved.
func uint31(b []byte) uint32 { return binary.BigEndian.Uint32(b) &^ (1 << 31) }

// nextFrame splits off the frame that buf begins with, which must be whole.
func nextFrame(buf []byte) (f frame, rest []byte) {
	end := frameHeaderSize + payloadSize(buf)
	return frame{frameType(buf[3]), buf[4], uint31(buf[5:]), buf[frameHeaderSize:end]}, buf[end:]
}

func (f *frame) has(flag uint8) bool { return f.flags&flag != 0 }

// content returns the payload of DATA or HEADERS without its padding.
func (f *frame) content() ([]byte, error) {
	switch {
	case !f.has(flagPadded):
		return f.payload, nil
	case len(f.payload) == 0:
		return nil, &Error{FrameSizeError, "a padded frame is empty"}
	case int(f.payload[0]) >= len(f.payload):
		return nil, &Error{ProtocolError, "the padding is longer than its frame"}
	}
	return f.payload[1 : len(f.payload)-int(f.payload[0])], nil
}

func appendFrameHeader(dst []byte, size int, kind frameType, flags uint8, stream uint32) []byte {
	return append(dst, byte(size>>16), byte(size>>8), byte(size), byte(kind), flags,
		byte(stream>>24), byte(stream>>16), byte(stream>>8), byte(stream))
}

// appendWord appends a frame whose payload is one number: RST_STREAM or WINDOW_UPDATE.
func appendWord(dst []byte, kind frameType, stream, word uint32) []byte {
	return binary.BigEndian.AppendUint32(appendFrameHeader(dst, 4, kind, 0, stream), word)
}

func appendPing(dst []byte, flags uint8, data string) []byte {
	return append(appendFrameHeader(dst, len(data), framePing, flags, 0), data...)
}

func appendGoAway(dst []byte, lastStream uint32, code Code, reason string) []byte {
	dst = appendFrameHeader(dst, 8+len(reason), frameGoAway, 0, 0)
	dst = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(dst, lastStream), uint32(code))
	return append(dst, reason...)
}

// appendBlock appends an encoded header or trailer as HEADERS, and CONTINUATION frames if it needs them.
func appendBlock(dst, block []byte, stream uint32, endStream bool) []byte {
	kind, flags := frameHeaders, uint8(0)
	if endStream {
		flags = flagEndStream
	}
	for len(block) > defaultFrameSize {
		dst = append(appendFrameHeader(dst, defaultFrameSize, kind, flags, stream), block[:defaultFrameSize]...)
		kind, flags, block = frameContinuation, 0, block[defaultFrameSize:]
	}
	return append(appendFrameHeader(dst, len(block), kind, flags|flagEndHeaders, stream), block...)
}
