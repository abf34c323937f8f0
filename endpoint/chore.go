package endpoint

import (
	"fmt"

	"github.com/wharf/wharf/internal/engine"
	"github.com/wharf/wharf/internal/goroutine"
	"github.com/wharf/wharf/internal/state"
)

// A chore is one visit of a worker to a connection, for the work that runs none of the user's code.
// It needs no place under the pool's Max, so a full pool stops no flush, timeout or close. It may
// run beside a turn, and it starts one if that is due.
type chore Conn

// requestChore asks for a chore after the work that is runnable now. It needs no lock.
func (c *Conn) requestChore() {
	if !c.raise(state.Posted) {
		c.loop().set.Posts.Add((*chore)(c))
	}
}

// giveWay is for a turn or a chore that leaves work behind. The rest waits until the loop has polled.
// While every P is busy Go polls the network only every 10 ms, so a flood would starve everyone else.
func (c *Conn) giveWay() {
	if c.state.NeedsChore(c.loadSignals()) && !c.raise(state.Posted) && !c.loop().set.Submit((*afterPoll)(c)) {
		c.loop().set.Posts.Add((*chore)(c))
	}
}

func (j *chore) Run() { j.RunOn(nil) }

func (j *chore) RunOn(worker goroutine.Worker) {
	c := (*Conn)(j)
	c.mu.Lock()
	c.lower(state.Posted) // Only now, so that no more than one worker waits for the lock.
	c.doChores()
	turnIsDue := c.claimTurn()
	c.giveWay()
	c.unlock()

	if !turnIsDue {
		return
	}
	turns := &c.loop().turns
	turns.Stamp()
	if turns.Executor == c.engine().Unlimited {
		c.nextTurn().RunOn(worker)
	} else {
		turns.Submit(c.nextTurn())
	}
}

func (c *Conn) doChores() {
	s := &c.state
	if c.loadSignals().Has(state.Hangup) {
		c.noteHangup()
	}
	c.checkAlarm()
	if s.Receiver.Has(state.Streams) {
		c.followPipe()
	}
	if s.NeedsFlush(c.loadSignals()) {
		c.flushAfterEvent()
	}
	if s.ChoreReads(c.loadSignals()) {
		if s.Transport.Has(state.Handshaking) {
			c.readHello()
		} else {
			c.discardInput()
		}
	}
	if s.Life.Phase() == state.Lingering {
		c.linger()
	}
}

// noteHangup takes an event that tells of the peer's FIN, or of a reset that no call has met yet.
func (c *Conn) noteHangup() {
	event := state.Signals(c.signals.And(^uint32(state.Hangup | state.Failed)))
	if c.state.Life.Phase() >= state.Closed {
		return
	}
	if event.Has(state.Failed) && !c.state.Transport.Has(state.Broken) {
		if err := c.transport.Failure(); err != nil {
			c.transportFailed(err)
		}
	}
	c.state.Input.SawFIN()
}

// claimTurn reports whether the caller must start a turn. It takes the steps itself that run none
// of the user's code.
func (c *Conn) claimTurn() bool {
	for {
		c.closeTransport()
		signals := c.loadSignals()
		switch step := c.state.Next(signals, false); {
		case step == state.NoStep || signals.Has(state.Scheduled):
			return false
		case step == state.Close:
			c.close(ReasonOrderly, nil)
		case step == state.Finish && !c.finishNeedsTurn():
			c.finish()
			c.retire()
		default:
			return !c.raise(state.Scheduled)
		}
	}
}

// turnRefused ends a connection whose turn the executor would not take. With no worker to be
// had, its last turn runs on a goroutine of its own.
func turnRefused(job engine.Job, err error) {
	go func() {
		c := job.(turnJob).conn()
		c.mu.Lock()
		c.abort(ReasonAborted, fmt.Errorf("endpoint: the executor refused a turn: %w", err))
		c.unlock()
		job.Run()
	}()
}
