package client

import (
	"context"
	"sync/atomic"
	"time"
)

// contextBatch is how many contexts are allocated together. None is used again, since a handler may keep its own.
const contextBatch = 32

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

// newHandlerContext needs the lock.
func (s *session) newHandlerContext() *handlerContext {
	if len(s.contexts) == 0 {
		s.contexts = make([]handlerContext, contextBatch)
	}
	h := &s.contexts[0]
	s.contexts = s.contexts[1:]
	h.session = s
	return h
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

func (h *handlerContext) Deadline() (time.Time, bool) { return time.Time{}, false }
func (h *handlerContext) Done() <-chan struct{}       { return h.get().Done() }
func (h *handlerContext) Err() error                  { return h.get().Err() }

func (h *handlerContext) Value(key any) any {
	if key == (handlerKey{}) {
		return h
	}
	return h.get().Value(key)
}
