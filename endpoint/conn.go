package endpoint

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/internal/transport"
)

// Conn is one stream connection. Any goroutine may call any method, except that Read,
// ReadByte, Peek, StartTLS, Switch and Detach work only while one of its
// callbacks runs. A Conn is never reused, so a stale one reaches nobody.
type Conn struct {
	// An idle connection is this struct alone, so a test holds its size.
	//
	// Each part below has its own files, and its own member of state. A method changes what it has
	// to, and then calls unlock, which wakes whoever the new state concerns. docs/architecture.md has the map.

	// Fixed.
	peer socket.Addr // unless the settings have a remote address
	born uint32      // the loop's clock, in seconds; rounded down, so it is no base for a deadline

	// Readable without the lock.
	signals atomic.Uint32            // state.Signals, shared with the loop
	setup   atomic.Pointer[settings] // replaced under mu

	// Under mu. Every call on the transport holds it, so none can race with the close.
	mu        sync.Mutex
	state     state.State
	admission state.Set[admission]
	opened    uint8 // how much of the middleware has seen EventOpen
	lead      lead
	counted   memoryUnits
	traffic   traffic
	receiver  receiver
	in        input
	out       output
	transport transport.Transport
	turn      *turn     // the one running, if any
	timeouts  *timeouts // nil until a timeout first runs
	rare      *rare     // nil until one of its parts is needed
}

// rare holds the parts that most connections never need. Each is nil until it is used.
type rare struct {
	ctx     context.Context
	cancel  context.CancelCauseFunc
	ending  *ending
	timers  *timers
	groups  *membership // as a list
	tasks   *tasks
	waiters *waiters
	pipe    *pipeEnd
	delay   *delay
	extras  *extras
}

// extras is the smallest and rarest parts, which share one allocation.
type extras struct {
	peerDone      chan struct{}
	stopHandshake context.CancelFunc
	readDeadline  time.Time
	locals        []local
	account       *account
	charged       int64          // through Charge
	reserved      int64          // through package kit
	asked         int64          // the part of that which was waited for
	message       *buffer.Buffer // in which the codec makes its message, with that package
	reserving     int32          // calls that wait for more memory
	peerWaits     int32          // waits of that package for the peer
	growing       bool           // a job that has asked may need more
	needsInput    bool           // see kit.NeedInput
	goLimit       int            // from SetGoLimit; 0 means the protocol's
	owed          owed
	traffic       traffic
	throttles     *[2]throttle
}

// noRare and noExtras stand in for missing parts, for reading only.
var (
	noRare   rare
	noExtras extras
)

// parts returns the rare parts, for reading.
func (c *Conn) parts() *rare {
	if c.rare == nil {
		return &noRare
	}
	return c.rare
}

// makeParts returns the rare parts, for writing.
func (c *Conn) makeParts() *rare {
	if c.rare == nil {
		c.rare = new(rare)
	}
	return c.rare
}

func (c *Conn) extras() *extras {
	if x := c.parts().extras; x != nil {
		return x
	}
	return &noExtras
}

func (c *Conn) makeExtras() *extras {
	r := c.makeParts()
	if r.extras == nil {
		r.extras = new(extras)
	}
	return r.extras
}

// These need no lock.

func (c *Conn) settings() *settings    { return c.setup.Load() }
func (c *Conn) loop() *loopState       { return c.settings().loop }
func (c *Conn) engine() *engine.Engine { return c.loop().engine }
func (c *Conn) buffers() *buffer.Pool  { return &c.engine().Buffers }
func (c *Conn) now() time.Duration     { return c.loop().set.Now() }

func (c *Conn) loadSignals() state.Signals { return state.Signals(c.signals.Load()) }

// raise sets signals, and reports whether any of them was set already.
func (c *Conn) raise(s state.Signals) bool { return c.signals.Or(uint32(s))&uint32(s) != 0 }

// lower clears signals, and reports whether any of them was set.
func (c *Conn) lower(s state.Signals) bool { return c.signals.And(^uint32(s))&uint32(s) != 0 }
