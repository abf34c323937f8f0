package endpoint

import "github.com/wharf/wharf/internal/state"

// afterGo is the functions that wait for a connection's last call of Go.
//
// A peer that keeps sending would put that off for ever, but a call may need its later messages.
// So the reading goes on for the calls that are in flight, and then pauses for those that have
// started meanwhile. If none of these returns, they are fed in their turn. They may only have been
// slow, so the next pause is twice as patient.
type afterGo struct {
	waiting []func() error
	fed     int // calls for which the reading goes on
	lull    int // how often state.ForCalls has expired since a call returned
	rounds  int // pauses that have been given up
}

func (a *afterGo) holdsInput() bool { return len(a.waiting) > 0 && a.fed == 0 }

// AfterGo runs f as one of the connection's callbacks, once no call of Go is in flight. So an
// OnShutdown can say goodbye after the last reply, or just pass Close.
//
// Messages are delivered until the calls that are in flight now have returned. Reading then pauses
// for the calls that those messages have started, unless they seem to need more.
func (c *Conn) AfterGo(f func() error) error {
	if c.waitsForCalls(f) {
		return nil
	}
	return c.Do(c.whenNoCallRuns(f))
}

func (c *Conn) waitsForCalls(f func() error) bool {
	c.mu.Lock()
	defer c.unlock()
	if !c.state.Tasks.Has(state.Working) || c.state.Closing() {
		return false
	}
	t := c.rare.tasks
	t.after.waiting = append(t.after.waiting, f)
	if len(t.after.waiting) == 1 {
		t.feedCalls()
	}
	return true
}

// whenNoCallRuns makes f wait again if a callback ahead of it has started a call.
func (c *Conn) whenNoCallRuns(f func() error) func() error {
	return func() error {
		if c.waitsForCalls(f) {
			return nil
		}
		return f()
	}
}

func (k *calls) feedCalls() {
	for call := range k.allCalls() {
		call.fed = true
	}
	k.after.fed = k.len()
}

func (k *calls) noteLull() {
	k.after.lull++
	if k.after.lull >= 2<<k.after.rounds {
		k.after.rounds++
		k.feedCalls()
	}
}

// followCall notes that a call has returned, and queues the functions if that was the last.
func (c *Conn) followCall(fed, awaited bool) {
	t := c.rare.tasks
	t.after.lull = 0
	if fed {
		t.after.fed--
	}
	if t.len() > 0 {
		return
	}
	for _, f := range t.after.waiting {
		c.queueTask(task{f: c.whenNoCallRuns(f), after: true}, awaited)
	}
	t.after = afterGo{}
}
