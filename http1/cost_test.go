package http1_test

import (
	"fmt"
	"io"
	"math"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/reactor"
)

func plaintext(w *http1.Response, r *http1.Request) {
	if _, err := r.Body(); err == nil && r.Header("Missing") == nil {
		w.AddHeader("Content-Type", "text/plain")
		_, _ = w.WriteString("Hello, World!")
	}
}

func stdPlaintext(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, "Hello, World!")
}

// pipeline returns a function that sends a batch of requests and reads the replies, without allocating.
func pipeline(t testing.TB, s *endpointtest.Server, request string, depth int) func() {
	conn := s.Dial(t)
	const size = len("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nDate: " + http.TimeFormat + "\r\nContent-Length: 13\r\n\r\nHello, World!")
	out, in := []byte(strings.Repeat(request, depth)), make([]byte, size*depth)
	return func() {
		if _, err := conn.Write(out); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadFull(conn, in); err != nil || in[len(in)-1] != '!' {
			t.Fatalf("%v: %q", err, in)
		}
	}
}

func TestNativeRequestAllocatesNothing(t *testing.T) {
	// Under the race detector sync.Pool drops a quarter of what it is given, so the best run is the one that counts.
	s := serve(t, plaintext)
	for _, request := range []string{
		getPath("/a%20b?c"), post + "Content-Length: 3\r\n\r\nabc", chunkPost + "3\r\nabc\r\n0\r\nX: y\r\n\r\n",
	} {
		exchange, fewest := pipeline(t, s, request, 1), math.Inf(1)
		for range 100 {
			fewest = min(fewest, testing.AllocsPerRun(1, exchange))
		}
		assert.Zero(t, fewest, request)
	}
}

func TestLargeBodiesReuseTheirMemory(t *testing.T) {
	const size = 1 << 20
	exchange := pipeline(t, serve(t, plaintext), fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", post, size, strings.Repeat("b", size)), 1)
	least := uint64(math.MaxUint64)
	for range 30 {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		exchange()
		runtime.ReadMemStats(&after)
		least = min(least, after.TotalAlloc-before.TotalAlloc)
	}
	assert.Less(t, least, uint64(size/16))
}

func liveHeap() int64 {
	var stats runtime.MemStats
	// Two collections empty a sync.Pool, and a large buffer is freed only after its cleanup has run.
	for range 4 {
		runtime.GC()
		time.Sleep(time.Millisecond)
	}
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestIdleConnectionCostsLittleMoreThanABareOne(t *testing.T) {
	const conns = 400
	cost := func(p endpoint.Protocol) int64 {
		s := endpointtest.Start(t, p)
		dial(t, s).send(get).reply()
		before := liveHeap()
		for range conns {
			dial(t, s).send(get).reply()
		}
		return (liveHeap() - before) / conns
	}
	native, std := cost(http1.Protocol(http1.HandlerFunc(plaintext))), cost(http1.Protocol(http1.Std(http.HandlerFunc(stdPlaintext))))
	// This comes last, since it would look too small while an earlier test's memory is still being freed.
	bare := cost(endpoint.Protocol{Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, _ []byte) error {
		_, err := c.WriteString("HTTP/1.1 204 No Content\r\n\r\n")
		return err
	})})
	t.Logf("bytes over a bare connection: native %d, std %d", native-bare, std-bare)
	assert.Less(t, max(native, std)-bare, int64(400))
}

