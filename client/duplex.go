package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

// This file is what a session adds when the other end may call too.
//
// The flow: each end keeps its own calls within the limits, so the other has no need to stop reading.
// A peer that sends more is not read meanwhile, unless a reply is awaited from it. Then its excess is
// refused. No handler starts while much output is pending, which bounds a peer that does not read.
//
// The drain: the end that shuts down says stop. The other says goodbye after its last ordinary call. All
// its later calls serve one that is in flight, so when none is left either way, the first end may close.

const (
	noLimit    = 1 << 30 // for GoLimit, since MaxCalls bounds the handlers
	heartbeats = 4       // within SilenceTimeout
	// goodbyePatience is how long a drain that has no calls in flight waits for the other end's goodbye.
	goodbyePatience = 2 * time.Second
)

var (
	errPeerClosed = fmt.Errorf("the peer closed the connection: %w", io.ErrUnexpectedEOF)
	errNoNotices  = errors.New("the Format has no KindNotice")
	errNoOnCall   = errors.New("it has no OnCall")
	errTooMany    = errors.New("it has too many calls in flight: give both ends the same MaxCalls and OutputLimit")
	errLeaving    = errors.New("it is shutting down")
	errNotReading = errors.New("client: the peer keeps making calls that are refused, and does not read")
)

type duplex struct {
	// Fixed.
	*session
	format   Format
	roomTurn chan struct{} // held by the one goroutine that waits for the output to shrink

	writers atomic.Int32 // the answers and notices that are being written without the lock. It rises only under it.
	ending  atomic.Bool  // one end has said stop. Written under the lock.
	refused int          // how many calls since the output was last short; the connection's callbacks only

	// Under the link's lock.
	serving      []*incoming      // the first served.calls are in use
	contexts     []handlerContext // not yet given out
	served       load
	place        kit.Cond // where the reading waits with a call that is over the limits
	needsInput   bool     // as the connection has been told
	heardStop    bool
	saidGoodbye  bool
	heardGoodbye bool
	lastWords    *time.Timer // ends the wait for that
}

func newDuplex(s *session) *duplex {
	return &duplex{session: s, format: s.cfg.peer.Format, roomTurn: make(chan struct{}, 1)}
}

// From begin to settle, these need the link's lock. Those that a Client's session calls accept nil.

// begin sets what a Switch may have changed, and starts the heartbeats.
func (d *duplex) begin() {
	if d == nil {
		return
	}
	kit.SetGoLimit(d.conn, noLimit)
	if silence := d.cfg.Protocol.SilenceTimeout; silence > 0 {
		d.conn.SetSilenceTimeout(silence)
		// The timer is not the connection's, since a callback may be holding that up.
		var timer *time.Timer
		timer = time.AfterFunc(silence/heartbeats, func() {
			d.link.mu.Lock()
			defer d.link.mu.Unlock()
			if d.alive.Err() == nil {
				d.showLife(KindPing)
				timer.Reset(silence / heartbeats)
			}
		})
		context.AfterFunc(d.alive, func() { timer.Stop() })
	}
}

// showLife leaves it to the pending output, if there is any. So heartbeats cannot pile up.
func (d *duplex) showLife(kind Kind) {
	if d.conn.Pending() == 0 {
		d.tell(kind, 0)
	}
}

// tell sends a message that has no body, if the Format has it.
func (d *duplex) tell(kind Kind, id uint32) {
	if d == nil {
		return
	}
	if msg := d.format.Append(nil, kind, id, nil); msg != nil {
		_, _ = d.write(msg) // A connection that fails says so itself.
	}
}

func (d *duplex) callOnUp() {
	if d == nil || d.cfg.peer.OnUp == nil {
		return
	}
	go func() { // Not the connection's Go, which a shutdown would wait for.
		defer func() {
			if value := recover(); value != nil {
				d.end(endpoint.ReasonPanic, d.conn.ReportPanic(value))
			}
		}()
		// The end of the connection, or of the calls on it, is no failure of OnUp's.
		if err := d.cfg.peer.OnUp(d.over, d.link.client.peer); err != nil && d.over.Err() == nil && !d.ending.Load() {
			d.end(endpoint.ReasonHandler, err)
		}
	}()
}

// takes reports whether a call may be sent. Once the other end has said stop, that is so only while it
// is sure to wait for the call, because it has one of its own in flight.
func (d *duplex) takes(class class) bool {
	return d == nil || !d.heardStop || class == nested && d.served.calls > 0
}

// settle keeps replies being read, and moves a drain on. It reports whether nothing is left that the close must wait for.
func (d *duplex) settle() (idle bool) {
	if d.calls.awaited > 0 {
		d.place.Wake()
	}
	if needed := d.calls.nested > 0; needed != d.needsInput {
		d.needsInput = needed
		kit.NeedInput(d.conn, needed)
	}
	if !d.ending.Load() || d.writers.Load() > 0 {
		return false
	}
	if d.heardStop && !d.saidGoodbye {
		d.saidGoodbye = true
		d.tell(KindGoodbye, 0)
	}
	idle = d.served.calls == 0 && d.calls.awaited == 0
	if idle && d.draining && !d.heardGoodbye && d.lastWords == nil {
		d.lastWords = time.AfterFunc(goodbyePatience, func() { d.hear(KindGoodbye) })
	}
	return idle && d.heardGoodbye
}

