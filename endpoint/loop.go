package endpoint

import (
	"fmt"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/selector"
)

// onLoop is a Conn as its SelectSet sees it. Being its own Handler and its own
// Change, it needs no allocation to reach the loop.
type onLoop Conn

// Ready notes readiness. A request on a healthy connection takes no lock here.
func (l *onLoop) Ready(events selector.Events) {
	const ended = selector.PeerClosed | selector.Hangup | selector.Failed
	c := (*Conn)(l)
	var noted uint32
	if events&(ended|selector.Urgent) != 0 {
		noted = readable | readToEnd
	} else if events&selector.Readable != 0 {
		noted = readable
	}
	was := c.signals.Or(noted)
	canFlush := was&wantWrite != 0 && events&(selector.Writable|ended) != 0
	if events&ended == 0 && was&wantRead == 0 && !canFlush {
		if noted != 0 {
			c.schedule()
		}
		return
	}

	c.mu.Lock()
	if events&ended != 0 && was&scheduled == 0 {
		c.readEnd()
	}
	if events&selector.Failed != 0 && !c.flags.has(dead|broken) {
		if err := c.fd.Error(); err != 0 {
			c.socketFailed("connection", err)
		}
	}
	if events&ended != 0 {
		c.flags |= peerDone
	}
	if canFlush {
		c.signals.And(^wantWrite)
		c.flags |= flushDue
	}
	c.notify()
	c.reconcile()
}

// readEnd reads a connection that the peer has ended, on the loop. Usually nothing
// is left, and it closes without a trip to a worker and back.
func (c *Conn) readEnd() {
	if c.tls() == nil && c.nextStep(false) == stepRead {
		c.fill()
		c.in = c.buffers().Shrink(c.in)
	}
}

// Apply answers post.
func (l *onLoop) Apply() {
	c := (*Conn)(l)
	was := c.signals.And(^(posted | sinkDrained))
	c.mu.Lock()
	if was&sinkDrained != 0 && !c.flags.has(closing) {
		c.active = c.now()
	}
	c.reconcile()
}

// post asks the loop to reconcile. It needs no lock.
func (c *Conn) post() {
	if c.signals.Or(posted)&posted != 0 || c.site.set.Submit((*onLoop)(c)) {
		return
	}
	// The reactor has closed, under a callback that was blocked. OnClose is still due.
	c.signals.And(^posted)
	if c.signals.Or(scheduled)&scheduled == 0 {
		go (*onWorker)(c).Run()
	}
}

// reconcile does whatever the Conn's state asks of the loop, and releases the lock.
func (c *Conn) reconcile() {
	if c.key == 0 && !c.flags.has(dead) {
		c.register()
	}
	if c.flags&(refused|prelude|closing) == refused {
		c.sayBusy()
	}
	if c.flags.has(flushDue) {
		c.flush()
	}
	if c.flags.has(sawEOF) && c.signals.Load()&scheduled == 0 && c.nextStep(false) == stepClose {
		c.close(ReasonOrderly, nil)
	}
	if c.flags&(closing|dead|needHandshake) == closing {
		c.linger()
	}
	if c.flags.has(dead) && c.fd >= 0 {
		c.release()
	}
	c.setAlarm()
	step := stepNone
	if c.signals.Load()&scheduled == 0 {
		step = c.nextStep(false)
	}
	if step == stepFinish && c.endsSilently() {
		c.flags |= finished
		c.signals.Or(scheduled) // for good, as after a last turn
		c.mu.Unlock()
		c.retire()
		return
	}
	if step != stepNone {
		c.schedule()
	}
	c.mu.Unlock()
}

func (c *Conn) register() {
	key, err := c.site.set.Register(int(c.fd), (*onLoop)(c))
	if err != nil {
		c.abort(ReasonAborted, fmt.Errorf("endpoint: watching the connection: %w", err))
		return
	}
	c.key = key
}

// schedule queues a turn, unless one is queued or running. Loop only.
func (c *Conn) schedule() {
	if c.signals.Or(scheduled)&scheduled != 0 {
		return
	}
	l := c.site.lane
	if len(l.batch) == 0 {
		l.set.Defer(l)
	}
	l.batch = append(l.batch, (*onWorker)(c))
}

// Apply hands over the turns that one cycle of the loop has queued.
func (l *lane) Apply() {
	l.handedOver.Store(int64(l.set.Now()))
	for jobs := l.batch; len(jobs) > 0; {
		n, err := l.host.dispatch(l.set.Index(), jobs)
		if err == nil {
			break
		}
		refuse(jobs[n], err)
		jobs = jobs[n+1:]
	}
	clear(l.batch)
	l.batch = l.batch[:0]
}

// refuse ends a connection whose turn the executor would not take. With no worker
// to be had, its last turn runs on a goroutine of its own.
func refuse(job engine.Job, err error) {
	c := (*Conn)(job.(*onWorker))
	c.mu.Lock()
	c.abort(ReasonAborted, fmt.Errorf("endpoint: the executor refused a turn: %w", err))
	c.reconcile()
	go job.Run()
}
