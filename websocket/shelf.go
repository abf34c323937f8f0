package websocket

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/buffer"
)

// A shelf holds the fragments of a large message between two calls of Decode. A connection that is
// closed for its memory may get no further callback. Its fragments would then stay resident until a
// garbage collection, while other connections are given their share of the limit.
type shelf struct {
	conn      *Conn
	ctx       context.Context // the endpoint's
	fragments atomic.Pointer[buffer.Buffer]
	used      bool // for the callbacks only: they have put fragments here, and not got them back
}

// shelve moves an unfinished message from the decoder to the shelf, if it is large.
func (r *receiver) shelve() {
	d := &r.decoder
	if !d.collecting() || d.collected.Cap() < buffer.Large {
		return
	}
	if r.shelf == nil {
		r.shelf = &shelf{conn: r.conn, ctx: r.conn.ep.Context()}
		context.AfterFunc(r.shelf.ctx, r.shelf.freeIfEvicted)
	}
	r.shelf.fragments.Store(d.collected)
	r.shelf.used, d.collected = true, nil
	r.shelf.freeIfEvicted() // That may have happened while the decoder had them.
}

// unshelve undoes shelve. It reports false if the fragments have been freed.
func (r *receiver) unshelve() bool {
	s := r.shelf
	if s == nil || !s.used {
		return true
	}
	r.decoder.collected = s.fragments.Swap(nil)
	s.used = r.decoder.collected == nil
	return !s.used
}

// freeIfEvicted leaves the fragments after any other end, since the rest of the message may have arrived before that.
func (s *shelf) freeIfEvicted() {
	if s.ctx.Err() != nil && errors.Is(context.Cause(s.ctx), endpoint.ErrMemoryLimit) {
		s.conn.memory().free(s.fragments.Swap(nil))
	}
}