func (d *duplex) hear(kind Kind) {
	d.link.mu.Lock()
	defer d.link.unlock()
	if kind == KindStop {
		d.ending.Store(true)
		d.heardStop = true
	} else {
		d.heardGoodbye = true
	}
}

// OnDrain stops the other end's calls. Ours go on until OnShutdown, since other connections' work may need them.
func (d *duplex) OnDrain(*endpoint.Conn) error {
	d.link.mu.Lock()
	defer d.link.unlock()
	d.ending.Store(true)
	d.tell(KindStop, 0)
	d.heardGoodbye = d.heardGoodbye || !d.cfg.peer.has(KindStop) || !d.cfg.peer.has(KindGoodbye)
	return nil
}

func (d *duplex) OnMessage(_ *endpoint.Conn, msg []byte) error {
	kind, id, body, err := d.format.Cut(msg)
	found := true
	switch {
	case err != nil:
	case kind == KindCall:
		return d.admit(id, body, len(msg))
	case kind == KindReply:
		found = d.answer(id, body, nil)
	case kind == KindFailure:
		found = d.answer(id, nil, PeerError(body))
	case kind == KindRefusal:
		found = d.answer(id, nil, notSent(fmt.Errorf("the peer refused it: %s", body)))
	case kind == KindNotice && d.cfg.peer.OnNotice == nil:
		err = errors.New("it is a notice, and there is no OnNotice")
	case kind == KindNotice:
		d.link.asCallback(func() { err = d.cfg.peer.OnNotice(d.link.client.peer, body) })
		if len(body) > smallMessage {
			runtime.Gosched() // The callers that replies have woken would wait for the rest of a transfer's turn.
		}
		return err
	case kind == KindCancel:
		d.cancel(id)
	case kind == KindStop || kind == KindGoodbye:
		d.hear(kind)
	case kind == KindPing:
		d.link.mu.Lock()
		defer d.link.mu.Unlock()
		d.showLife(KindPong)
	case kind != KindPong:
		err = errors.New("its kind is unknown")
	}
	if !found && d.over.Err() == nil { // Otherwise its call has failed, and the notices behind it still count.
		err = errors.New("it answers no call")
	}
	if err != nil {
		d.end(endpoint.ReasonBadInput, fmt.Errorf("%w %.64q from the peer: %w", endpoint.ErrBadMessage, msg, err))
	}
	return nil
}

// send writes a message that has a body, without the lock. It reports whether the Format has its kind.
func (d *duplex) send(send func([]byte) error, kind Kind, id uint32, body []byte) (known bool, err error) {
	buffer := d.cfg.buffer()
	msg := d.format.Append(*buffer, kind, id, body)
	defer d.cfg.keep(buffer, msg)
	if msg == nil {
		return false, nil
	}
	return true, send(msg)
}

// endWrite follows each rise of writers.
func (d *duplex) endWrite() {
	if d.writers.Add(-1) == 0 && d.ending.Load() {
		d.link.mu.Lock()
		d.link.unlock() // It settles.
	}
}

func (d *duplex) notify(ctx context.Context, msg []byte, bulk bool) error {
	defer d.endWrite()
	// A callback that waited would stop the reading, and so might the other end's.
	if (bulk || d.isBackedUp()) && d.link.callbacks.Load() > 0 && d.link.waitsForCaller() {
		return notSent(fmt.Errorf("%w, and the Peer's own callback cannot wait for room", endpoint.ErrFull))
	}
	if err := d.awaitRoom(ctx); err != nil {
		return notSent(err)
	}
	send := d.conn.Send
	if bulk {
		send = func(msg []byte) error { return kit.SendBulk(ctx, d.conn, msg) }
		defer runtime.Gosched() // A sender that never waits would keep its processor from the calls for 10 ms.
	}
	known, err := d.send(send, KindNotice, 0, msg)
	switch {
	case !known:
		return notSent(errNoNotices)
	case err != nil && errors.Is(err, ctx.Err()):
		return notSent(err)
	}
	return err
}

func (d *duplex) isBackedUp() bool {
	return d.conn.Pending() > int64(d.cfg.Protocol.OutputLimit/outerShare)
}

// awaitRoom waits until little enough output is pending.
func (d *duplex) awaitRoom(ctx context.Context) error {
	if d.isBackedUp() {
		select {
		case d.roomTurn <- struct{}{}:
			defer func() { <-d.roomTurn }()
		case <-ctx.Done():
			return ctx.Err()
		}
		if d.isBackedUp() {
			if err := d.conn.Flush(ctx); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func (d *duplex) OnSilence(*endpoint.Conn) error {
	d.end(endpoint.ReasonIdle, endpoint.ErrSilenceTimeout)
	return nil
}

// OnInputEnd stands in for OnEOF and OnError while those wait for the handlers. A peer that has only
// finished sending still gets its answers. One that has gone answers the ping with a reset.
func (d *duplex) OnInputEnd(c *endpoint.Conn) error {
	d.link.mu.Lock()
	defer d.link.mu.Unlock()
	select {
	case <-c.PeerDone():
		if d.served.calls > 0 {
			d.setOver(errPeerClosed)
			d.showLife(KindPing)
		}
	default:
	}
	return nil
}

func (d *duplex) OnEOF(*endpoint.Conn) error {
	d.end(endpoint.ReasonOrderly, errPeerClosed)
	return nil
}
