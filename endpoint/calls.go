package endpoint

import (
	"cmp"
	"iter"
	"math"
	"slices"

	"github.com/wharf/wharf/internal/budget"
	"github.com/wharf/wharf/internal/buffer"
	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/internal/ring"
	"github.com/wharf/wharf/internal/state"
)

const (
	// workerMemory is about what a call of Go takes while it runs or blocks: a worker and its stack.
	workerMemory = 8 << 10
	// freeCalls may always run, as a connection has its goroutines under package net.
	freeCalls = budget.Allowance / workerMemory
)

// calls is a connection's unfinished calls of Go. Each is in one of three queues.
type calls struct {
	deferred ring.Ring[goCall] // over GoLimit
	ready    ring.Ring[goCall] // waiting for a worker, or for memory
	active   []goCall

	own       int   // calls that do not count against GoLimit
	messages  int64 // the memory of the buffers that they have pinned
	readAhead int   // how many may be deferred, because none has returned for long
	after     afterGo
}

type goCall struct {
	f       func() error
	message *buffer.Buffer   // pinned; nil if it was started by no message
	worker  goroutine.Worker // while it is active
	own     bool
	awaited bool // by a shutdown
	fed     bool // see afterGo
}

func (k *calls) len() int { return k.deferred.Len() + k.ready.Len() + len(k.active) }

// limited returns how many count against GoLimit.
func (k *calls) limited() int { return k.ready.Len() + len(k.active) - k.own }

// pinsOtherThan reports whether any call keeps another buffer than b, which may be nil.
func (k *calls) pinsOtherThan(b *buffer.Buffer) bool {
	return k.messages > 0 && (!b.Pinned() || k.messages > int64(b.Cap()))
}

func (k *calls) allCalls() iter.Seq[*goCall] {
	return func(yield func(*goCall) bool) {
		for _, queue := range [...]*ring.Ring[goCall]{&k.deferred, &k.ready} {
			for i := range queue.Len() {
				if !yield(queue.At(i)) {
					return
				}
			}
		}
		for i := range k.active {
			if !yield(&k.active[i]) {
				return
			}
		}
	}
}

// placeOf returns the index of the active call that worker is running, or -1.
func (k *calls) placeOf(worker goroutine.Worker) int {
	for i := len(k.active) - 1; i >= 0; i-- {
		if k.active[i].worker == worker {
			return i
		}
	}
	return -1
}

// Go runs f on a worker, beside the callbacks, for replies out of order. It never waits for a
// place under the pool's Max. The peer's FIN, idleness and Shutdown wait for f. An error or a
// panic in f closes the connection. If one of c's callbacks starts f, itself or through other
// calls of c.Go, that callback's message stays valid until f has returned.
//
// Reading pauses while GoLimit calls are in flight. If none returns for 500 ms, they may be waiting
// for later messages. Reading then goes on, and the calls that those messages make wait for a place.
// While the Reactor is short of memory, all but the first two wait their turn to start.
func (c *Conn) Go(f func() error) error { return c.startCall(f, false) }

// startCall is Go. With own, the call is one that the protocol bounds itself, and has no message.
func (c *Conn) startCall(f func() error, own bool) error {
	if len(c.settings().Middleware) > 0 {
		f = Event{Kind: EventGo, conn: c, chain: c.middleware(), task: f}.Next
	}
	awaited := c.callerIsAwaited()
	c.mu.Lock()
	before := c.state
	defer c.unlockIfChanged(&before)
	if c.state.Closing() {
		return c.closedError()
	}
	t := c.tasks()
	var message *buffer.Buffer
	if own {
		t.own++
	} else if c.turn != nil {
		message = c.turn.message.home
	}
	queue := &t.ready
	places := c.goLimit() - t.limited()
	if message != nil && places <= 0 && !c.state.Input.PausedBy(state.ByWork) {
		queue = &t.deferred
	}
	// A call that starts another passes on its own message, and may wait for it. Asking who the
	// caller is takes time, so that is done only if the answer matters.
	if !own && (queue == &t.deferred || t.pinsOtherThan(message)) {
		if parent := c.callingCall(); parent != nil {
			message = parent.message
			queue = &t.ready
		}
	}
	if message != nil && message.Pin() {
		t.messages += int64(message.Cap())
	}
	call := queue.Add()
	call.f = f
	call.message = message
	call.own = own
	if awaited {
		c.await(&call.awaited, nil)
	}
	if places <= 1 || !c.state.Tasks.Has(state.WorkWaiting) { // One more in a burst changes nothing.
		c.measureTasks()
	}
	return nil
}

// measureCalls gives the places under GoLimit to deferred calls, and pauses the reading if there is none.
//
// A pause would be a deadlock if the calls are waiting for the peer. That is so if they cannot
// write because the peer has paused for the same reason, or if they need later messages.
func (c *Conn) measureCalls() {
	t, limit := c.rare.tasks, c.goLimit()
	for t.deferred.Len() > 0 && t.limited() < limit {
		t.ready.Push(t.deferred.Pop())
		t.readAhead = max(t.readAhead-1, 0)
	}
	atLimit := t.limited() >= limit
	if !atLimit {
		t.readAhead = 0
	}
	mustKeepReading := c.state.Output.Has(state.Blocked|state.WritersWait) && c.lead >= 0
	forAfterGo := t.after.holdsInput() || t.afters > 0
	c.pause(state.ByWork, (atLimit && t.deferred.Len() >= t.readAhead || forAfterGo) && !mustKeepReading)
	c.state.Tasks.Put(state.WorkWaiting, t.ready.Len() > 0)
	c.state.Tasks.Put(state.Working, t.len() > 0)
}

