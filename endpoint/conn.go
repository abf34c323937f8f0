package endpoint

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/selector"
)

// The bits of Conn.signals: what the loop and the turn tell each other without the lock.
const (
	scheduled   uint32 = 1 << iota // a turn is queued or running, or a handshake holds its place
	posted                         // the Conn is in its set's changes queue
	readable                       // the socket may hold input
	readToEnd                      // a short read no longer proves that it holds none
	wantRead                       // the loop must hear of input: someone waits for it, or it is discarded
	wantWrite                      // the socket is full, and the loop flushes when it has room
	interrupted                    // the turn must take the lock before the next message
	stopped                        // closing, for those without the lock
	sinkFull                       // the far end of a Pipe is over its limit
	sinkDrained                    // it has room again, so timeouts start again
)

// flags is a Conn's state under its lock. Its life runs one way:
//
//	needPreamble → needHandshake → opened → closing → finSent → dead → fd < 0 → finished
//
// Any stage before closing may be skipped, and Abort goes straight to dead.
type flags uint32

const (
	needPreamble  flags = 1 << iota
	needHandshake       // StartTLS comes back to this
	opened              // Open has returned a handler, or there is no Open
	closing             // no more messages or writes; output drains, input is discarded
	finSent             // all output is with the kernel
	dead                // no more I/O; the loop closes the descriptor
	finished            // OnClose has begun

	admitted    // counted in the quotas of accepted connections
	counted     // in Stats.Accepted
	refused     // over a limit: it gets the busy reply in place of Open
	lingersBusy // and is counted among those that wait over that reply
	listedStuck // in its lane's list of closed connections with callbacks to come
	undecoded   // the input buffer holds bytes that the codec has not seen
	rescan      // the codec has changed, and has seen none of them
	sawEOF      // the input has ended
	socketEOF   // and so has the socket's, which under TLS is another event
	cutShort    // or it ended without close_notify
	eofHandled  // the handler knows of sawEOF
	peerDone    // the loop has seen FIN, perhaps with input still unread
	broken      // the socket failed; what arrived before is still delivered
	writeClosed // CloseWrite
	flushDue    // the loop is asked to flush
	filesDue    // a goroutine is on its way to flush files
	atDisk      // and is reading one, without the lock
	resetPeer   // the descriptor is to be closed with a reset
	noFIN       // a reset follows the output, since the other end of its Pipe was lost
	expired     // a timeout on input waits for the turn to confirm it
	draining    // Shutdown has measured what had arrived
	warned      // and that has been delivered
	userPaused  // PauseReading
	outputFull  // its own callback left the output over the limit

	prelude = needPreamble | needHandshake
)

func (f flags) has(some flags) bool { return f&some != 0 }

// Conn is one stream connection. Any goroutine may call any method, except that
// Read, ReadByte, Available, StartTLS and Detach work only while one of its callbacks runs.
// A Conn is never reused, so a stale one reaches nobody.
//
// An idle Conn is this struct alone, and its size is a figure that tests hold.
type Conn struct {
	// Fixed.
	site *site
	peer socket.Addr
	born uint32 // the set's clock, in seconds

	signals atomic.Uint32

	// Under mu, which every call on fd holds, so that none can race with closing it.
	// Only onDisk does not, and closes it itself if it has to.
	mu      sync.Mutex
	flags   flags
	fd      socket.FD
	key     selector.Key
	reason  Reason
	hint    uint8 // sizes the next read
	short   uint8 // reads in a row that a smaller size would have done for
	habit   habit
	handler Handler
	codec   Codec
	active  time.Duration  // when the peer last made progress, if a timeout cares
	in      *buffer.Buffer // nil when empty; the turn also reads it without mu
	out     *buffer.Queue  // nil when empty; not yet encrypted
	turn    *turn          // the one running
	clock   *clock         // nil until a timeout matters
	x       *extra         // nil until one of its fields does
}

// extra is the state that most connections never need.
type extra struct {
	cause         error
	rejection     error         // what OnError is due to get
	failure       syscall.Errno // the socket's, while onDisk holds it back
	remote, local net.Addr      // in place of the socket's
	source        netip.Addr

	ctx      context.Context
	cancel   context.CancelCauseFunc
	peerDone chan struct{}
	changed  *sync.Cond // on the Conn's lock
	changes  uint32     // counts calls of notify

	writers      []chan struct{} // waiting for room, oldest first
	overfilledBy goroutine.ID    // whose write left the output over the limit, in this turn
	readDeadline time.Time
	calls        uint32 // counts returns from the user's code, to end a Read that outlives one

	tasks   []task
	timers  *Timer
	working int // calls of Go in flight

	tls    *tlsLayer
	sink   *Conn // the other end of a Pipe
	groups []*Group
}

