package websocket_test

import (
	"fmt"
	"io"
	"math"
	"net"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

// roundTripper returns a function that has a message echoed, and allocates nothing itself.
func roundTripper(t testing.TB, request []byte, extensions ...string) func() {
	c := serve(t, &websocket.Upgrader{Compress: true}, echo).connect(t, extensions...)
	c.write(request)
	_, payload := c.read()
	reply := make([]byte, len(frame(0, payload))-4) // less the mask
	return func() {
		if _, err := c.conn.Write(request); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadFull(c.conn, reply); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEchoAllocatesNothing(t *testing.T) {
	for _, size := range []int{0, 16, 512, 8192} {
		for name, roundTrip := range map[string]func(){
			"plain":      roundTripper(t, frame(fin|text, filler(size))),
			"compressed": roundTripper(t, frame(fin|compressed|text, pack(filler(size))), deflate),
		} {
			// The best of many, because under the race detector a sync.Pool drops items at random.
			fewest := math.Inf(1)
			for i := 0; i < 500 && fewest > 0; i++ {
				fewest = min(fewest, testing.AllocsPerRun(1, roundTrip))
			}
			assert.Zero(t, fewest, "%d bytes, %s", size, name)
		}
	}
}

func TestIdleConnectionHoldsNoGoroutineBufferOrCompressor(t *testing.T) {
	assert.LessOrEqual(t, unsafe.Sizeof(websocket.Conn{}), uintptr(80))

	s := endpointtest.Start(t, http1.Protocol((&websocket.Upgrader{Compress: true}).Handler(websocket.HandlerFunc(echo))))
	msg := filler(20_000)
	packed := fragments(compressed|text, pack(msg), 50)
	connect := func(n int) (heap int64, goroutines int) {
		for range n {
			c := newClient(t, s.Dial(t)).upgrade(deflate)
			c.write(fragments(text, msg, 8000), packed)
			c.expectMessage(text, msg)
			c.expectMessage(text, msg)
		}
		return liveHeap(), runtime.NumGoroutine()
	}
	const n = 400
	heap, goroutines := connect(10)
	heapAfter, goroutinesAfter := connect(n)
	require.Less(t, goroutinesAfter-goroutines, n/10)
	require.Less(t, (heapAfter-heap)/n, int64(2048), "bytes per connection, the client's side included")
}

func TestIdleCarriedConnectionTakesUnderOneKilobyte(t *testing.T) {
	p := endpoint.Protocol{Codec: lines.Codec, Handler: endpoint.HandlerFunc(testkit.Echo)}
	s := endpointtest.Start(t, http1.Protocol(switchTo(new(websocket.Upgrader), p)))
	msg := strings.Repeat("line\n", 200)
	// Only a duplicate of each client's descriptor is kept, so that the heap is the server's.
	const n = 400
	kept := make([]int, 0, 2*n)
	t.Cleanup(func() {
		for _, fd := range kept {
			assert.NoError(t, syscall.Close(fd))
		}
	})
	connect := func(n int) (heap int64, goroutines int) {
		for range n {
			conn, err := net.Dial("tcp", s.Addr)
			require.NoError(t, err)
			c := carried{client: newClient(t, conn).upgrade()}
			c.write(frame(ping, ""), fragments(bin, msg, 300))
			c.expect(pong, "")
			c.expectStream(msg)
			raw, err := conn.(*net.TCPConn).SyscallConn()
			require.NoError(t, err)
			require.NoError(t, raw.Control(func(fd uintptr) {
				dup, err := syscall.Dup(int(fd))
				require.NoError(t, err)
				kept = append(kept, dup)
			}))
			require.NoError(t, conn.Close())
		}
		return liveHeap(), runtime.NumGoroutine()
	}
	heap, goroutines := connect(10)
	heapAfter, goroutinesAfter := connect(n)
	t.Logf("%d bytes for each connection", (heapAfter-heap)/n)
	assert.Less(t, goroutinesAfter-goroutines, n/10)
	assert.Less(t, (heapAfter-heap)/n, int64(1000))
}

func TestGroupOfOneIsSmall(t *testing.T) {
	c := serve(t, &websocket.Upgrader{Compress: true}, echo).connect(t, deflate)
	const n = 4000
	before, groups := liveHeap(), make([]websocket.Group, n)
	for i := range groups {
		require.NoError(t, groups[i].Join(c.server))
		require.NoError(t, groups[i].Broadcast(websocket.Text, []byte(filler(100))))
		c.expect(fin|text, filler(100))
	}
	assert.Less(t, (liveHeap()-before)/n, int64(400), "bytes per group")
	runtime.KeepAlive(groups)
}

func TestBroadcastToASmallGroupAllocatesNothing(t *testing.T) {
	var g websocket.Group
	c := members(t, &g, 1)[0]
	msg, got, fewest := []byte(filler(100)), make([]byte, 102), math.Inf(1)
	for i := 0; i < 500 && fewest > 0; i++ { // as above
		fewest = min(fewest, testing.AllocsPerRun(1, func() {
			_ = g.Broadcast(websocket.Text, msg)
			_, _ = io.ReadFull(c.conn, got)
		}))
	}
	assert.Zero(t, fewest)
	assert.Equal(t, msg, got[2:])
}

func TestConnThatIsKeptHoldsNoInput(t *testing.T) {
	accepted := make(chan *websocket.Conn, 1)
	var u websocket.Upgrader
	s := endpointtest.Start(t, http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		c, _ := u.Upgrade(w, r, websocket.HandlerFunc(echo))
		accepted <- c
	})))
	const n = 20
	before, half := liveHeap(), frame(bin, filler(500_000))
	var kept []*websocket.Conn
	for range n {
		c := newClient(t, s.Dial(t)).upgrade()
		c.write(half, frame(ping, ""))
		c.expect(pong, "")
		kept = append(kept, receive(t, accepted))
		kept[len(kept)-1].Endpoint().Abort(nil)
	}
	require.Eventually(t, func() bool { return liveHeap()-before < int64(n*len(half)/4) }, patience, 10*time.Millisecond)
	runtime.KeepAlive(kept)
}

// BenchmarkSend is the cost of a small message from a goroutine that is not a callback.
func BenchmarkSend(b *testing.B) {
	for name, connect := range map[string]func(*testing.B) (*websocket.Conn, net.Conn){
		"server": func(b *testing.B) (*websocket.Conn, net.Conn) {
			c := connectEcho(b)
			return c.server, c.conn
		},
		"client": func(b *testing.B) (*websocket.Conn, net.Conn) {
			addr, accepted := script(b, switching+"\r\n")
			c, _, err := new(websocket.Dialer).Dial(b.Context(), newReactor(b, reactor.Config{}), "ws://"+addr, nil, newInbox())
			require.NoError(b, err)
			return c, receive(b, accepted)
		},
	} {
		b.Run(name, func(b *testing.B) {
			c, peer := connect(b)
			require.NoError(b, peer.SetDeadline(time.Time{}))
			go func() { _, _ = io.Copy(io.Discard, peer) }()
			msg := []byte(filler(64))
			b.ReportAllocs()
			for b.Loop() {
				if err := c.Send(websocket.Binary, msg); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	for _, size := range []int{16, 512, 16 << 10, 256 << 10} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			roundTrip := roundTripper(b, frame(fin|text, filler(size)))
			b.ReportAllocs()
			for b.Loop() {
				roundTrip()
			}
		})
	}
}