// Each request below stays unfinished, and holds from a quarter of a megabyte to one.
func TestWhatRequestsHoldCountsAgainstMaxBuffered(t *testing.T) {
	const ceiling = 2 << 20
	bulk := strings.Repeat("a", 130<<10)
	largeHeader := requestBlock("GET", "/wait", "x", bulk)
	handler := http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		if string(r.Path()) == "/wait" {
			<-r.Context().Done()
		}
		echo(w, r)
	})
	for name, hold := range map[string]func(*testing.T, *endpointtest.Server){
		"bodies": func(t *testing.T, s *endpointtest.Server) {
			_, _ = io.WriteString(s.Dial(t), post+"Content-Length: 4000000\r\n\r\n"+bulk)
		},
		"trailers": func(t *testing.T, s *endpointtest.Server) {
			_, _ = io.WriteString(s.Dial(t), chunkPost+"0\r\nX: "+bulk)
		},
		"fields": func(t *testing.T, s *endpointtest.Server) {
			_, _ = io.WriteString(s.Dial(t), "GET /wait HTTP/1.0\n"+strings.Repeat("a:\n", 10_000)+"\n")
		},
		"unread streams": func(t *testing.T, s *endpointtest.Server) {
			for range 2 {
				dialFrames(t, s).request(1, false, "POST", "/wait").data(1, false, []byte(bulk[:1<<16-1]))
			}
		},
		"headers of streams": func(t *testing.T, s *endpointtest.Server) {
			f := dialFrames(t, s)
			f.together(func() { f.headers(1, true, largeHeader) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := start(t, reactor.Config{MaxBuffered: ceiling}, http1.Protocol(handler))
			for range 10 {
				hold(t, s)
			}
			eventually(t, func() bool { return s.Reactor.Stats().Buffered > ceiling/2 })
			assert.Equal(t, "/ab", dial(t, s).send(post+"Content-Length: 2\r\n\r\nab").reply().text)
		})
	}
}

func TestFinishedRequestsLeaveNothingCounted(t *testing.T) {
	s := serve(t, echo)
	eachVersion(t, func(t *testing.T, client *http.Client) {
		req, err := http.NewRequest(http.MethodPost, "http://"+s.Addr, io.LimitReader(zeros{}, 3<<20))
		require.NoError(t, err)
		req.Header.Set("X", strings.Repeat("a", 100_000))
		res, err := client.Do(req)
		require.NoError(t, err)
		defer res.Body.Close()
		_, err = io.Copy(io.Discard, res.Body)
		require.NoError(t, err)
		eventually(t, func() bool { return s.Reactor.Stats().Buffered == 0 })
	})
}

func TestLargeBodiesStreamInLittleMemory(t *testing.T) {
	const size = 128 << 20
	var sent atomic.Int64
	s := serveStd(t, func(w http.ResponseWriter, r *http.Request) {
		received, err := io.Copy(io.Discard, r.Body)
		assert.NoError(t, err)
		for piece := make([]byte, 64<<10); sent.Load() < received; sent.Add(int64(len(piece))) {
			_, _ = w.Write(piece)
		}
	})
	before := liveHeap()
	c := dial(t, s).send(fmt.Sprintf("%sContent-Length: %d\r\n\r\n", post, size))
	_, err := io.CopyN(c, zeros{}, size-1)
	require.NoError(t, err)
	assert.Less(t, liveHeap()-before, int64(4<<20), "on the way up")

	res := c.send("0").head(http.MethodPost)
	for last := int64(-1); last != sent.Load(); time.Sleep(50 * time.Millisecond) {
		last = sent.Load()
	}
	assert.Less(t, sent.Load(), int64(size/2), "the handler should wait for the client")
	assert.Less(t, liveHeap()-before, int64(4<<20), "on the way down")
	n, err := io.Copy(io.Discard, res.Body)
	require.NoError(t, err)
	assert.EqualValues(t, size, n)
}

// BenchmarkPipelined sends so many requests per system call that the time is nearly all the server's own.
func BenchmarkPipelined(b *testing.B) {
	const depth = 256
	for name, h := range map[string]http1.Handler{
		"native": http1.HandlerFunc(plaintext),
		"std":    http1.Std(http.HandlerFunc(stdPlaintext)),
	} {
		b.Run(name, func(b *testing.B) {
			batch := pipeline(b, endpointtest.Start(b, http1.Protocol(h)), "GET /plaintext HTTP/1.1\r\nHost: 127.0.0.1:8080\r\n\r\n", depth)
			b.ReportAllocs()
			b.ResetTimer()
			for i := 0; i < b.N; i += depth {
				batch()
			}
		})
	}
}
