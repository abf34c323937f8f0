package endpoint

import (
	"errors"
	"log/slog"

	"github.com/wharf/wharf/internal/state"
)

var (
	errBusy     = errors.New("too many connections")
	errUnlisted = errors.New("the peer is not one that the Preamble expects, and ConnectorConfig.AllowDirect is not set")
)

// admission is a count that a connection is in.
type admission uint8

const (
	inLimits   admission = 1 << iota // MaxConns, of the Connector and of the Reactor
	inSource                         // MaxConnsPerSource
	inRefusals                       // the refused ones that linger over BusyReply
	inHolding                        // those that hold the idle ones open in a shutdown
	inAccepted                       // Stats.Accepted
	inClosed                         // Stats.Closed
)

// admit applies the limits to a new connection. It returns why that is refused, and whether
// to keep it even so, for the busy reply. Refusing needs no worker: limits are reached when
// those are busiest.
func (c *Conn) admit(expectPreamble bool) (keep bool, refusal error) {
	conns, e := c.loop().conns, c.engine()
	spare := e.Descriptors.Take()
	if conns.preamble != nil && !expectPreamble && !conns.AllowDirect {
		c.refuse(errUnlisted)
		return false, errUnlisted
	}
	if spare && conns.Served.TryTake() {
		if e.Admitted.TryTake() {
			c.admission.Add(inLimits)
		} else {
			conns.Served.Return()
		}
	}
	if c.admission.Has(inLimits) && (expectPreamble || c.admitSource()) {
		return true, nil
	}
	return c.refuseAsBusy(spare), errBusy
}

// admitAfterPreamble applies the limit for each source, now that the real source is known.
func (c *Conn) admitAfterPreamble() bool {
	admitted := c.state.Life.Has(state.Refused) || c.admitSource()
	if admitted || c.refuseAsBusy(true) {
		c.countAccepted()
		c.beginProtocol()
	} else {
		c.endIO(ReasonRefused)
	}
	return admitted
}

func (c *Conn) admitSource() bool {
	conns, source := c.loop().conns, c.RemoteAddrPort().Addr()
	if conns.MaxPerSource == 0 || !source.IsValid() {
		return true
	}
	c.admission.Put(inSource, conns.TakeSource(source))
	return c.admission.Has(inSource)
}

func (c *Conn) refuse(why error) {
	c.markRefused()
	c.dropHandler()
	c.setCause(ReasonRefused, why)
	c.loop().refused.Add(1)
}

// refuseAsBusy reports whether c may linger over the busy reply. If not, it must be closed at once.
func (c *Conn) refuseAsBusy(spareDescriptor bool) (lingers bool) {
	conns := c.loop().conns
	c.leaveLimits()
	c.refuse(errBusy)
	reply := conns.BusyReply
	if len(reply) > 0 && spareDescriptor && conns.Refused.TryTake() {
		c.admission.Add(inRefusals)
		return true
	}
	if len(reply) > 0 && c.settings().TLS == nil {
		c.transport.WriteRaw([][]byte{reply}) // It arrives unless the peer has spoken first.
	}
	return false
}

// sayBusy stands in for Open on a refused connection. The lingering close lets the
// reply survive a request that the peer has already sent.
func (c *Conn) sayBusy() {
	c.tail().Append(c.loop().conns.BusyReply)
	c.close(ReasonRefused, nil)
}

func (c *Conn) logRefusal(why error) {
	c.engine().Log.Log(slog.LevelWarn, "wharf: connection refused: "+why.Error(), slog.String("peer", c.RemoteAddr().String()))
}

// countAccepted counts a connection once, unless it was refused.
func (c *Conn) countAccepted() {
	if !c.state.Life.Has(state.Refused) && !c.admission.Has(inAccepted) {
		c.admission.Add(inAccepted)
		c.loop().all.accepted.Add(1)
		c.settings().enterName()
	}
}

func (c *Conn) leaveLimits() {
	if c.admission.Has(inLimits) {
		c.admission.Remove(inLimits)
		c.loop().conns.Served.Return()
		c.engine().Admitted.Return()
	}
}

// discharge frees all of a connection's places under the limits.
func (c *Conn) discharge() {
	conns := c.loop().conns
	c.engine().Descriptors.Return()
	c.leaveLimits()
	if c.admission.Has(inRefusals) {
		conns.Refused.Return()
	}
	if c.admission.Has(inSource) {
		conns.ReturnSource(c.RemoteAddrPort().Addr())
	}
}

func (l *loopState) attached(c *Conn, expectPreamble bool) {
	l.conns.Join()
	l.set.Conns.Add(1)
	l.all.open.Add(1)
	if !expectPreamble || l.conns.MaxPerSource == 0 { // or it may yet be refused
		c.countAccepted()
	}
}

// released frees a connection's places with its transport.
func (l *loopState) released(c *Conn) {
	c.discharge()
	l.set.Conns.Add(-1)
	l.retireIfDisowned(c)
}

func (l *loopState) retireIfDisowned(c *Conn) {
	if life := c.state.Life; life.Has(state.Disowned) && life.Phase() == state.Released {
		l.retired(c)
	}
}

// retired stops counting a connection as open. That comes early for one that is disowned.
func (l *loopState) retired(c *Conn) {
	if c.admission.Has(inClosed) {
		return
	}
	c.admission.Add(inClosed)
	c.transport.Unregister(l.set.SelectSet)
	c.countAccepted()
	if set := c.settings(); set.Name != "" && c.admission.Has(inAccepted) {
		set.counters.leave(c.reason())
	}
	l.all.leave(c.reason())
	l.conns.Leave()
}
