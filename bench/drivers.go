package main

import (
	"errors"
	"time"

	"github.com/wharf/wharf/bench/load"
)

// A driver puts one round's load on a running server, and fills in t.sample.
type driver func(t *trial) error

// trial is one server's turn in one round.
type trial struct {
	*suite
	server  *process
	target  load.Target
	clients *load.Clients
	sample  sample
}

// metered runs work between two readings of the server's CPU clock and allocation count.
func (t *trial) metered(work func() (units float64, err error)) error {
	allocsBefore, probed := t.server.allocations()
	before := t.server.cpu()
	units, err := work()
	if err != nil {
		return err
	}
	if units == 0 {
		return errors.New("nothing came back")
	}
	t.sample[cpu] = micros(t.server.cpu()-before) / units
	if after, ok := t.server.allocations(); ok && probed {
		t.sample[allocs] = float64(after-allocsBefore) / units
	}
	return nil
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

type run = func(time.Duration) (*load.Result, error)

// measure records one run of the load generator.
func (t *trial) measure(run run) error {
	return t.metered(func() (float64, error) {
		r, err := run(t.duration)
		if err != nil {
			return 0, err
		}
		t.sample[rate] = r.Main.Rate()
		if r.Slow.Units > 0 {
			t.sample[slowRate] = r.Slow.Rate()
		}
		if h := &r.Main.Latency; h.Count > 0 {
			t.sample[p50], t.sample[p99], t.sample[p999] = micros(h.Quantile(.5)), micros(h.Quantile(.99)), micros(h.Quantile(.999))
		}
		return r.Main.Units + r.Slow.Units, nil
	})
}

func (t *trial) warmUp() time.Duration { return min(t.duration/8, 250*time.Millisecond) }

// warmed opens n connections, and measures run after a short one that is not counted.
func (t *trial) warmed(n int, s load.Shape, run run) error {
	if err := t.clients.Open(n, s); err != nil {
		return err
	}
	if _, err := run(t.warmUp()); err != nil {
		return err
	}
	return t.measure(run)
}

func pingPong(n int, s load.Shape) driver {
	return func(t *trial) error { return t.warmed(n, s, t.clients.PingPong) }
}

// pingPongEach gives each connection a shape of its own.
func pingPongEach(n int, shapeOf func(client int) load.Shape) driver {
	return func(t *trial) error {
		for client := range n {
			if err := t.clients.Open(1, shapeOf(client)); err != nil {
				return err
			}
		}
		return t.warmed(0, load.Shape{}, t.clients.PingPong)
	}
}

func mixed(n int, s load.Shape, others int, other load.Shape) driver {
	return func(t *trial) error {
		if err := t.clients.Open(others, other); err != nil {
			return err
		}
		return pingPong(n, s)(t)
	}
}

func paced(n int, s load.Shape, perSecond float64) driver {
	return func(t *trial) error {
		return t.warmed(n, s, func(d time.Duration) (*load.Result, error) { return t.clients.Paced(d, perSecond) })
	}
}

func churn(s load.Shape) driver {
	return func(t *trial) error {
		return t.warmed(0, s, func(d time.Duration) (*load.Result, error) { return t.clients.Churn(d, s) })
	}
}

// flood has no warm-up: what piled up in it would be counted as echoed later.
func flood(n int) driver {
	return func(t *trial) error {
		if err := t.clients.Open(n, echo(16)); err != nil {
			return err
		}
		return t.measure(t.clients.Flood)
	}
}

// fanout warms up with one message, since a whole burst takes some servers seconds.
func fanout(n int, join, message load.Shape, burst int) driver {
	return func(t *trial) error {
		if err := t.clients.Open(n, join); err != nil {
			return err
		}
		if _, err := t.clients.Fanout(0, load.Topic{Shape: message, Members: n}); err != nil {
			return err
		}
		bursts := load.Topic{Shape: message.Pipelined(burst), Members: n}
		return t.measure(func(d time.Duration) (*load.Result, error) { return t.clients.Fanout(d, bursts) })
	}
}

// publish gives each of n topics its members, and a publisher that is not one of them.
func publish(n, members int, join, burst func(topic int) load.Shape) driver {
	return func(t *trial) error {
		topics := make([]load.Topic, n)
		for i := range topics {
			publisher := i * (1 + members)
			topics[i] = load.Topic{Shape: burst(i), Publisher: publisher, First: publisher + 1, Members: members}
			if err := errors.Join(t.clients.Open(1, load.Shape{}), t.clients.Open(members, join(i))); err != nil {
				return err
			}
		}
		return t.topics(topics)
	}
}

// topics measures the traffic among connections that are open already.
func (t *trial) topics(topics []load.Topic) error {
	return t.warmed(0, load.Shape{}, func(d time.Duration) (*load.Result, error) { return t.clients.Fanout(d, topics...) })
}

// resident opens n more connections, lets the server settle, and returns its resident bytes.
func (t *trial) resident(n int, open func(n int) error) (float64, error) {
	if err := open(n); err != nil {
		return 0, err
	}
	time.Sleep(30 * time.Millisecond)
	return t.server.memory("VmRSS")
}

func (t *trial) opener(s load.Shape) func(n int) error {
	return func(n int) error { return t.clients.Open(n, s) }
}

func idle(n int, s load.Shape) driver {
	return func(t *trial) error { return t.idle(n, t.opener(s)) }
}

// idle reports what n connections add to a server that has 256 already, then what it does while
// they are silent. No garbage collection is forced.
func (t *trial) idle(n int, open func(n int) error) error {
	before, err := t.resident(256, open)
	if err != nil {
		return err
	}
	after, err := t.resident(n, open)
	if err != nil {
		return err
	}
	used, woken, silence := t.server.cpu(), t.server.wakeUps(), 2*t.duration
	time.Sleep(silence)
	t.sample[perConn] = (after - before) / float64(n)
	t.sample[idleCPU] = 100 * (t.server.cpu() - used).Seconds() / silence.Seconds()
	t.sample[wakeUps] = (t.server.wakeUps() - woken) / silence.Seconds()
	return nil
}

// stalled reports how a proxy grows when its backend takes nothing.
func stalled(t *trial) error {
	before, err := t.resident(1, t.opener(load.Shape{Request: []byte("x")}))
	if err != nil {
		return err
	}
	if _, err = t.clients.Flood(t.duration); err != nil {
		return err
	}
	after, err := t.server.memory("VmRSS")
	t.sample[growth] = (after - before) / 1024
	return err
}
