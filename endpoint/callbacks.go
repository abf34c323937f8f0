package endpoint

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/wharf/wharf/internal/state"
)

// receiver is who gets a connection's input, and how that is framed.
type receiver struct {
	handler Handler
	framing *Codec // nil for none; a pointer, to keep an idle Conn small
}

func (r receiver) codec() Codec {
	if r.framing == nil {
		return nil
	}
	return *r.framing
}

// SetCodec frames the input that follows the current message, and the messages
// sent from now on. No buffered byte is lost.
func (c *Conn) SetCodec(codec Codec) {
	c.mu.Lock()
	defer c.unlock()
	c.receiver.framing = &codec
	c.state.Input.Rescan()
}

// SetHandler gives h every callback from the next one on, OnClose included, and
// OnShutdown if that has begun. If h has a method with a callback's name and another
// signature, SetHandler closes the connection with an error that says so, and returns it.
func (c *Conn) SetHandler(h Handler) error {
	c.mu.Lock()
	defer c.unlock()
	return c.setHandler(h)
}

func (c *Conn) setHandler(h Handler) error {
	if err := checkHandler(h); err != nil {
		c.close(ReasonHandler, err)
		return err
	}
	if c.state.Life.Phase() != state.Finished {
		c.useHandler(h)
		c.receiverChanged()
	}
	return nil
}

func (c *Conn) useHandler(h Handler) {
	r := &c.state.Receiver
	c.receiver.handler = h
	r.Put(state.HasHandler, h != nil)
	r.Put(state.HasOnEOF, implements[EOFHandler](h))
	r.Put(state.HasOnShutdown, implements[ShutdownHandler](h))
	r.Put(state.HasOnDrain, implements[DrainHandler](h))
	r.Put(state.HasOnClose, implements[CloseHandler](h))
	r.Put(state.HasOnInputEnd, implements[InputEndHandler](h))
	r.Put(state.HasOnWritable, implements[WritableHandler](h))
}

func implements[I any](h Handler) bool {
	_, ok := h.(I)
	return ok
}

func (c *Conn) dropHandler() { c.useHandler(nil) }

// dropReceiver also lets go of the codec, which may have state of this connection's.
func (c *Conn) dropReceiver() {
	c.dropHandler()
	c.receiver.framing = nil
}

// receiverChanged makes a new handler, or a Pipe, hear what the last receiver was told.
func (c *Conn) receiverChanged() {
	c.state.Input.Rescan()
	c.retellShutdown()
}

// beginStep prepares any step but reading and decoding. It returns the callback that is due, if any.
func (c *Conn) beginStep(t *turn, step state.Step) (e Event, due bool) {
	e = Event{conn: c, handler: c.receiver.handler, chain: c.openedMiddleware()}
	switch step {
	case state.RunTask:
		e.Kind, e.task = EventTask, c.nextTask(t)
		return e, e.task != nil
	case state.ParseHeader:
		e.Kind, e.task = EventTask, c.parsePreamble
	case state.CallOpen:
		c.state.Life.Add(state.OpenCalled)
		e.Kind, e.chain = EventOpen, c.settings().Middleware[c.opened:]
	case state.CallWritable:
		c.state.Output.OweWritable(false)
		c.keepOutputMemory(true)
		e.Kind = EventWritable
	case state.CallInputEnd:
		c.state.Input.AnnounceEnd()
		e.Kind = EventInputEnd
	case state.CallError:
		e.Kind, e.Err, e.task = EventError, c.rare.ending.rejection, c.rare.ending.answer
	case state.CallEOF:
		c.state.Input.HandleEOF()
		e.Kind = EventEOF
		return e, !c.state.Receiver.Has(state.Streams) // The other end sees it in this one's status.
	case state.CallTimeout:
		e.Kind, due = c.takeExpiry()
		return e, due
	case state.CallShutdown:
		c.beginNotice()
		e.Kind = EventShutdown
	case state.Close:
		c.close(ReasonOrderly, nil)
		return e, false
	case state.Finish:
		t.finished = true
		e.Kind, e.Err, e.handler = EventClose, c.cause(), c.closeListener()
		c.finish()
	}
	return e, true
}

// endStep takes the result of the callback that beginStep returned.
func (c *Conn) endStep(step state.Step, kind EventKind, err error) {
	switch step {
	case state.CallOpen:
		c.endOpen(err)
		return
	case state.RunTask:
		c.noteTaskDone()
	case state.CallWritable:
		c.keepOutputMemory(false)
	case state.CallError:
		c.close(c.reason(), nil)
	case state.CallTimeout:
		c.restartAfter(kind)
	case state.CallShutdown:
		c.endNotice()
	}
	if err != nil {
		c.callbackFailed(err)
	}
}

