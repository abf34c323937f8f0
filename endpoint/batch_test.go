package endpoint_test

// Whoever makes a burst of writes, it leaves in few sends. These tests are not parallel, because
// they take the process down to one P: on a second one, a worker rightly sends what it finds.

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

const burst = 100

func repeat(f func() error) (err error) {
	for range burst {
		err = errors.Join(err, f())
	}
	return err
}

// writers makes a burst of calls of write in each way that a program can. They belong to conn,
// and other is the far end of a connection that relays to it.
var writers = map[string]func(conn *Session, other *Peer, write func() error) error{
	"Go": func(c *Session, _ *Peer, write func() error) error {
		return c.Do(func() error { return repeat(func() error { return c.Go(write) }) })
	},
	"Do": func(c *Session, _ *Peer, write func() error) error {
		return repeat(func() error { return c.Do(write) })
	},
	"timers": func(c *Session, _ *Peer, write func() error) error {
		return repeat(func() error { c.AfterFunc(0, write); return nil })
	},
	"another connection": func(_ *Session, other *Peer, _ func() error) error {
		_, err := io.WriteString(other, strings.Repeat("line\n", burst))
		return err
	},
	"one goroutine": func(_ *Session, _ *Peer, write func() error) error { return repeat(write) },
	"many goroutines": func(_ *Session, _ *Peer, write func() error) error {
		var running sync.WaitGroup
		defer running.Wait()
		return repeat(func() error { running.Go(func() { _ = write() }); return nil })
	},
	"a group": func(c *Session, _ *Peer, _ func() error) error {
		var room endpoint.Group
		return errors.Join(room.Join(c.Conn), repeat(func() error { return room.Broadcast([]byte("line")) }))
	},
	"reserved replies": func(c *Session, _ *Peer, _ func() error) error {
		return repeat(func() error { return c.Reserve().Send([]byte("line")) })
	},
}

// eachBurst requires that count, which returns a running total, grows by little in a burst.
func eachBurst(t *testing.T, connect func(*testing.T, *testkit.Server) (peer *Peer, count func(*Session) int), filters ...testkit.Filter) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for name, start := range writers {
		t.Run(name, func(t *testing.T) {
			testkit.EachInTurn(t, func(t *testing.T, k Case) {
				target := make(chan *Session, 1)
				s := k.Serve(t, Script{Protocol: lines, Message: func(_ *Conn, line []byte) error {
					to := <-target
					target <- to
					return to.Send(line)
				}})
				other, _ := s.Connect()
				peer, count := connect(t, s)
				conn := s.Next()
				target <- conn
				// A pause of the whole process can split a burst, but not every one.
				fewest := burst
				for tries := 0; tries < 10 && fewest > burst/10; tries++ {
					before := count(conn)
					require.NoError(t, start(conn, other, func() error { return conn.Send([]byte("line")) }))
					peer.Expect(strings.Repeat("line\n", burst))
					fewest = min(fewest, count(conn)-before)
				}
				assert.Positive(t, fewest)
				assert.LessOrEqual(t, fewest, burst/10)
			}, filters...)
		})
	}
}

// recordCounter counts the TLS records that are read through it.
type recordCounter struct {
	net.Conn
	seen    []byte
	records int
}

func (c *recordCounter) Read(p []byte) (int, error) {
	const head = 5
	n, err := c.Conn.Read(p)
	for c.seen = append(c.seen, p[:n]...); len(c.seen) >= head; c.records++ {
		size := head + int(binary.BigEndian.Uint16(c.seen[3:]))
		if len(c.seen) < size {
			break
		}
		c.seen = c.seen[size:]
	}
	return n, err
}

func TestBurstOfWritesIsFewTLSRecords(t *testing.T) {
	eachBurst(t, func(t *testing.T, s *testkit.Server) (*Peer, func(*Session) int) {
		peer := s.Socket()
		wire := &recordCounter{Conn: peer.Raw}
		peer.Conn = wire
		require.NoError(t, peer.Handshake(s.PeerTLS, s.Dialed))
		return peer, func(*Session) int { return wire.records }
	}, overTLS)
}

func TestABroadcastsFlushesAreSharedByTheWorkers(t *testing.T) {
	const members = 600
	var room endpoint.Group
	rig := tcp.Start(t, reactor.Config{SelectSets: 1}, endpoint.Protocol{Open: func(c *Conn) (endpoint.Handler, error) {
		return endpoint.HandlerFunc(testkit.Echo), room.Join(c)
	}})
	var peers []*Peer
	for range members {
		peers = append(peers, rig.Peer())
	}
	testkit.Until(t, "the members", func() bool { return room.Len() == members })
	before := rig.Reactor.Stats().Pool.Started
	require.NoError(t, room.Broadcast([]byte("news")))
	for _, peer := range peers {
		peer.Expect("news")
	}
	assert.Greater(t, rig.Reactor.Stats().Pool.Started-before, uint64(members/2), "any worker may take each flush")
}

func TestBurstLeavesWhileEveryWorkerIsBlocked(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: oneWorker, Protocol: lines, Message: blockOn(testkit.NewGate(t))})
		idlePeer, idle := s.Connect()
		blockedPeer, blocked := s.Connect()
		block(blockedPeer, blocked)
		for peer, conn := range map[*Peer]*Session{idlePeer: idle, blockedPeer: blocked} {
			for range 3 {
				require.NoError(t, repeat(func() error { return say(conn.Conn, "line\n") }))
				peer.Expect(strings.Repeat("line\n", burst))
			}
		}
	})
}

func TestGoAllocatesNothing(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k Case) {
		var conn *Conn
		line := []byte("reply")
		answer := func() error { return conn.Send(line) }
		peer := k.Start(t, reactor.Config{}, endpoint.Protocol{Codec: lines.Codec, IdleTimeout: time.Hour, Open: func(c *Conn) (endpoint.Handler, error) {
			conn = c
			return endpoint.HandlerFunc(func(c *Conn, _ []byte) error { return c.Go(answer) }), nil
		}}).Peer()
		for _, depth := range []int{1, 32} {
			requests := []byte(strings.Repeat("asked\n", depth))
			replies := make([]byte, len(requests))
			allocations := testing.AllocsPerRun(300, func() {
				if _, err := peer.Write(requests); err != nil {
					t.Fatal(err)
				} else if _, err := io.ReadFull(peer, replies); err != nil {
					t.Fatal(err)
				}
			})
			assert.LessOrEqual(t, allocations, 2*poolLosses(), "%d calls at a time", depth)
		}
	}, plaintext)
}
