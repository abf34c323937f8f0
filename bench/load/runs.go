package load

import (
	"bytes"
	"math/bits"
	"math/rand/v2"
	"time"

	"golang.org/x/sys/unix"
)

// Result is what a run saw. Connections with a Slow shape are tallied apart.
type Result struct {
	Main, Slow Tally
	InTime     int // replies to a Paced run that came within Deadline, and were no refusal
}

// Deadline is how long a reply is of use.
const Deadline = 50 * time.Millisecond

// Tally counts finished exchanges.
type Tally struct {
	Units   float64       // the sum of their shapes' Units
	Elapsed time.Duration // from the start of the run to the last of them
	Latency Histogram
}

// Rate is units per second.
func (t *Tally) Rate() float64 { return t.Units / t.Elapsed.Seconds() }

func (r *Result) add(s *Shape, latency, elapsed time.Duration) {
	t := &r.Main
	if s.Slow {
		t = &r.Slow
	}
	t.Units += s.Units
	t.Elapsed = elapsed
	t.Latency.Add(latency)
}

// PingPong keeps one exchange in flight on every connection for d.
func (cs *Clients) PingPong(d time.Duration) (*Result, error) {
	r, start := new(Result), cs.now()
	for i, c := range cs.conns {
		if err := cs.begin(i, c.shape.Request, c.shape.Reply, cs.now()); err != nil {
			return nil, err
		}
	}
	return r, cs.drain(func(i int, now time.Duration) error {
		c := cs.conns[i]
		r.add(c.shape, now-c.since, now-start)
		if now-start >= d {
			return nil
		}
		return cs.begin(i, c.shape.Request, c.shape.Reply, now)
	})
}

// A Schedule is when each request of a run is due.
type Schedule []time.Duration

// Evenly spaces rate requests a second over d.
func Evenly(d time.Duration, rate float64) Schedule {
	return schedule(d, rate, func() float64 { return 1 })
}

// Randomly spaces them as independent clients do, in the same way each time.
func Randomly(d time.Duration, rate float64) Schedule {
	return schedule(d, rate, rand.New(rand.NewPCG(1, 1)).ExpFloat64)
}

func schedule(d time.Duration, rate float64, gap func() float64) (s Schedule) {
	for at := time.Duration(0); at < d; at += time.Duration(gap() / rate * float64(time.Second)) {
		s = append(s, at)
	}
	return s
}

// Paced offers the schedule's requests to the connections in turn. Latency counts from when
// a request was due, so a server that falls behind is charged for the requests that it held up.
// The loop spins, since no sleep is fine enough.
func (cs *Clients) Paced(s Schedule) (*Result, error) {
	r, start, n := new(Result), cs.now(), len(cs.conns)
	due := func(k int) time.Duration { return start + s[k] }
	offered := 0
	catchUp := func(i int) error {
		c := cs.conns[i]
		if k := c.turns*n + i; k < offered && len(c.want) == 0 {
			return cs.begin(i, c.shape.Request, c.shape.Reply, due(k))
		}
		return nil
	}
	done := func(i int, now time.Duration) error {
		c := cs.conns[i]
		r.add(c.shape, now-c.since, now-start)
		if !c.refused && now-c.since <= Deadline {
			r.InTime++
		}
		return catchUp(i)
	}
	for _, c := range cs.conns {
		c.turns = 0
	}
	for cs.heard = start; offered < len(s); {
		for now := cs.now(); offered < len(s) && due(offered) <= now; {
			offered++
			if err := catchUp((offered - 1) % n); err != nil {
				return nil, err
			}
		}
		if err := cs.step(0, done); err != nil {
			return nil, err
		}
	}
	return r, cs.drain(done)
}

// Topic is a publisher and those who get what it sends. Connections are numbered as they were opened.
type Topic struct {
	Shape          Shape
	Publisher      int
	First, Members int // the members are consecutive, and may include the publisher
}

