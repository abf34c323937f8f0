package endpoint

import "errors"

// Pipe joins two connections: from the next message on, each one's input, buffered
// bytes included, is written to the other, past the codecs and the handlers.
//
// An end is not read while the other is over its output limit. A half-close passes
// through, and when one end closes the other closes after its output: with a reset if
// the first was lost, so that a cut stream does not pass for a whole one. Handlers
// still get OnClose. Shutdown ends an accepted connection's input as its FIN would, so
// replies still come back. If Pipe fails, it closes both ends.
func Pipe(a, b *Conn) error {
	err := errors.New("endpoint: Pipe needs two connections")
	if a != b {
		err = errors.Join(a.pipeTo(b), b.pipeTo(a))
	}
	if err != nil {
		_, _ = a.Close(), b.Close()
	}
	return err
}

func (c *Conn) pipeTo(sink *Conn) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.flags.has(closing):
		return c.closedError()
	case c.sink() != nil:
		return errors.New("endpoint: the connection is in a Pipe already")
	}
	c.extra().sink = sink
	c.flags = c.flags&^(eofHandled|warned) | undecoded
	c.outputChanged() // The other end may have filled this one already.
	c.rouse()
	return nil
}

func (c *Conn) sink() *Conn {
	if c.x == nil {
		return nil
	}
	return c.x.sink
}

// pipeEnd is a sink, as the Handler of its source.
type pipeEnd Conn

// OnMessage never waits, and never pauses the sink: that would deadlock when both
// directions are full.
func (p *pipeEnd) OnMessage(source *Conn, msg []byte) error {
	c := (*Conn)(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.writable() {
		if c.tls() == nil && c.out == nil {
			msg = msg[c.sent(c.fd.Send(msg)):]
		}
		if len(msg) > 0 && c.writable() {
			c.queue().Append(msg)
			c.flush()
		}
	}
	// A sink that has failed may still have input to pass on. It closes the source after that.
	if c.overLimit() || c.flags.has(closing|broken) {
		source.signals.Or(sinkFull | interrupted)
	}
	return nil
}

// sourceClosed closes the sink. If it has had the end of the stream, it has had all of it.
func (p *pipeEnd) sourceClosed(lost bool) {
	c := (*Conn)(p)
	c.mu.Lock()
	defer c.mu.Unlock()
	if lost && c.writable() {
		c.flags |= noFIN
	}
	c.close(ReasonOrderly, nil)
}
