package endpoint

import "errors"

// step is one thing that a turn can do.
type step uint8

const (
	stepNone step = iota
	stepRead
	stepDecode
	stepTask
	stepPreamble
	stepHandshake
	stepOpen
	stepReject
	stepEOF
	stepTimeout
	stepShutdown
	stepClose
	stepFinish
)

// nextStep is the order of a connection's callbacks. The loop asks it too, to
// learn whether a turn is needed. Tasks and input alternate, so that neither starves.
func (c *Conn) nextStep(inputFirst bool) step {
	if c.x == nil && c.flags&^(admitted|counted|undecoded) == opened && c.handler != nil {
		return c.inputStep() // Nothing else is going on.
	}
	return c.anyStep(inputFirst)
}

func (c *Conn) inputStep() step {
	switch {
	case c.flags.has(undecoded):
		return stepDecode
	case c.signals.Load()&readable != 0:
		return stepRead
	}
	return stepNone
}

func (c *Conn) anyStep(inputFirst bool) step {
	f := c.flags
	hasTask, working := c.x != nil && len(c.x.tasks) > 0, c.working()
	switch {
	case f.has(finished):
		return stepNone
	case c.fd < 0 && !working && !f.has(atDisk):
		return stepFinish
	case f.has(dead):
		return stepNone
	case f.has(prelude):
		return c.preludeStep()
	case f.has(closing | refused):
		return stepNone
	case !f.has(opened):
		return stepOpen
	case hasTask && !inputFirst:
		return stepTask
	case c.rejected() && (!working && !hasTask || f.has(expired)):
		return stepReject
	}

	paused := c.paused()
	arrivedIsRead := c.arrivedIsRead()
	switch input := c.inputStep(); {
	case !paused && (input == stepDecode || input == stepRead && !f.has(sawEOF) && !arrivedIsRead):
		return input
	case !f.has(broken|sawEOF|draining|expired) && !hasTask:
		return stepNone
	}

	// Tasks and work started with Go may still owe the peer replies.
	working = working || hasTask
	_, ownShutdown := c.handler.(ShutdownHandler)
	delivered := !f.has(undecoded) || c.in.Len() == 0
	switch {
	case f.has(broken) && (f.has(sawEOF) && delivered || f.has(userPaused) || c.unhandled()), f.has(cutShort) && delivered && !working:
		return stepClose
	case f&(sawEOF|eofHandled) == sawEOF && !paused && !working:
		if _, ownEOF := c.handler.(EOFHandler); !ownEOF && c.sink() == nil {
			return stepClose
		}
		return stepEOF
	case f.has(eofHandled) && f.has(writeClosed) && !working:
		return stepClose
	case f&(draining|warned) == draining && !c.site.host.holding.Load() &&
		(c.unhandled() || arrivedIsRead && delivered && (ownShutdown || !working)):
		return stepShutdown
	case f.has(expired):
		return stepTimeout
	case hasTask:
		return stepTask
	}
	return stepNone
}

// paused reports whether anything holds back messages.
func (c *Conn) paused() bool {
	return c.flags.has(userPaused|outputFull) || c.unhandled() ||
		c.x != nil && (c.x.working >= c.site.GoLimit || c.rejected() || c.signals.Load()&sinkFull != 0)
}

// arrivedIsRead reports whether Shutdown has stopped the reading.
func (c *Conn) arrivedIsRead() bool {
	return c.flags&(draining|warned) == draining && c.clock.arrived == 0
}

// unhandled reports whether input has nowhere to go yet, as after a Dial with no Handler.
func (c *Conn) unhandled() bool { return c.handler == nil && c.sink() == nil }

func (c *Conn) open(t *turn) {
	var (
		h   Handler
		err error
	)
	if open := c.site.Open; open != nil {
		c.leave(t)
		h, err = open(c)
		c.enter(t)
		c.active = c.now()
	}
	if h != nil {
		c.handler = h
	}
	if err == nil && c.unhandled() && !c.site.dialed && !c.flags.has(closing) {
		err = errors.New("endpoint: Protocol.Open returned no Handler")
	}
	if err != nil {
		c.handler = nil
		c.close(ReasonHandler, err)
		return
	}
	c.flags |= opened
	c.notify()
}

func (c *Conn) handleEOF(t *turn) {
	c.flags |= eofHandled
	if sink := c.sink(); sink != nil {
		c.leave(t)
		_ = sink.CloseWrite() // If the sink is closing, it closes this end too.
		c.enter(t)
	} else if h, ok := c.handler.(EOFHandler); ok {
		c.call(t, func() error { return h.OnEOF(c) })
	}
}

func (c *Conn) handleShutdown(t *turn) {
	c.flags |= warned
	if c.sink() != nil {
		// As if the peer had finished: replies still come back through the pipe.
		c.flags |= sawEOF
	} else if h, ok := c.handler.(ShutdownHandler); ok {
		c.call(t, func() error { return h.OnShutdown(c) })
		if c.sink() == nil {
			c.flags |= warned // A handler that OnShutdown has set knows already.
		}
	} else {
		c.close(ReasonOrderly, nil)
	}
}

// reject ends the input for a bad frame or a timeout. Once the replies to earlier
// messages are written, or have had WriteTimeout for that, the handler may answer it,
// and the connection closes.
func (c *Conn) reject(reason Reason, err error) {
	c.blame(reason, err)
	c.x.rejection = err
	c.flags &^= expired
	c.active = c.now()
	c.notify()
}

func (c *Conn) rejected() bool { return c.x != nil && c.x.rejection != nil }

func (c *Conn) handleRejection(t *turn) {
	if h, ok := c.handler.(ErrorHandler); ok {
		err := c.x.rejection
		c.call(t, func() error { h.OnError(c, err); return nil })
	}
	c.close(c.reason, nil)
}