// Fanout sends each topic's Request from its publisher and awaits its Reply on all its members, over
// and over for d. No topic waits for another.
func (cs *Clients) Fanout(d time.Duration, topics ...Topic) (*Result, error) {
	r, start := new(Result), cs.now()
	topicOf, awaited := make([]int, len(cs.conns)), make([]int, len(topics))
	publish := func(k int, now time.Duration) error {
		t := &topics[k]
		for i := t.First; i < t.First+t.Members; i++ {
			topicOf[i] = k
			if err := cs.begin(i, nil, t.Shape.Reply, now); err != nil {
				return err
			}
		}
		awaited[k], cs.conns[t.Publisher].unsent = t.Members, t.Shape.Request
		return cs.send(t.Publisher)
	}
	for k := range topics {
		if err := publish(k, cs.now()); err != nil {
			return nil, err
		}
	}
	return r, cs.drain(func(i int, now time.Duration) error {
		k := topicOf[i]
		r.add(&topics[k].Shape, now-cs.conns[i].since, now-start)
		awaited[k]--
		if awaited[k] > 0 || now-start >= d {
			return nil
		}
		return publish(k, now)
	})
}

// Churn connects, makes one exchange and resets, a batch at a time, for d. It records no latency.
func (cs *Clients) Churn(d time.Duration, s Shape) (*Result, error) {
	r := new(Result)
	for start := cs.now(); r.Main.Elapsed <= d; r.Main.Elapsed = cs.now() - start {
		if err := cs.Open(batch, s); err != nil {
			return nil, err
		}
		cs.hangUp()
		r.Main.Units += batch
	}
	return r, nil
}

// Flood writes and reads as fast as the sockets allow for d, and counts the MiB echoed. It leaves
// bytes in flight, so it is a set's last run.
func (cs *Clients) Flood(d time.Duration) (*Result, error) {
	const chunk = 64 << 10
	stream := Text(len(cs.buf) + period)
	at := make([]struct{ in, out int }, len(cs.conns)) // places in the repeating stream
	for i := range cs.conns {
		if err := cs.watch(unix.EPOLL_CTL_MOD, i, unix.EPOLLIN|unix.EPOLLOUT); err != nil {
			return nil, err
		}
	}
	r := new(Result)
	for start := cs.now(); r.Main.Elapsed < d; r.Main.Elapsed = cs.now() - start {
		events, err := cs.poll(10)
		if err != nil {
			return nil, err
		}
		for _, e := range events {
			fd, at := cs.conns[e.Fd].fd, &at[e.Fd]
			if e.Events != unix.EPOLLOUT {
				n, err := transfer(unix.SYS_RECVFROM, fd, cs.buf[:])
				if err != nil {
					return nil, err
				}
				if !bytes.HasPrefix(stream[at.in:], cs.buf[:n]) {
					return nil, ErrWrongBytes
				}
				at.in = (at.in + n) % period
				r.Main.Units += float64(n) / (1 << 20)
			}
			if e.Events&unix.EPOLLOUT != 0 {
				n, err := transfer(unix.SYS_SENDTO, fd, stream[at.out:][:chunk])
				if err != nil {
					return nil, err
				}
				at.out = (at.out + n) % period
			}
		}
	}
	return r, nil
}

const precision = 7 // bits kept of each duration: an error under 1%

// Histogram counts durations in buckets that widen with their value.
type Histogram struct {
	Count   int
	buckets [(64 - precision) << precision]uint32
}

// Add counts one duration.
func (h *Histogram) Add(d time.Duration) {
	shift := max(bits.Len64(uint64(d))-precision-1, 0)
	h.buckets[shift<<precision+int(d>>shift)]++
	h.Count++
}

// Quantile returns the duration that the fraction q of those counted do not exceed.
func (h *Histogram) Quantile(q float64) time.Duration {
	seen := 0
	for i, n := range h.buckets {
		if seen += int(n); n > 0 && float64(seen) >= q*float64(h.Count) {
			shift := max(i>>precision-1, 0)
			return time.Duration(i-shift<<precision) << shift
		}
	}
	return 0
}
