package endpoint

import (
	"reflect"
	"slices"
	"unsafe"

	"github.com/wharf/wharf/internal/buffer"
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
	frames  [4]frame
	known   int
	buffers *buffer.Pool
}

// frame is the message as one codec frames it.
type frame struct {
	codec Codec
	msg   []byte // differs between frames only in BroadcastFunc
	bytes []byte
	err   error

	block   *buffer.Block  // holds bytes, if they are to be shared
	scratch *buffer.Buffer // holds them otherwise
}

func (b *broadcast) frameFor(codec Codec, c *Conn) *frame {
	for i := range b.frames[:b.known] {
		f := &b.frames[i]
		if (b.group.Codec != nil || f.codec == codec) && len(f.msg) == len(b.msg) && unsafe.SliceData(f.msg) == unsafe.SliceData(b.msg) {
			return f
		}
	}
	f := &b.frames[b.known] // The last entry serves every codec that is not remembered.
	b.buffers = c.buffers()
	b.buffers.Put(f.scratch)
	*f = frame{codec: codec, msg: b.msg, bytes: b.msg}
	members := len(b.group.members)
	if b.single || members == 1 || b.known == len(b.frames)-1 || b.group.Codec == nil && !isComparable(codec) {
		members = 1
	} else {
		b.known++
	}

	if need := len(b.msg) + frameOverhead; members >= largeGroup || members > 1 && need >= sharedFrame {
		b.encodeShared(f, need, c.loop().memory)
	} else if codec != nil {
		f.scratch = b.buffers.Get(need)
		f.bytes, f.err = codec.Encode(f.scratch.B, b.msg)
	}
	return f
}

func isComparable(codec Codec) bool {
	return codec == nil || reflect.TypeOf(codec).Kind() == reflect.Pointer || reflect.ValueOf(codec).Comparable()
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
	for i := range b.frames[:b.known+1] {
		if scratch := b.frames[i].scratch; scratch != nil {
			b.buffers.Put(scratch)
		}
	}
}
