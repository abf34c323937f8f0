package client

import (
	"sync/atomic"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

// maxFiller is the most that a codec is taken to skip as a keep-alive, and not keep as part of a message.
const maxFiller = 64

// What has arrived since the watchdog's last tick.
const (
	somePart uint32 = 1 << iota
	wholeMessage
)

// wholeFrames is the user's codec, which it keeps from taking the end of the stream for the end of a
// frame: a server that is killed in the middle of a reply ends its stream as cleanly as any.
type wholeFrames struct {
	endpoint.Codec
	arrived *atomic.Uint32
}

// boundedFrames is wholeFrames for a codec that has a limit of its own.
type boundedFrames struct {
	*wholeFrames
	bounded
}

type bounded interface{ MaxFrame() int }

// wrapCodec is called wherever the user may have set a codec.
func (s *session) wrapCodec() {
	switch codec := kit.Codec(s.conn).(type) {
	case *wholeFrames, boundedFrames:
	case endpoint.Codec:
		frames := &wholeFrames{codec, &s.arrived}
		if limit, ok := codec.(bounded); ok {
			s.conn.SetCodec(boundedFrames{frames, limit})
		} else {
			s.conn.SetCodec(frames)
		}
	}
}

func (w *wholeFrames) Decode(buf []byte, scanned int, eof bool) (msg []byte, n int, err error) {
	msg, n, err = w.Codec.Decode(buf, scanned, false)
	switch {
	case msg != nil && n > 0:
		w.note(wholeMessage)
	case n == 0 && err == nil && eof:
		if _, taken, cut := w.Codec.Decode(buf, len(buf), true); taken == 0 {
			err = cut // It can say what is missing.
		}
	case n == 0 || n > maxFiller:
		w.note(somePart)
	}
	return msg, n, err
}

func (w *wholeFrames) note(what uint32) {
	if w.arrived.Load()&what == 0 {
		w.arrived.Or(what)
	}
}
