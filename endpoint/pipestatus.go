package endpoint

import "github.com/wharf/wharf/internal/state"

// pipeStatus is what one end of a Pipe shows the other.
type pipeStatus uint32

const (
	pipeFull      pipeStatus = 1 << iota // it wants no more input until it has room
	pipeEnded                            // its input has ended cleanly, and all of it has been passed on
	pipeEndedBare                        // the same, but with no close_notify
	pipeLost                             // its stream was cut, so the other end must end with a reset
	pipeClosed                           // it has passed on all the input that it ever will
	pipeDraining                         // a shutdown has reached it
)

// end returns how the other end's output is to end, or NotEnded while more may come.
func (p pipeStatus) end() state.End {
	switch {
	case p&pipeEnded != 0:
		return state.CleanEnd
	case p&pipeEndedBare != 0:
		return state.BareEnd
	case p&pipeClosed == 0:
		return state.NotEnded
	case p&pipeLost != 0:
		return state.CutEnd
	}
	return state.CleanEnd
}

// currentStatus never calls an end full that takes no more writes, so the other end is not held up
// by output that cannot leave.
func (p *pipeEnd) currentStatus() (status pipeStatus) {
	s := &p.conn.state
	if s.Output.Has(state.Full) && s.TakesWrites() {
		status |= pipeFull
	}
	if s.Input.Has(state.EOFHandled) && s.Input.End() == state.BareEnd {
		status |= pipeEndedBare
	} else if s.Input.Has(state.EOFHandled) {
		status |= pipeEnded
	}
	if s.Life.Has(state.Cut) {
		status |= pipeLost
	}
	if s.Closing() && !p.relaying {
		status |= pipeClosed
	}
	if s.Drain.Has(state.Reached) {
		status |= pipeDraining
	}
	return status
}
