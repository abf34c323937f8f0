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

// A frame is a view of one frame in the read buffer, or of one piece of a DATA frame.
type frame struct {
	kind    frameType
	flags   uint8
	stream  uint32
	size    int // of the whole frame's payload
	payload []byte
}

// uint31 reads a stream identifier or a window increment, whose top bit is reserved.
func uint31(b []byte) uint32 { return binary.BigEndian.Uint32(b) &^ (1 << 31) }

// A splitter cuts the input into frames. It hands over DATA in pieces as that arrives, unless it is padded, so that a
// large frame is never gathered only to be copied again.
type splitter struct {
	data frame // the one that has begun, without a payload
	left int   // how much of that is to come
}

// next fills f from the start of buf, and returns how many bytes that takes. If it returns 0, more must arrive first,
// and f has what is known of the frame.
func (s *splitter) next(f *frame, buf []byte) int {
	start := 0
	switch {
	case s.left > 0:
		*f = s.data
	case len(buf) < frameHeaderSize:
		*f = frame{}
		return 0
	default:
		*f = frame{kind: frameType(buf[3]), flags: buf[4], stream: uint31(buf[5:]), size: int(binary.BigEndian.Uint32(buf) >> 8)}
		if end := frameHeaderSize + f.size; end <= len(buf) {
			f.payload = buf[frameHeaderSize:end]
			return end
		}
		if f.kind != frameData || f.has(flagPadded) || len(buf) == frameHeaderSize {
			return 0
		}
		s.data, s.left, start = *f, f.size, frameHeaderSize
	}
	f.payload = buf[start:min(len(buf), start+s.left)]
	s.left -= len(f.payload)
	if s.left > 0 {
		f.flags &^= flagEndStream
	}
	return start + len(f.payload)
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

type setting struct {
	id    uint16
	value int
}

func appendSettings(dst []byte, settings ...setting) []byte {
	dst = appendFrameHeader(dst, 6*len(settings), frameSettings, 0, 0)
	for _, s := range settings {
		dst = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint16(dst, s.id), uint32(s.value))
	}
	return dst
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
