package endpoint_test

import (
	"bytes"
	"io"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/socket"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// The tests that measure the whole process are not parallel.

func TestIdleConnIsOneSmallStruct(t *testing.T) {
	assert.LessOrEqual(t, unsafe.Sizeof(Conn{}), uintptr(160))
}

func TestRequestsAllocateNothing(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k Case) {
		rig := k.Start(t, reactor.Config{}, endpoint.Protocol{Codec: lines.Codec, IdleTimeout: time.Hour, Handler: endpoint.HandlerFunc(testkit.Echo)})
		peer := rig.Peer()
		for _, depth := range []int{1, 16} {
			request := bytes.Repeat([]byte(strings.Repeat("x", 127)+"\n"), depth)
			reply := make([]byte, len(request))
			allocations := testing.AllocsPerRun(300, func() {
				_, err := peer.Write(request)
				if err == nil {
					_, err = io.ReadFull(peer, reply)
				}
				if err != nil {
					t.Fatal(err)
				}
			})
			assert.LessOrEqual(t, allocations, poolLosses(), "%d requests at a time", depth)
		}
	}, plaintext)
}

// poolLosses is 0, except under the race detector, where a sync.Pool drops a quarter
// of what it is given. The few pooled objects of a turn are then made again at times.
func poolLosses() float64 {
	objects := sync.Pool{New: func() any { return new([64]byte) }}
	return testing.AllocsPerRun(100, func() {
		for range 20 {
			objects.Put(objects.Get())
		}
	})
}

func TestEveryWayToEndLeavesNoGoroutineOrDescriptor(t *testing.T) {
	testkit.NoLeaks(t)
	testkit.Each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{})
		for _, end := range []func(*Peer, *Session){
			func(p *Peer, _ *Session) { p.Reset() },
			func(p *Peer, _ *Session) { _, _ = p.Take(backlog), p.Close() },
			func(_ *Peer, c *Session) { c.Abort(nil) },
			func(_ *Peer, c *Session) { c.SetWriteTimeout(tick) },
		} {
			peer, conn := s.Connect()
			conn.AfterFunc(time.Hour, conn.Task("timer", nil))
			require.NoError(t, conn.SendFile(tempFile(t, bulk(backlog)), 0, backlog))
			end(peer, conn)
			_ = conn.Cause()
		}
		require.NoError(t, s.Shutdown())
		assert.Zero(t, s.Reactor.Stats().Pending)
	})
}

func TestIdleTLSConnectionsHaveNoGoroutineEach(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k Case) {
		const conns = 30
		s := k.Serve(t, Script{Config: oneWorker, Message: testkit.Echo})
		before := runtime.NumGoroutine()
		for range conns {
			s.Peer().Exchange("hello")
		}
		testkit.Until(t, "the goroutines to end", func() bool { return runtime.NumGoroutine() < before+conns/3 })
	}, overTLS, testkit.Epoll)
}

func TestBuffersOfABurstAreGivenBack(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k Case) {
		framing := codec.LengthPrefix(4, 16*miB)
		peer, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: framing}, Message: testkit.Echo}).Connect()
		const header = "\x01\x00\x00\x00"
		body := bulk(16 * miB)
		before := testkit.LiveHeap()
		greeted := conn.Conn.Received()
		peer.Send(header)
		peer.SendBytes(body[:kiB])
		testkit.Until(t, "the beginning", func() bool { return conn.Conn.Received() > greeted+kiB })
		settle(t, conn)
		assert.Less(t, testkit.LiveHeap()-before, int64(miB), "a declared length allocates nothing")
		peer.SendBytes(body[kiB:])
		peer.Expect(header)
		peer.ExpectBytes(body)
		testkit.Until(t, "the heap to shrink", func() bool {
			peer.Exchange("\x00\x00\x00\x05small")
			return testkit.LiveHeap()-before < 4*miB
		})
	}, testkit.Accepted, func(k Case) bool { return k.Dispatch == reactor.Queued && k.Transport != testkit.Unix })
}

func TestLoopRestsWhileNothingCanBeDone(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: reactor.Config{SelectSets: 1}, Protocol: lines, Message: blockOn(testkit.NewGate(t))})
		peer, conn := s.Connect() // reset while paused and blocked
		block(peer, conn)
		conn.PauseReading()
		reset(t, peer, conn)
		peer, conn = s.Connect() // its output has drained
		jam(t, conn)
		peer.ExpectBytes(bulk(backlog))
		peer.Send("inside a frame")
		_, conn = s.Connect() // closing, to a peer that does not read
		jam(t, conn)
		require.NoError(t, conn.Close())

		cycles := func() uint64 { return s.Reactor.Stats().SelectSets[0].Loop.Cycles }
		time.Sleep(brief)
		before := cycles()
		time.Sleep(3 * brief)
		assert.Less(t, cycles()-before, uint64(20))
	})
}

func TestSocketsHaveNoDelayAndKeepAlive(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		k.Serve(t, Script{Open: func(c *Conn) error {
			for _, option := range [][2]int{{syscall.IPPROTO_TCP, syscall.TCP_NODELAY}, {syscall.SOL_SOCKET, syscall.SO_KEEPALIVE}} {
				raw, _ := c.SyscallConn()
				assert.NoError(t, raw.Control(func(fd uintptr) {
					on, err := socket.Option(fd, option[0], option[1])
					assert.NoError(t, err)
					assert.NotZero(t, on, "option %v", option)
				}))
			}
			return nil
		}}).Connect()
	}, overIP)
}
