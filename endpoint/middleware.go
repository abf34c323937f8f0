package endpoint

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/wharf/wharf/internal/state"
)

// maxMiddleware also bounds what a peer can pile up by making a connection switch protocols.
const maxMiddleware = math.MaxUint8

var errOpenSkipped = errors.New("endpoint: a Middleware returned nil for EventOpen, but did not call Next or ignored its error")

// Middleware sees everything that happens on a connection, whichever handler it has, and
// passes each event on by calling e.Next before it returns. It may change e.Msg first, or not
// call Next at all. Its error is treated as the callback's, or is returned to the caller of a write.
//
// It sees EventOpen first and EventClose last, or nothing if one ahead of it has refused the
// connection. To refuse, return an error from EventOpen, or close.
//
// What it writes itself passes the whole list, itself included. It does not see what Read takes.
//
// EventGo, EventSend and EventWrite run on the goroutines that cause them, so they may overlap
// any other event. A write that is made after the connection has stopped taking writes fails
// without being seen. A broadcast holds its Group's lock while the middleware runs.
type Middleware func(c *Conn, e Event) error

// EventKind says what an Event is.
type EventKind uint8

// The kinds of event. A callback is seen even if the handler lacks its method. Next then does
// what happens without it.
const (
	EventOpen     EventKind = iota // the first; Protocol.Open, if there is one
	EventMessage                   // OnMessage, with Msg
	EventTask                      // a function given to Do or AfterFunc
	EventGo                        // a function given to Go
	EventWritable                  // OnWritable
	EventIdle                      // OnIdle
	EventSilence                   // OnSilence
	EventInputEnd                  // OnInputEnd, only if the handler has it
	EventError                     // OnError, with Err
	EventEOF                       // OnEOF
	EventShutdown                  // OnShutdown or OnDrain
	EventClose                     // the last; OnClose, with the cause in Err. It follows every EventOpen, even one that failed.
	EventSend                      // a message for the codec, in Msg: Send, TrySend, a Reply's Send, or a broadcast
	EventWrite                     // bytes that go past the codec, in Msg. Those of SendFile and Pipe are not seen.
)

// String returns a name fit for a log or a metric's label.
func (k EventKind) String() string {
	return nameOf(k, "open", "message", "task", "go", "writable", "idle", "silence", "input_end", "error", "eof", "shutdown", "close", "send", "write")
}

func nameOf[K ~uint8](k K, names ...string) string {
	if int(k) < len(names) {
		return names[k]
	}
	return fmt.Sprintf("%T(%d)", k, uint8(k))
}

// Event is one callback or one write, on its way through the [Middleware].
type Event struct {
	Kind EventKind
	// Msg is valid until the Middleware returns. To change a message that is being sent, put
	// another slice here: the bytes are the sender's.
	Msg []byte
	Err error

	conn    *Conn
	chain   []Middleware // those that have yet to see it
	handler Handler
	task    func() error // if set, what Next ends in
	mode    writeMode    // 0 unless it is a write
	via     route
}

// route is what a write came through, if not the Conn itself.
type route struct {
	reply    Reply
	group    *Group
	bytesFor memberBytes // if that group's broadcast came through kit.Broadcast
}

// Next passes the event to the next Middleware, or else to the handler or the connection.
// Callbacks go through Protocol.Middleware from first to last, and writes from last to first.
func (e Event) Next() error {
	var next Middleware
	switch last := len(e.chain) - 1; {
	case last < 0:
		return e.call()
	case e.mode != 0:
		next, e.chain = e.chain[last], e.chain[:last]
	case e.Kind == EventOpen && !e.conn.openMiddleware(last):
		return nil
	default:
		next, e.chain = e.chain[0], e.chain[1:]
	}
	return next(e.conn, e)
}

// intercepted is a handler behind its middleware.
type intercepted struct {
	handler Handler
	chain   []Middleware
}

func (i *intercepted) OnMessage(c *Conn, msg []byte) error {
	return Event{Kind: EventMessage, Msg: msg, conn: c, chain: i.chain, handler: i.handler}.Next()
}

// interceptWrite shows a write to the middleware. Pieces are copied to one slice, which also
// keeps the callers' buffers off the heap where there is no middleware.
func (c *Conn) interceptWrite(mode writeMode, msg []byte, pieces [][]byte, via route) error {
	e := Event{Kind: EventSend, Msg: msg, conn: c, chain: c.middlewareFor(via.reply), mode: mode | inner, via: via}
	if mode&framed == 0 {
		size := 0
		for _, p := range pieces {
			size += len(p)
		}
		joined := c.buffers().Get(size)
		defer c.buffers().Put(joined)
		for _, p := range pieces {
			joined.B = append(joined.B, p...)
		}
		e.Kind, e.Msg = EventWrite, joined.Bytes()
	}
	return e.Next()
}

// write makes a write that the middleware has passed.
func (e *Event) write() error {
	msg, pieces := e.Msg, [][]byte(nil)
	if e.mode&framed == 0 {
		msg, pieces = nil, [][]byte{e.Msg}
	}
	switch {
	case e.via.group != nil:
		return e.via.group.sendTo(e.conn, e.Msg, e.via.bytesFor)
	case e.via.reply.conn != nil:
		return e.via.reply.fill(e.mode, msg, pieces)
	}
	return e.conn.write(e.mode, msg, pieces)
}

// openMiddleware counts the next middleware as opened, given how many follow it. It reports false
// if an earlier one has switched protocols, so that the rest of the chain is gone.
func (c *Conn) openMiddleware(following int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.state.Life.Has(state.OpenCalled) {
		return false
	}
	c.opened = uint8(len(c.settings().Middleware) - following)
	return true
}

// openedMiddleware returns the middleware that has seen EventOpen. No other sees any event.
func (c *Conn) openedMiddleware() []Middleware { return c.settings().Middleware[:c.opened] }

// middleware is openedMiddleware for a caller without the lock.
func (c *Conn) middleware() []Middleware {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.openedMiddleware()
}

// middlewareFor returns the middleware that is to see a write, which fills reply unless that is the
// zero value. None sees a write that is bound to fail, or it would see events after EventClose.
func (c *Conn) middlewareFor(reply Reply) []Middleware {
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := reply.emptyPlace(); p != nil {
		return c.settings().Middleware[:p.opened]
	}
	if reply.conn == nil && c.state.TakesWrites() {
		return c.openedMiddleware()
	}
	return nil
}

// Local is a variable of which every connection has its own, for middleware to keep state in or
// to pass a value to the handler. Declare it once, and do not copy it. Any goroutine may use it.
type Local[T any] struct {
	_ byte // gives each Local an address of its own
}

// local is a *localValue of any type.
type local interface{ isLocal() }

type localValue[T any] struct {
	key   *Local[T]
	value T
}

func (*localValue[T]) isLocal() {}

// Get returns c's value, which is the zero value until Set.
func (l *Local[T]) Get(c *Conn) (value T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := l.find(c); v != nil {
		value = v.value
	}
	return value
}

// Set changes c's value.
func (l *Local[T]) Set(c *Conn, value T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if v := l.find(c); v != nil {
		v.value = value
	} else {
		x := c.makeExtras()
		x.locals = append(slices.Clip(x.locals), &localValue[T]{l, value})
	}
}

func (l *Local[T]) find(c *Conn) *localValue[T] {
	for _, v := range c.extras().locals {
		if v, ok := v.(*localValue[T]); ok && v.key == l {
			return v
		}
	}
	return nil
}