// lead is how many more messages a connection has written than it has been delivered. Whatever one
// end delivers, the other has written, so of two peers at least one has a lead that is not negative.
// That one keeps reading. A client that only sends requests makes its server's lead negative.
type lead int16

func (l *lead) add(messages int) {
	*l = lead(max(min(int(*l)+messages, math.MaxInt16), -math.MaxInt16))
}

// noteDelivered forgets a debt that no unfinished call stands for. One write may hold many
// messages, so the leads of both peers would otherwise sink for as long as they are connected.
func (c *Conn) noteDelivered(messages int) {
	c.lead.add(-min(messages, int(c.lead)+c.parts().tasks.unfinished()))
	c.remeasureTasks()
}

// readPastCalls lets more messages in, after a time in which no call has returned.
func (c *Conn) readPastCalls() {
	t := c.rare.tasks
	t.readAhead = t.deferred.Len() + c.goLimit()
	if t.after.holdsInput() {
		t.noteLull()
	}
	c.measureTasks()
}

// Blocking runs wait, and meanwhile the calling handler does not count against its pool's Max.
// It is for a protocol that waits for its peer by other means than Read and Write.
func (c *Conn) Blocking(wait func()) { c.engine().Blocking(wait) }

func (core) SetGoLimit(c *Conn, n int) {
	c.mu.Lock()
	defer c.unlock()
	c.setGoLimit(max(n, 0))
}

// setGoLimit checks the pauses even if n is the same, since 0 stands for a limit that Switch changes.
func (c *Conn) setGoLimit(n int) {
	if n != c.extras().goLimit {
		c.makeExtras().goLimit = n
	}
	c.remeasureTasks()
	if c.state.Output.Has(state.Reserved) {
		c.measureReplies()
	}
}

func (c *Conn) goLimit() int { return cmp.Or(c.extras().goLimit, c.settings().GoLimit) }

// affordCall reports whether one more call may start. If not, unlock calls a worker when it may.
func (c *Conn) affordCall() bool {
	t := c.rare.tasks
	if t.running() < freeCalls || c.isCalm(workerMemory) {
		return true
	}
	return c.account().work.Ask(c.askAs(budget.Work), t.footprint()+workerMemory-taskMemory)
}

// callingCall returns the call of Go that the caller is, or nil if it is none of this connection's.
// It takes microseconds if the caller is any connection's, and a tenth of that otherwise.
func (c *Conn) callingCall() *goCall {
	t := c.parts().tasks
	if t == nil || len(t.active) == 0 || !goroutine.MayBeMarked() {
		return nil
	}
	caller := goroutine.Identity{ID: goroutine.Current()}
	if i := slices.IndexFunc(t.active, func(call goCall) bool { return call.worker.Identity() == caller }); i >= 0 {
		return &t.active[i]
	}
	return nil
}

func (c *Conn) callWorker() {
	c.state.Tasks.Add(state.WorkerCalled)
	c.engine().Go(c.loop().set.Index(), (*besideTurn)(c))
}

// besideTurn is a Conn as the job that runs its calls of Go.
type besideTurn Conn

// Run is for a goroutine that is no worker.
func (b *besideTurn) Run() { b.RunOn(nil) }

// RunOn makes calls until none is waiting. Whenever it leaves some behind, another worker is on
// its way. So quick calls run back to back, and one that blocks delays no other.
func (b *besideTurn) RunOn(worker goroutine.Worker) {
	c := (*Conn)(b)
	if worker == nil {
		worker = goroutine.Plain()
	}
	inCall := false
	defer func() {
		if inCall {
			cause := c.ReportPanic(recover())
			c.mu.Lock()
			defer c.unlock()
			c.close(ReasonPanic, cause)
			c.endCall(worker)
		}
	}()
	c.mu.Lock()
	before := c.state
	c.state.Tasks.Remove(state.WorkerCalled)
	for c.state.Tasks.Has(state.WorkWaiting) && c.affordCall() {
		f := c.beginCall(worker)
		c.unlockIfChanged(&before)
		inCall = true
		err := goroutine.Mark(f)
		inCall = false
		c.mu.Lock()
		before = c.state
		if err != nil {
			c.callbackFailed(err)
		}
		c.endCall(worker)
	}
	if c.state.Output.Has(state.FlushDue) && !c.state.Tasks.Has(state.Working) && c.turn == nil {
		c.flush() // The last call of a burst sends the replies.
	}
	c.unlock()
}

func (c *Conn) beginCall(worker goroutine.Worker) func() error {
	t := c.rare.tasks
	t.active = append(t.active, *t.ready.At(0))
	t.ready.Drop()
	call := &t.active[len(t.active)-1] // In place, since copying a call just after a write to it stalls the CPU.
	call.worker = worker
	if call.awaited {
		c.engine().Awaited.Add(worker)
	}
	c.state.Tasks.Put(state.WorkWaiting, t.ready.Len() > 0)
	return call.f
}

func (c *Conn) endCall(worker goroutine.Worker) {
	t := c.rare.tasks
	place, last := t.placeOf(worker), len(t.active)-1
	call := &t.active[place]
	awaited, fed := call.awaited, call.fed
	if call.own {
		t.own--
	}
	if size := call.message.Cap(); size > 0 && c.buffers().Unpin(call.message) {
		t.messages -= int64(size)
	}
	if place != last {
		*call = t.active[last]
	}
	t.active[last] = goCall{}
	t.active = t.active[:last]
	if len(t.after.waiting) > 0 {
		c.followCall(fed, awaited)
	}
	if awaited {
		c.endAwaited(&awaited, worker)
	}
	if fed || t.ready.Len() == 0 || t.limited()+1 >= c.goLimit() { // One fewer in a burst changes nothing.
		c.measureTasks()
	}
	c.noteCallReturned()
}
