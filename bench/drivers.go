package main

import (
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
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
			t.sample[p50], t.sample[p99] = micros(h.Quantile(.5)), micros(h.Quantile(.99))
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

func paced(n int, s load.Shape, perSecond float64, space func(time.Duration, float64) load.Schedule) driver {
	return func(t *trial) error {
		return t.warmed(n, s, func(d time.Duration) (*load.Result, error) { return t.clients.Paced(space(d, perSecond)) })
	}
}

// overload lasts a second whatever -time says. A server that refuses nothing is in time only at the
// start, so the length of the run decides its figure.
func overload(n int, s load.Shape, perSecond float64) driver {
	return func(t *trial) error {
		if err := t.clients.Open(n, s); err != nil {
			return err
		}
		r, err := t.clients.Paced(load.Randomly(time.Second, perSecond))
		if err != nil {
			return err
		}
		t.sample[inTime] = float64(r.InTime)
		return nil
	}
}

// ordered is for a server that makes its own load, a batch for each order.
func ordered(order load.Shape) driver {
	return func(t *trial) error {
		err := pingPong(1, order)(t)
		delete(t.sample, p50) // These are of whole orders.
		delete(t.sample, p99)
		return err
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
		const firstEcho = 100 * time.Millisecond // A shorter run could end with the sockets still filling.
		return t.measure(func(d time.Duration) (*load.Result, error) { return t.clients.Flood(max(d, firstEcho)) })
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

// resident opens n more connections, lets the server settle, and returns its resident bytes.
func (t *trial) resident(n int, s load.Shape) (float64, error) {
	if err := t.clients.Open(n, s); err != nil {
		return 0, err
	}
	time.Sleep(30 * time.Millisecond)
	return t.server.memory("VmRSS")
}

// idle reports what n connections add to a server that has 256 already. No garbage collection is forced.
func idle(n int, s load.Shape) driver {
	return func(t *trial) error {
		before, err := t.resident(256, s)
		if err != nil {
			return err
		}
		after, err := t.resident(n, s)
		t.sample[perConn] = (after - before) / float64(n)
		return err
	}
}

// stalled reports how a proxy grows when its backend takes nothing.
func stalled(t *trial) error {
	before, err := t.resident(1, load.Shape{Request: []byte("x")})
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

// pingPongOnThreads is pingPong with several threads, each with n connections. It records no latency.
func pingPongOnThreads(threads, n int, s load.Shape) driver {
	return func(t *trial) error {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(threads + 1))
		var all []*load.Clients
		for range threads {
			clients, err := load.New(t.target)
			if err != nil {
				return err
			}
			defer clients.Close()
			if err := clients.Open(n, s); err != nil {
				return err
			}
			all = append(all, clients)
		}
		return t.warmed(0, s, func(d time.Duration) (*load.Result, error) { return pingPongTogether(all, d) })
	}
}

func pingPongTogether(all []*load.Clients, d time.Duration) (*load.Result, error) {
	results := make([]*load.Result, len(all))
	failures := make([]error, len(all))
	var running sync.WaitGroup
	began := time.Now()
	for i, clients := range all {
		running.Go(func() { results[i], failures[i] = clients.PingPong(d) })
	}
	running.Wait()
	sum := &load.Result{Main: load.Tally{Elapsed: time.Since(began)}}
	if err := errors.Join(failures...); err != nil {
		return nil, err
	}
	for _, r := range results {
		sum.Main.Units += r.Main.Units
	}
	return sum, nil
}

// orderCalls has the calls last as long as a transfer of bulk bytes, or else for the trial's time.
func orderCalls(callers, size, bulk int) driver {
	return func(t *trial) error {
		conn, err := net.Dial("tcp", t.target.Addr)
		if err != nil {
			return err
		}
		defer conn.Close()
		order := func(d time.Duration, bulk int) (calls float64, err error) {
			var perSecond, median, tail float64
			_ = conn.SetDeadline(time.Now().Add(d + time.Minute))
			fmt.Fprintln(conn, callers, size, bulk, int64(d))
			_, err = fmt.Fscanln(conn, &calls, &perSecond, &median, &tail)
			t.sample[rate] = perSecond
			t.sample[p50], t.sample[p99] = median, tail
			return calls, err
		}
		if _, err = order(t.warmUp(), 0); err != nil {
			return err
		}
		return t.metered(func() (float64, error) { return order(t.duration, bulk) })
	}
}

// natsClient connects, sends ops, and waits until the server has taken them.
func natsClient(ops string) load.Shape {
	return load.Shape{
		Hello:   load.Greeting{Send: `CONNECT {"verbose":false}` + "\r\n" + ops + "PING\r\n", Prefix: "INFO ", Suffix: "PONG\r\n"},
		Unasked: []byte("PING\r\n"),
	}
}

// natsPairs gives each of n publishers a subject and a subscriber of its own.
func natsPairs(n, burst, size int) driver {
	return func(t *trial) error {
		topics := make([]load.Topic, n)
		for i := range topics {
			message := load.Shape{
				Request: fmt.Appendf(nil, "PUB bench.%d %d\r\n%s\r\n", i, size, load.Text(size)),
				Reply:   fmt.Appendf(nil, "MSG bench.%d 1 %d\r\n%s\r\n", i, size, load.Text(size)),
				Units:   1,
			}
			topics[i] = load.Topic{Shape: message.Pipelined(burst), Publisher: 2 * i, First: 2*i + 1, Members: 1}
			subscriber := natsClient(fmt.Sprintf("SUB bench.%d 1\r\n", i))
			if err := errors.Join(t.clients.Open(1, natsClient("")), t.clients.Open(1, subscriber)); err != nil {
				return err
			}
		}
		return t.warmed(0, load.Shape{}, func(d time.Duration) (*load.Result, error) { return t.clients.Fanout(d, topics...) })
	}
}
