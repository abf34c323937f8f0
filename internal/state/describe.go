package state

// Describe says in a few words what the connection is doing or waiting for. If it is not being
// read, that follows, with the reason.
func (s *State) Describe(signals Signals, inTurn bool) string {
	activity, pause := s.activity(signals, inTurn), s.pause()
	switch {
	case pause == "" || s.Closing():
		return activity
	case activity == "idle":
		return "paused " + pause
	}
	return activity + "; paused " + pause
}

func (s *State) activity(signals Signals, inTurn bool) string {
	switch phase := s.Life.phase; {
	case phase >= Closed:
		return "closed, waiting for callbacks"
	case s.Input.PausedBy(ByMemory) || s.Tasks.Has(WorkStarved|WriteStarved):
		return "waiting for memory"
	case s.Transport.Has(Throttled) && s.Output.Has(Pending):
		return "waiting for its output's rate limit"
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
	case s.Output.Has(Blocked) && (s.Output.Has(WritersWait) || !signals.Has(Scheduled)):
		return "waiting for the peer to read"
	case inTurn:
		return "in a callback"
	case signals.Has(Scheduled) || phase == Opening:
		return "waiting for a worker"
	case s.Tasks.Has(Working):
		return "waiting for work started with Go"
	case s.Output.Has(Reserved):
		return "waiting for a reserved reply"
	case s.Input.end != NotEnded:
		return "peer finished"
	case s.InsideFrame() && !s.Paused():
		return "inside a frame"
	case s.Drain.Has(Told):
		return "shutting down, waiting for the handler to close"
	case s.Drain.Has(Reached):
		return "shutting down, waiting for other connections"
	}
	return "idle"
}

func (s *State) pause() string {
	switch p := s.Input.pauses; {
	case p.Has(ByUser):
		return "by PauseReading"
	case p.Has(ByOutput):
		return "by its own replies"
	case p.Has(ByWork) && s.Drain.Has(Warned|Told):
		return "at GoLimit, or for AfterGo"
	case p.Has(atGoLimit):
		return "at GoLimit"
	case p.Has(ByReceiver):
		return "until the other end has room"
	case p.Has(ByRate):
		return "by its rate limit"
	case s.Life.Has(Rejected):
		return "after bad input"
	case s.Life.phase == Open && s.Unhandled():
		return "for want of a handler"
	}
	return ""
}
