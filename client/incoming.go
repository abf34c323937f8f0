package client

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"
)

// contextBatch is how many contexts are allocated together. None is used again, since a handler may keep its own.
const contextBatch = 32

// An incoming is a call from the other end, until it is answered. It is then used for another.
type incoming struct {
	duplex *duplex
	run    func() error // serve

	// Written under the link's lock.
	ctx     *handlerContext
	request []byte
	size    int
	id      uint32
	index   int // in duplex.serving
}

// admit starts a call's handler, or refuses the call.
func (d *duplex) admit(id uint32, request []byte, size int) error {
	in, refusal := d.enter(id, request, size)
	if refusal == nil {
		return d.conn.Go(in.run)
	}
	d.refused++
	if !d.isBackedUp() {
		d.refused = 0
	}
	if d.refused > d.cfg.MaxCalls {
		d.conn.Abort(errNotReading)
		return nil
	}
	return d.sendError(KindRefusal, id, refusal)
}

func (d *duplex) enter(id uint32, request []byte, size int) (_ *incoming, refusal error) {
	d.link.mu.Lock()
	defer d.link.unlock()
	// Only a call too many stops the reading. A peer that has just filled the limits may still cancel or notify.
	for !d.cfg.fits(d.served, nested) && d.calls.awaited == 0 {
		if err := d.place.Wait(d.conn, &d.link.mu, time.Time{}); err != nil {
			return nil, err
		}
	}
	switch {
	case d.cfg.peer.OnCall == nil:
		return nil, errNoOnCall
	case !d.cfg.fits(d.served, nested):
		return nil, errTooMany
	case d.heardGoodbye && d.calls.awaited == 0: // It serves no call of ours.
		return nil, errLeaving
	}
	if d.served.calls == len(d.serving) {
		in := &incoming{duplex: d, index: len(d.serving)}
		in.run = in.serve
		d.serving = append(d.serving, in)
	}
	if len(d.contexts) == 0 {
		d.contexts = make([]handlerContext, contextBatch)
	}
	in := d.serving[d.served.calls]
	in.ctx, d.contexts = &d.contexts[0], d.contexts[1:]
	in.ctx.session = d.session
	in.id = id
	in.request = request
	in.size = size
	d.served.add(size)
	return in, nil
}

func (in *incoming) serve() error {
	d, id := in.duplex, in.id
	_ = d.awaitRoom(context.Background()) // If the connection is lost, the handler's context says so.
	reply, err := d.cfg.peer.OnCall(in.ctx, d.link.client.peer, in.request)
	in.ctx.end()
	if d.leave(in, reply, err == nil && len(reply) <= smallMessage) {
		return nil
	}
	defer d.endWrite()
	if err == nil {
		_, err = d.send(d.conn.Send, KindReply, id, reply)
	}
	if err != nil {
		return d.sendError(KindFailure, id, err)
	}
	return nil
}

// leave frees a call's place no later than its answer, which lets the other end send the next. It
// reports whether it has sent the reply too. If not, the caller is one of the writers.
func (d *duplex) leave(in *incoming, reply []byte, small bool) (sent bool) {
	d.link.mu.Lock()
	defer d.link.unlock()
	d.served.remove(in.size)
	d.place.Wake()
	last := d.serving[d.served.calls]
	in.index, last.index = last.index, in.index
	d.serving[in.index], d.serving[last.index] = in, last
	in.request = nil
	if small && !d.guarded {
		d.scratch = d.format.Append(d.scratch[:0], KindReply, in.id, reply)
		if d.conn.TrySend(d.scratch) == nil {
			return true
		}
	}
	d.writers.Add(1)
	return false
}

// sendError answers a call with an error's text. If there is no way to, it returns the error, which closes the connection.
func (d *duplex) sendError(kind Kind, id uint32, why error) error {
	if d.alive.Err() != nil {
		return nil
	}
	known, err := d.send(d.conn.Send, kind, id, []byte(why.Error()))
	if err != nil { // The codec may have refused a line end, or the length.
		_, err = d.send(d.conn.Send, kind, id, fmt.Appendf(nil, "%.40q", why))
	}
	switch {
	case !known && kind == KindRefusal:
		return d.sendError(KindFailure, id, why)
	case !known:
		return fmt.Errorf("client: the Format has no KindFailure for this error: %w", why)
	case errors.Is(err, net.ErrClosed):
		return nil
	}
	return err
}

// cancel ends the context of the call with this ID, unless that has been answered. It is rare, so it searches.
func (d *duplex) cancel(id uint32) {
	d.link.mu.Lock()
	defer d.link.mu.Unlock()
	for _, in := range d.serving[:d.served.calls] {
		if in.id == id {
			in.ctx.end()
		}
	}
}

// A handlerContext stands in for a real context, which is made only if the handler looks at it. Few do.
type handlerContext struct {
	session *session
	real    atomic.Pointer[cancellable]
}

type cancellable struct {
	context.Context
	cancel context.CancelFunc
}

func newCancellable(parent context.Context) *cancellable {
	ctx, cancel := context.WithCancel(parent)
	return &cancellable{ctx, cancel}
}

func (h *handlerContext) end() {
	if !h.real.CompareAndSwap(nil, h.session.cfg.ended) {
		h.real.Load().cancel()
	}
}

func (h *handlerContext) get() context.Context {
	if h.real.Load() == nil {
		if made := newCancellable(h.session.alive); !h.real.CompareAndSwap(nil, made) {
			made.cancel()
		}
	}
	return h.real.Load()
}

// handlerKey is the key of a value that only a handler's context has.
type handlerKey struct{}

func (set *settings) classOf(ctx context.Context) class {
	if set.peer != nil && ctx.Value(handlerKey{}) != nil {
		return nested
	}
	return outer
}

func (h *handlerContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (h *handlerContext) Done() <-chan struct{}       { return h.get().Done() }
func (h *handlerContext) Err() error                  { return h.get().Err() }

func (h *handlerContext) Value(key any) any {
	if key == (handlerKey{}) {
		return h
	}
	return h.get().Value(key)
}
