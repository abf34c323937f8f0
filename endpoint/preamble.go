package endpoint

import (
	"bytes"
	"fmt"
	"io"

	"github.com/wharf/wharf/internal/state"
)

// Preamble returns the header that the Connector's [Preamble] has read, or nil if there was
// none. Package proxyproto finds the extensions in it. The caller must not change it.
func (c *Conn) Preamble() []byte { return c.settings().preamble }

func preambleError(err error) error { return fmt.Errorf("endpoint: reading the preamble: %w", err) }

// parsePreamble is a step of the turn. It runs without the lock, because Parse is the user's code.
func (c *Conn) parsePreamble() error {
	set, n := *c.settings(), 0
	buf := c.in.buf.Bytes()
	var err error
	if len(buf) > 0 {
		remote, local, size, refusal := set.loop.conns.preamble.Parse(buf)
		n, err = size, refusal
		if remote != nil {
			set.remote = remote
		}
		if local != nil {
			set.local = local
		}
	}

	c.mu.Lock()
	refused := false
	switch ended := c.state.Input.End() != state.NotEnded; {
	case c.state.Closing():
	case err != nil:
		c.close(ReasonBadInput, preambleError(err))
	case n > 0 && n <= len(buf):
		set.preamble = bytes.Clone(c.takeInput(n))
		c.setup.Store(&set)
		refused = !c.admitAfterPreamble()
	case ended && len(buf) == 0:
		c.close(ReasonOrderly, nil)
	case ended:
		c.close(ReasonBadInput, preambleError(io.ErrUnexpectedEOF))
	default:
		c.state.Input.NeedMore()
	}
	c.unlock()
	if refused {
		c.logRefusal(errBusy)
	}
	return nil
}
