package websocket_test

import (
	"fmt"
	"io"
	"math"
	"runtime"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/websocket"
)

// roundTripper returns a function that has a text message echoed, and allocates nothing itself.
func roundTripper(t testing.TB, size int) func() {
	c := connectEcho(t)
	request := frame(fin|text, filler(size))
	reply := make([]byte, len(request)-4) // less the mask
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
		// The best of many, because under the race detector a sync.Pool drops items at random.
		roundTrip, fewest := roundTripper(t, size), math.Inf(1)
		for range 200 {
			fewest = min(fewest, testing.AllocsPerRun(1, roundTrip))
		}
		assert.Zero(t, fewest, "%d bytes", size)
	}
}

func TestIdleConnectionHoldsNoGoroutineAndNoBuffer(t *testing.T) {
	assert.LessOrEqual(t, unsafe.Sizeof(websocket.Conn{}), uintptr(160))

	s := endpointtest.Start(t, http1.Protocol(new(websocket.Upgrader).Handler(websocket.HandlerFunc(echo))))
	msg := filler(20_000)
	connect := func(n int) (heap int64, goroutines int) {
		for range n {
			c := newClient(t, s.Dial(t)).upgrade()
			c.write(fragments(text, msg, 8000))
			c.expect(fin|text, msg)
		}
		runtime.GC()
		runtime.GC() // the second empties the pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc), runtime.NumGoroutine()
	}
	const n = 400
	heap, goroutines := connect(10)
	heapAfter, goroutinesAfter := connect(n)
	require.Less(t, goroutinesAfter-goroutines, n/10)
	require.Less(t, (heapAfter-heap)/n, int64(2048), "bytes per connection, the client's side included")
}

func BenchmarkRoundTrip(b *testing.B) {
	for _, size := range []int{16, 512, 16 << 10, 256 << 10} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			roundTrip := roundTripper(b, size)
			b.ReportAllocs()
			for b.Loop() {
				roundTrip()
			}
		})
	}
}
