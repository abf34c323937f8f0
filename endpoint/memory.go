package endpoint

import (
	"fmt"

	"github.com/wharf/wharf/internal/budget"
	"github.com/wharf/wharf/internal/state"
)

// This file counts a connection's memory against MaxBuffered, and asks for more. While the budget
// is calm, or the connection holds little, that is one number in its loop's count. Otherwise it
// has an account. Package budget has the rules.

// memoryUnits is an amount of memory in the size of the smallest buffer, which fits 32 bits.
type memoryUnits uint32

const (
	memoryUnit = 64
	// busySlack is how far the count of a connection may be off while it is being served. So an
	// ordinary request, whose buffers come and go within its turn, is never counted.
	busySlack = 16 << 10
)

func unitsOf(bytes int64) memoryUnits { return memoryUnits(min(bytes/memoryUnit, 1<<32-1)) }

func (u memoryUnits) bytes() int64 { return int64(u) * memoryUnit }

// usage is the memory that a connection alone holds for its peer, by purpose.
type usage struct{ input, work, output int64 }

func (u usage) total() int64 { return u.input + u.work + u.output }

func (c *Conn) usage() (u usage) {
	u.input, u.output = c.transport.Footprint()
	owned, shared := c.out.footprint()
	u.output += owned + min(shared, 1) // Those are counted elsewhere, but the budget must know who keeps them.
	u.input += unpinnedSize(c.in.buf)
	if c.turn != nil {
		u.input += c.turn.message.footprint()
	}
	if r := c.rare; r != nil {
		x := c.extras()
		u.input += r.tasks.pinned() + x.charged + x.reserved
		u.work = r.tasks.footprint()
		if c.state.Transport.Has(state.HandshakeRunning) {
			u.input += handshakeMemory
		}
	}
	return u
}

// An account is a connection's claims on a budget that is not calm. It is under the Conn's lock.
type account struct {
	input, work, output budget.Claim

	writers  int  // writes that wait for the output claim, or have yet to use it
	retrying bool // OnWritable is running
}

func (c *Conn) budget() *budget.Budget { return c.engine().Memory }

// isCalm reports whether the connection may take n more bytes without asking.
func (c *Conn) isCalm(n int) bool { return c.extras().account == nil && c.budget().Calm(int64(n)) }

// account returns the account, with its claims up to date.
func (c *Conn) account() *account {
	x := c.makeExtras()
	if x.account == nil {
		x.account = new(account)
		x.account.input.Init(c.budget(), (*asHolder)(c))
		x.account.work.Init(c.budget(), (*asHolder)(c))
		x.account.output.Init(c.budget(), (*asHolder)(c))
		c.countAs(0)
	}
	c.holdInAccount(c.usage())
	return x.account
}

func (c *Conn) holdInAccount(u usage) {
	a := c.rare.extras.account
	a.input.Hold(c.heldKind(u.input), u.input)
	a.work.Hold(budget.Work, u.work)
	a.output.Hold(budget.Output, u.output)
}

// countMemory brings the budget up to date, and with it the state of what waits for the budget.
func (c *Conn) countMemory() {
	u := c.usage()
	now := unitsOf(u.total())
	if c.extras().account != nil {
		c.updateAccount(u)
		return
	}
	if now == c.counted {
		return
	}
	from, to := c.counted.bytes(), now.bytes()
	serving := c.turn != nil && !c.state.Input.Has(state.Awaited) // A wait in Read may last for ever.
	busy := serving || c.state.Output.Has(state.FlushDue) || c.state.Tasks.Has(state.WorkWaiting)
	switch {
	case busy && max(to-from, from-to) <= busySlack && c.state.Life.Phase() != state.Finished:
	case to <= budget.Allowance || c.budget().Calm(to-from):
		c.countAs(now)
	default:
		c.account()
	}
}

// countAhead counts a large write before it is copied. Otherwise any number of handlers could be
// making their copies at once, with none of them counted yet.
func (c *Conn) countAhead(size int) { c.countAs(unitsOf(c.usage().total() + int64(size))) }

func (c *Conn) countAs(now memoryUnits) {
	c.loop().memory.Add(now.bytes() - c.counted.bytes())
	c.counted = now
}

// updateAccount ends the claims that are no longer needed, and closes an account that has none.
func (c *Conn) updateAccount(u usage) {
	s, a := &c.state, c.rare.extras.account
	if !c.wantsInputMemory() {
		c.endInputJob()
	}
	if !s.Tasks.Has(state.WorkWaiting) || c.rare.tasks.running() < freeCalls {
		a.work.Spend()
	}
	if a.writers == 0 && !a.retrying && !c.willRetryWrite() || !s.TakesWrites() {
		a.output.Spend()
	}
	c.holdInAccount(u)

	if !a.input.Waiting() {
		c.pause(state.ByMemory, false)
	}
	s.Tasks.Put(state.WorkStarved, a.work.Waiting())
	s.Tasks.Put(state.WriteStarved, a.output.Waiting())

	_, shared := c.out.footprint()
	if u.output+shared <= budget.Allowance && a.output.Spent() {
		a.output.Settle()
	}
	small := u.total()+shared <= budget.Allowance
	if (small || c.budget().Calm(0)) && a.input.Idle() && a.work.Idle() && a.output.Idle() && a.writers == 0 {
		c.holdInAccount(usage{})
		c.rare.extras.account = nil
		c.countAs(unitsOf(u.total()))
	}
}

func (c *Conn) evict() {
	_, shared := c.out.footprint()
	c.abort(ReasonMemory, fmt.Errorf("%w: it held %d of the %d bytes", ErrMemoryLimit, c.usage().total()+shared, c.budget().Limit()))
}

// asHolder is a Conn as the budget sees it.
type asHolder Conn

func (h *asHolder) Granted() {
	c := (*Conn)(h)
	c.mu.Lock()
	c.unlock() // It finds out what has changed.
}

func (h *asHolder) Evict() {
	c := (*Conn)(h)
	c.mu.Lock()
	defer c.unlock()
	c.evict()
}

// Progress never blames a dialed connection, since that holds its memory for others.
func (h *asHolder) Progress(claim *budget.Claim) budget.Progress {
	c := (*Conn)(h)
	c.mu.Lock()
	defer c.mu.Unlock()
	s, a := &c.state, c.extras().account
	if a == nil || s.Life.Phase() >= state.Closed || c.settings().dialed {
		return budget.Progress{}
	}
	u := c.usage()
	p := budget.Progress{Moved: int64(c.moved(inbound)+c.moved(outbound)) - int64(c.transport.Backlog())}
	// A peer that does not read keeps whoever waits to write to it, and all that they hold.
	writerIsStuck := s.Output.Has(state.Blocked) && (s.Output.Has(state.WritersWait) || c.out.isStreaming())
	switch claim {
	case &a.output:
		p.Size = u.output + c.out.partOfShared()
		p.AwaitsPeer = s.Output.Has(state.Blocked)
	case &a.work:
		p.Size = u.work
		p.AwaitsPeer = writerIsStuck
	case &a.input:
		p.Size = max(u.input, claim.Promised())
		repliesAreStuck := s.Input.PausedBy(state.ByOutput) && !s.Transport.Has(state.Throttled) // A rate limit is our doing.
		p.AwaitsPeer = writerIsStuck || repliesAreStuck || c.inputAwaitsPeer(claim)
	}
	return p
}
