// Package load is the suite's load generator: one epoll loop, raw system calls and no allocation
// per request, so that it costs less than the servers that it drives. It compares every byte that
// comes back with the reply that is due, and connects to this machine only.
//
// A run starts with nothing in flight and waits for its last reply, so the server's CPU time
// across a run belongs to exactly the requests that the run counts.
package load

import (
	"crypto/tls"
	"errors"
	"fmt"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The ways in which a server fails a run, besides the errors of system calls.
var (
	ErrWrongBytes = errors.New("wrong bytes came back")
	ErrClosed     = errors.New("the server closed a connection")
	ErrStalled    = errors.New("the server stopped answering")
)

const (
	patience = 3 * time.Second // of silence from the server
	batch    = 64              // connections opened before waiting for replies, well within any backlog
)

// Target is a server: "tcp" or "udp" and an IPv4 loopback address, or "unix" and a path.
type Target struct {
	Network, Addr string
	TLS           *tls.Config
	Backend       *Backend // what the server forwards to, if that should echo
}

// Clients is a set of connections to one Target, driven from one goroutine.
type Clients struct {
	target Target
	epoll  int
	conns  []*conn
	busy   int // connections that await a reply
	epoch  time.Time
	heard  time.Duration // when the last event came
	events [512]unix.EpollEvent
	buf    [256 << 10]byte
}

// New returns a set with no connections yet.
func New(t Target) (*Clients, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err == nil && t.Backend != nil {
		err = watchBackend(epoll, unix.EPOLL_CTL_ADD, t.Backend.listener, unix.EPOLLIN)
	}
	return &Clients{target: t, epoll: epoll, epoch: time.Now()}, err
}

// Open adds n connections, each of which greets the server and makes one exchange.
func (cs *Clients) Open(n int, s Shape) error {
	for i := range n {
		fd, err := dial(cs.target, len(cs.conns))
		if err != nil {
			return err
		}
		c := &conn{fd: fd, shape: &s, datagrams: cs.target.Network == "udp", answered: make([]bool, len(s.places))}
		cs.conns = append(cs.conns, c)
		err = c.greet(cs.target.TLS, cs.buf[:])
		if err == nil {
			err = cs.watch(unix.EPOLL_CTL_ADD, len(cs.conns)-1, unix.EPOLLIN|unix.EPOLLET)
		}
		if err == nil {
			err = cs.begin(len(cs.conns)-1, s.Request, s.Reply, cs.now())
		}
		if err == nil && (i%batch == batch-1 || i == n-1) {
			err = cs.drain(func(int, time.Duration) error { return nil })
		}
		if err != nil {
			return fmt.Errorf("with %d connections open: %w", len(cs.conns), err)
		}
	}
	return nil
}

// Close resets every connection and frees the set.
func (cs *Clients) Close() {
	cs.hangUp()
	unix.Close(cs.epoll)
}

func (cs *Clients) hangUp() {
	for _, c := range cs.conns {
		unix.Close(c.fd)
	}
	cs.conns = cs.conns[:0]
}

func (cs *Clients) now() time.Duration { return time.Since(cs.epoch) }

func (cs *Clients) watch(op, i int, events uint32) error {
	return unix.EpollCtl(cs.epoll, op, cs.conns[i].fd, &unix.EpollEvent{Events: events, Fd: int32(i)})
}

// begin starts an exchange whose latency counts from since.
func (cs *Clients) begin(i int, request, reply []byte, since time.Duration) error {
	c := cs.conns[i]
	c.unsent, c.want, c.since = request, reply, since
	c.refused = false
	c.turns++
	clear(c.answered)
	if len(reply) > 0 {
		cs.busy++
	}
	return cs.send(i)
}

func (cs *Clients) send(i int) error {
	c := cs.conns[i]
	if len(c.unsent) == 0 {
		return nil
	}
	if c.tls != nil {
		_, err := c.tls.Write(c.unsent)
		c.unsent = nil
		return err
	}
	n, err := transfer(unix.SYS_SENDTO, c.fd, c.unsent)
	if c.unsent = c.unsent[n:]; err != nil || len(c.unsent) == 0 || c.watchesOut {
		return err
	}
	c.watchesOut = true
	return cs.watch(unix.EPOLL_CTL_MOD, i, unix.EPOLLIN|unix.EPOLLOUT|unix.EPOLLET)
}

// poll serves the backend's events, and returns the clients'. It returns none when it is interrupted.
func (cs *Clients) poll(millis int) ([]unix.EpollEvent, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(cs.epoll),
		uintptr(unsafe.Pointer(&cs.events[0])), uintptr(len(cs.events)), uintptr(millis), 0, 0)
	if errno != 0 {
		return nil, nil
	}
	clients := cs.events[:0]
	for _, e := range cs.events[:n] {
		if e.Fd >= 0 {
			clients = append(clients, e)
		} else if err := cs.target.Backend.serve(cs.epoll, int(^e.Fd), cs.buf[:]); err != nil {
			return nil, fmt.Errorf("the backend: %w", err)
		}
	}
	return clients, nil
}

// step polls once, and calls done for each connection whose reply became whole.
func (cs *Clients) step(millis int, done func(i int, now time.Duration) error) error {
	events, err := cs.poll(millis)
	if err != nil {
		return err
	}
	now := cs.now()
	if len(events) > 0 || cs.busy == 0 {
		cs.heard = now
	} else if now-cs.heard > patience {
		return fmt.Errorf("%w: %d wait for a reply", ErrStalled, cs.busy)
	}
	for _, e := range events {
		i := int(e.Fd)
		c := cs.conns[i]
		waiting := len(c.want) > 0
		err := cs.send(i)
		if err == nil && e.Events != unix.EPOLLOUT {
			err = c.receive(cs.buf[:])
		}
		if err == nil && waiting && len(c.want) == 0 {
			cs.busy--
			err = done(i, cs.now())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// drain steps until no reply is awaited.
func (cs *Clients) drain(done func(i int, now time.Duration) error) error {
	for cs.heard = cs.now(); cs.busy > 0; {
		if err := cs.step(100, done); err != nil {
			return err
		}
	}
	return nil
}
