package endpoint

import (
	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/internal/transport"
)

// onLoop is a Conn as its SelectSet sees it. Being its own Handler and its own Change, it needs
// no allocation to reach the loop.
//
// This file is all that a loop does for a connection. It never takes the lock, which a
// codec, TLS or a system call may be holding.
type onLoop Conn

// Ready notes an event, and queues a turn for it, or a chore if it may need more.
func (l *onLoop) Ready(events selector.Events) {
	c := (*Conn)(l)
	noted := transport.Signals(events)
	signals := noted | state.Signals(c.signals.Or(uint32(noted)))
	switch {
	case signals.Has(state.Hangup | state.ChoreOnEvents):
		l.Apply()
	case noted.Has(state.Readable) && !c.raise(state.Scheduled):
		c.loop().turns.Add(c.nextTurn())
	}
}

// Apply queues a chore, unless one is queued already. It also rings the connection's alarm.
func (l *onLoop) Apply() {
	if c := (*Conn)(l); !c.raise(state.Posted) {
		c.loop().set.Chores.Add((*chore)(c))
	}
}

// afterPoll is a Conn as the change that queues a chore which has been posted.
type afterPoll Conn

func (a *afterPoll) Apply() { (*Conn)(a).loop().set.Chores.Add((*chore)(a)) }
