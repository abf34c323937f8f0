package endpoint

import (
	"reflect"
	"slices"
	"unsafe"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/state"
)

// A frame is copied to each member's output, unless sharing one copy saves enough to pay for
// keeping track of it: the frame is large, or the group is.
const (
	sharedFrame = 2 << 10
	largeGroup  = 128
)

// broadcast is one message on its way to a Group's members, under the Group's lock.
type broadcast struct {
	group  *Group
	msg    []byte
	single bool // it is for one member only

	// The first codecs that it meets. More than that are made for each connection, and are never equal.
	frames  [3]frame
	known   int
	buffers *buffer.Pool
}

// frame is the message as one codec frames it.
type frame struct {
	codec Codec
	msg   []byte // differs between frames only in kit.Broadcast
	bytes []byte
	err   error

	block   *buffer.Block  // holds bytes, if they are to be shared
	scratch *buffer.Buffer // holds them otherwise
}

// deliver writes the message to c, or else what bytesFor returns, if that is not nil. It is
// Conn.write with the Group's limit in place of the connection's.
func (b *broadcast) deliver(c *Conn, bytesFor memberBytes) (err error) {
	c.mu.Lock()
	joined := false
	defer c.unlockAfterWrite(&joined)
	if !c.state.TakesWrites() || c.state.Life.Has(state.Rejected) && c.reason() == ReasonSlow {
		return nil
	}
	codec := b.group.Codec
	if bytesFor != nil {
		msg, backlog := bytesFor(c.receiver.codec())
		if b.group.dropIfSlow(c, int64(backlog)) || len(msg) == 0 {
			return nil
		}
		codec, b.msg = nil, msg
	} else if codec == nil {
		codec = c.receiver.codec()
	}
	if !c.out.canJoin(len(b.msg)) && !b.group.keepsUp(c) {
		return nil
	}

	c.lead.add(1)
	size := 0
	switch f := b.frameFor(codec, c); {
	case f == nil:
		size, err = c.encode(c.tail(), codec, b.msg)
	case f.err != nil || len(f.bytes) == 0:
		return f.err
	case f.block != nil:
		size = len(f.bytes)
		c.tail().Share(f.bytes, f.block)
	default:
		size = len(f.bytes)
		c.tail().Append(f.bytes)
	}
	if joined = err == nil && c.out.join(size); !joined && err == nil {
		c.noteTail(size)
		c.sendQueued(false)
		if c.holdsUpBroadcasts() {
			c.account()
			b.group.laggard = c
		}
	}
	return err
}

// frameFor returns the frame that all members with this codec get, or nil if no other can use it.
func (b *broadcast) frameFor(codec Codec, c *Conn) *frame {
	for i := range b.frames[:b.known] {
		f := &b.frames[i]
		if (b.group.Codec != nil || f.codec == codec) && len(f.msg) == len(b.msg) && unsafe.SliceData(f.msg) == unsafe.SliceData(b.msg) {
			return f
		}
	}
	members := len(b.group.members)
	if b.single || members == 1 || b.known == len(b.frames) || b.group.Codec == nil && !isComparable(codec) {
		return nil
	}
	f := &b.frames[b.known]
	b.known++
	f.codec, f.msg, f.bytes = codec, b.msg, b.msg
	b.buffers = c.buffers()
	if need := len(b.msg) + frameOverhead; members >= largeGroup || need >= sharedFrame {
		b.encodeShared(f, need, c.loop().memory)
	} else if codec != nil {
		f.scratch = b.buffers.Get(need)
		f.bytes, f.err = codec.Encode(f.scratch.B, b.msg)
	}
	return f
}

// isComparable reports whether == works on codec. It may panic even if the type allows it, because of
// a field's value. reflect.Value.Comparable would tell, but allocates.
func isComparable(codec Codec) bool {
	defer func() { _ = recover() }()
	same := codec
	return codec == nil || reflect.TypeOf(codec).Comparable() && codec == same
}

// encodeShared lays small frames end to end in the group's block, so that a burst is one run
// of bytes to each member.
func (b *broadcast) encodeShared(f *frame, need int, meter buffer.Meter) {
	g := b.group
	if need >= sharedFrame {
		f.block = buffer.NewBlock(make([]byte, 0, need), meter)
	} else if f.block = g.block; f.block == nil || cap(f.block.B)-len(f.block.B) < need {
		f.block = buffer.NewBlock(make([]byte, 0, buffer.BlockSize), meter)
		g.block = f.block
	}
	room := f.block.B[len(f.block.B):]
	if f.codec == nil {
		f.bytes = append(room, b.msg...)
	} else if f.bytes, f.err = f.codec.Encode(room, b.msg); f.err != nil {
		return
	}
	if unsafe.SliceData(f.bytes) == unsafe.SliceData(room) {
		f.block.B = f.block.B[:len(f.block.B)+len(f.bytes)]
	} else { // The codec has returned an array of its own, and may use it again.
		f.bytes = slices.Clone(f.bytes)
		f.block = buffer.NewBlock(f.bytes, meter)
	}
}

func (b *broadcast) release() {
	for i := range b.frames[:b.known] {
		f := &b.frames[i]
		b.buffers.Put(f.scratch)
		if f.block != nil && f.block != b.group.block {
			b.buffers.LetGo(f.block)
		}
	}
}
