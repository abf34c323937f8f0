package endpoint

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/internal/transport"
)

// register has the loop watch the transport of a connection that has just started.
func (c *Conn) register() {
	c.publish() // The first event may come at once.
	if err := c.transport.Register(c.loop().set.SelectSet, (*onLoop)(c)); err != nil {
		c.abort(ReasonAborted, fmt.Errorf("endpoint: watching the connection: %w", err))
	}
}

func (c *Conn) markReadingFile(on bool) {
	c.state.Transport.Put(state.ReadingFile, on)
	if !on && c.loadSignals().Has(state.ReadToEnd) {
		c.raise(state.Readable) // An end that was read meanwhile has been ignored.
	}
}

// noteRecords follows a read under TLS or a carrier.
func (c *Conn) noteRecords(r transport.Received) {
	flags := &c.state.Transport
	flags.Put(state.PartialRecord, c.transport.HasPartialRecord())
	switch {
	case c.state.Output.Has(state.EndSent) || flags.Has(state.Broken):
		c.transport.DropOutput()
	case c.transport.Buffered() > 0:
		c.flush() // Reading can write: an alert, new keys or a pong.
	}
	if flags.Has(state.Handshaking) && r.Wire > 0 {
		flags.Add(state.PeerSpoke)
	}
}

// SyscallConn gives access to the socket, for options, TCP_INFO or a Unix peer's credentials.
// Only Control works on the result, since wharf does the reading and the writing. It fails once
// the connection has closed, as in OnClose. Never keep the descriptor: its number is reused.
func (c *Conn) SyscallConn() (syscall.RawConn, error) { return rawConn{c}, nil }

type rawConn struct{ c *Conn }

func (r rawConn) Control(f func(fd uintptr)) error {
	call, err := r.prepare(f)
	if err != nil {
		return fmt.Errorf("endpoint: SyscallConn: %w", err)
	}
	return call()
}

func (r rawConn) prepare(f func(fd uintptr)) (func() error, error) {
	r.c.mu.Lock()
	defer r.c.mu.Unlock()
	if r.c.state.Life.Phase() >= state.Closed {
		return nil, r.c.closedError()
	}
	return r.c.transport.Control(f)
}

func (rawConn) Read(func(uintptr) bool) error  { return errors.ErrUnsupported }
func (rawConn) Write(func(uintptr) bool) error { return errors.ErrUnsupported }