func (c *Conn) extra() *extra {
	if c.x == nil {
		c.x = new(extra)
	}
	return c.x
}

// Context returns a context that is cancelled when the connection begins to close
// or is reset, even while its handler is blocked. The peer's FIN does not cancel
// it. [context.Cause] gives the cause, or [net.ErrClosed] for an orderly close.
func (c *Conn) Context() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	x := c.extra()
	if x.ctx == nil {
		x.ctx, x.cancel = context.WithCancelCause(context.Background())
		c.notify()
	}
	return x.ctx
}

// PeerDone returns a channel that is closed when the peer's FIN arrives, even with
// input still unread, and when a bad frame, a reset or a close ends the input.
func (c *Conn) PeerDone() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	x := c.extra()
	if x.peerDone == nil {
		x.peerDone = make(chan struct{})
		c.notify()
	}
	return x.peerDone
}

// ShuttingDown reports whether Shutdown has begun for this connection. A handler
// that is running sees it before OnShutdown can be called.
func (c *Conn) ShuttingDown() bool { return c.site.host.draining.Load() }

// SetCodec frames the input that follows the current message, and the messages
// sent from now on. No buffered byte is lost.
func (c *Conn) SetCodec(codec Codec) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.codec = codec
	c.flags |= rescan | undecoded
	c.rouse()
}

// SetHandler gives h every callback from the next one on, OnClose included, and
// OnShutdown if that has begun.
func (c *Conn) SetHandler(h Handler) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.handler = h
	c.flags &^= warned
	c.rouse()
}

// PauseReading holds back messages, from the next one on, and the end of the
// stream. The peer's writes stall once the kernel's buffers fill.
func (c *Conn) PauseReading() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flags |= userPaused
	c.rouse()
}

// ResumeReading undoes PauseReading.
func (c *Conn) ResumeReading() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.resume(userPaused)
}

// resume lifts one reason to pause. The pause was not the peer's doing, so its
// timeouts start again.
func (c *Conn) resume(reason flags) {
	if c.flags.has(reason) {
		c.flags &^= reason
		c.active = c.now()
		c.rouse()
	}
}

// rouse has the turn look at the state again, and starts one if that is needed.
func (c *Conn) rouse() {
	if c.signals.Or(interrupted)&scheduled == 0 {
		c.post()
	}
}

// notify brings all who wait on the Conn up to date with its state.
func (c *Conn) notify() {
	x := c.x
	if x == nil {
		return
	}
	if x.changes++; x.changed != nil {
		x.changed.Broadcast()
	}
	if len(x.writers) > 0 {
		select {
		case x.writers[0] <- struct{}{}:
		default:
		}
	}
	if x.peerDone != nil && (c.flags.has(peerDone|sawEOF|closing|broken) || c.rejected()) {
		select {
		case <-x.peerDone:
		default:
			close(x.peerDone)
		}
	}
	if x.cancel != nil && c.flags.has(closing|broken) {
		x.cancel(c.failure())
	}
}

// await is sleep without a place in the pool.
func (c *Conn) await(ctx context.Context) error {
	seen := c.extra().changes
	c.park(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.x.changes == seen {
			c.sleep(ctx)
		}
	})
	return ctx.Err()
}

// sleep releases the lock until the next notify, or until ctx ends.
func (c *Conn) sleep(ctx context.Context) {
	x := c.extra()
	if x.changed == nil {
		x.changed = sync.NewCond(&c.mu)
	}
	if ctx.Done() != nil {
		defer context.AfterFunc(ctx, c.nudge)()
	}
	x.changed.Wait()
}

func (c *Conn) nudge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.notify()
}

// park runs wait without the lock, and without a place in the pool.
func (c *Conn) park(wait func()) {
	c.mu.Unlock()
	defer c.mu.Lock()
	c.site.host.engine.Blocking(wait)
}

func (c *Conn) now() time.Duration    { return c.site.set.Now() }
func (c *Conn) buffers() *buffer.Pool { return &c.site.host.engine.Buffers }
