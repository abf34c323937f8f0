package state

// Describe says in a few words what the connection is doing or waiting for.
func (s *State) Describe(signals Signals, inTurn bool) string {
	switch phase := s.Life.phase; {
	case phase >= Closed:
		return "closed, waiting for callbacks"
	case s.Input.Pauses.Has(ByMemory) || s.Starved.Has(WorkStarved|OutputStarved):
		return "waiting for memory"
	case phase == Preamble:
		return "reading the preamble"
	case s.Transport.Has(Handshaking):
		return "TLS handshake"
	case phase == Lingering:
		return "closing, waiting for the peer"
	case phase == Flushing:
		return "closing, flushing"
	case s.Input.Has(Awaited):
		return "in Read, waiting for the peer"
	case inTurn:
		return "in a callback"
	case signals.Has(Scheduled):
		return "waiting for a worker"
	case s.Output.Has(Blocked):
		return "waiting for the peer to read"
	case s.Paused():
		return "paused"
	case s.Tasks.Has(Working):
		return "waiting for work started with Go"
	case s.Output.Has(Reserved):
		return "waiting for a reserved reply"
	case s.Input.end != NotEnded:
		return "peer finished"
	case s.InsideFrame():
		return "inside a frame"
	case s.Drain.Has(Held):
		return "shutting down, waiting for other connections"
	}
	return "idle"
}