// callbackFailed takes a callback's error. A timeout or a bad message that it passes on is
// still one, and goes to OnError after the earlier replies.
func (c *Conn) callbackFailed(err error) {
	if reason := c.reasonFor(err); reason != ReasonHandler && c.state.Life.Phase() == state.Open {
		c.reject(reason, err, nil)
	} else {
		c.close(reason, err)
	}
}

// start runs a callback of a turn, through the middleware.
func (e *Event) start() error {
	if e.Kind == EventClose {
		Core().LeaveGroups(e.conn)
	}
	if len(e.chain) == 0 {
		return e.call() // Next would copy the Event first.
	}
	return e.Next()
}

// call is the end of the middleware chain: the handler's method, or what happens without it.
func (e *Event) call() error {
	c := e.conn
	if e.task != nil {
		return e.task()
	}
	switch e.Kind {
	case EventMessage:
		return e.handler.OnMessage(c, e.Msg)
	case EventSend, EventWrite:
		return e.write()
	case EventOpen:
		return c.callOpen()
	case EventWritable:
		if h, ok := e.handler.(WritableHandler); ok {
			return h.OnWritable(c)
		}
	case EventInputEnd:
		if h, ok := e.handler.(InputEndHandler); ok {
			return h.OnInputEnd(c)
		}
	case EventError:
		if h, ok := e.handler.(ErrorHandler); ok {
			h.OnError(c, e.Err)
		}
	case EventEOF:
		if h, ok := e.handler.(EOFHandler); ok {
			return h.OnEOF(c)
		}
		return c.Close()
	case EventIdle:
		if h, ok := e.handler.(IdleHandler); ok {
			return h.OnIdle(c)
		}
		return ErrIdleTimeout
	case EventSilence:
		if h, ok := e.handler.(SilenceHandler); ok {
			return h.OnSilence(c)
		}
		return ErrSilenceTimeout
	case EventShutdown:
		return c.callShutdown(e.handler)
	case EventClose:
		if h, ok := e.handler.(CloseHandler); ok {
			h.OnClose(c, e.Err)
		} else {
			c.logCause()
		}
	}
	return nil
}

func (c *Conn) callOpen() (err error) {
	c.mu.Lock()
	open, switched := c.settings().Open, !c.state.Life.Has(state.OpenCalled)
	c.mu.Unlock()
	var h Handler
	if open != nil && !switched {
		h, err = open(c)
	}
	c.mu.Lock()
	defer c.unlock()
	if err != nil || !c.state.Life.Has(state.OpenCalled) {
		return err // It has failed, or has switched protocols.
	}
	if h != nil {
		if err := c.setHandler(h); err != nil {
			return err
		}
	}
	c.state.Life.Add(state.OpenSucceeded)
	return nil
}

var errNoHandler = errors.New("endpoint: Protocol.Open returned no Handler")

// closeListener returns the handler that is to get OnClose. Dial reports a connection that never opened.
func (c *Conn) closeListener() Handler {
	if c.settings().attached && !c.state.Life.Has(state.Opened|state.OpenSucceeded) {
		return nil
	}
	return c.receiver.handler
}

// causeToLog returns the cause, unless there is none, or someone else reports it.
func (c *Conn) causeToLog() (slog.Level, error) {
	reason, cause, life := c.reason(), c.cause(), c.state.Life
	if cause == nil || reason == ReasonPanic || life.Has(state.Refused) || c.settings().attached && !life.Has(state.Opened) {
		return 0, nil
	}
	if level := reason.level(cause); c.engine().Log.Enabled(level) {
		return level, cause
	}
	return 0, nil
}

func (c *Conn) logCause() {
	c.mu.Lock()
	level, cause := c.causeToLog()
	msg := fmt.Sprint("wharf: connection closed: ", c.reason())
	c.mu.Unlock()
	if cause != nil {
		c.engine().Log.Log(level, msg, slog.String("peer", c.RemoteAddr().String()), slog.Any("cause", cause))
	}
}

// finishNeedsTurn reports whether the last step has any code of the user's to run, a logger included.
func (c *Conn) finishNeedsTurn() bool {
	_, cause := c.causeToLog()
	return cause != nil || c.state.Receiver.Has(state.HasOnClose) || len(c.openedMiddleware()) > 0 || c.parts().groups != nil
}
