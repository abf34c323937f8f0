package endpoint

import (
	"errors"
	"log/slog"
)

// maxRefusals is how many refused connections may linger over their busy reply.
const maxRefusals = 1024

var errBusy = errors.New("endpoint: refused: too many connections")

// admit applies the limits to a new connection, and reports whether to keep it, if only
// for the busy reply. Refusing needs no worker: limits are reached when those are busiest.
func (h *host) admit(c *Conn) (keep bool) {
	spare := h.engine.Descriptors.Take()
	if spare && h.admitted.TryTake() {
		if h.engine.Admitted.TryTake() {
			c.flags |= admitted
		} else {
			h.admitted.Return()
		}
	}
	if c.flags.has(admitted) && (c.flags.has(needPreamble) || h.admitSource(c)) {
		return true
	}
	c.logRefusal()
	return h.refuse(c, spare)
}

// refuse reports whether c may linger over the busy reply. If not, it must be closed at once.
func (h *host) refuse(c *Conn, spare bool) (lingers bool) {
	c.flags = c.flags&^opened | refused
	c.handler = nil
	c.blame(ReasonRefused, errBusy)
	c.site.refused.Add(1)
	if len(h.busy) > 0 && spare && h.refusing.TryTake() {
		c.flags |= lingersBusy
		return true
	}
	if len(h.busy) > 0 && c.tls() == nil {
		_, _ = c.fd.Send(h.busy) // It arrives unless the peer has spoken first.
	}
	return false
}

// countAccepted counts a connection once, unless it was refused.
func (c *Conn) countAccepted() {
	if !c.flags.has(refused | counted) {
		c.flags |= counted
		c.site.accepted.Add(1)
	}
}

// admitSource applies the limit per source, once the real source is known.
func (h *host) admitSource(c *Conn) bool {
	if h.perIP == 0 || c.flags.has(refused) {
		return true
	}
	source := c.remoteAddrPort().Addr()
	if !source.IsValid() {
		return true
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.sources[source] >= h.perIP {
		h.dismiss(c)
		return false
	}
	h.sources[source]++
	c.extra().source = source
	return true
}

func (h *host) dismiss(c *Conn) {
	c.flags &^= admitted
	h.admitted.Return()
	h.engine.Admitted.Return()
}

// discharge frees all of a connection's places under the limits.
func (h *host) discharge(c *Conn) {
	h.engine.Descriptors.Return()
	if c.flags.has(admitted) {
		h.dismiss(c)
	}
	if c.flags.has(lingersBusy) {
		h.refusing.Return()
	}
	if c.x != nil && c.x.source.IsValid() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.sources[c.x.source]--; h.sources[c.x.source] == 0 {
			delete(h.sources, c.x.source)
		}
	}
}

func (c *Conn) logRefusal() {
	c.site.host.engine.Log.Log(slog.LevelWarn, "wharf: connection refused: too many connections",
		slog.String("peer", c.RemoteAddr().String()))
}

// sayBusy stands in for Open on a refused connection. The lingering close lets the
// reply survive a request that the peer has already sent.
func (c *Conn) sayBusy() {
	c.keep([][]byte{c.site.host.busy}, 0)
	c.close(ReasonRefused, nil)
}
