package endpoint

import (
	"errors"
	"fmt"

	"github.com/wharf/wharf/internal/state"
	"github.com/wharf/wharf/internal/transport"
)

func (core) Carry(c *Conn, carrier transport.Carrier) error {
	c.mu.Lock()
	defer c.unlock()
	if err := c.checkNewLayer("a carrier"); err != nil {
		return err
	}
	if c.state.Transport.Has(state.Handshaking) {
		return errors.New("endpoint: a carrier cannot start during a TLS handshake")
	}
	c.flush()
	r := c.transport.StartCarrier(c.buffers(), carrier, c.in.buf, c.state.Input.End(), c.out.pending())
	c.takeInput(0) // The buffer has changed.
	c.noteRecords(r)
	if r.Err != nil {
		c.transportFailed(r.Err)
		c.state.Input.Cut()
	}
	c.state.Input.Finish(r.End)
	return nil
}

// unannouncedEnd is the cause for input that has ended inside a frame, and with nothing to say that it was meant to.
func (c *Conn) unannouncedEnd(left int) error {
	if c.transport.HasCarrier() {
		return fmt.Errorf("%w, and the carrier sent no close frame", truncated(left))
	}
	return fmt.Errorf("%w: no close_notify: %w", ErrTLS, truncated(left))
}
