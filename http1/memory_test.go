package http1_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/reactor"
)

// upload posts body, and requires that the server answers with its length.
func upload(t *testing.T, client *http.Client, url string, body io.Reader, size int) {
	res, err := client.Post(url, "", body)
	if assert.NoError(t, err) {
		defer res.Body.Close()
		got, err := io.ReadAll(res.Body)
		assert.NoError(t, err)
		assert.Equal(t, fmt.Sprint(size), string(got))
	}
}

// countBody answers with the body's length. It takes the body whole if the path says so.
func countBody(w *http1.Response, r *http1.Request) {
	if string(r.Path()) == "/whole" {
		body, _ := r.Body()
		fmt.Fprint(w, len(body))
		return
	}
	n, _ := io.Copy(io.Discard, r)
	fmt.Fprint(w, n)
}

func TestUploadsToSlowHandlersAreHeldBackWithinTheLimit(t *testing.T) {
	const limit, size = 8 << 20, 256 << 10
	body := make([]byte, size)
	for name, c := range map[string]struct {
		major, clients, each int
		path                 string
		unsized              bool
	}{
		"HTTP1 whole":   {1, 1, 200, "/whole", false},
		"HTTP2":         {2, 16, 60, "/", false},
		"HTTP2 unsized": {2, 16, 60, "/", true},
		"HTTP2 whole":   {2, 24, 10, "/whole", false},
	} {
		t.Run(name, func(t *testing.T) {
			var peak atomic.Int64
			var s *endpointtest.Server
			resume := make(chan struct{})
			s, _ = start(t, reactor.Config{MaxBuffered: limit}, http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
				if r.ContentLength() == 0 {
					countBody(w, r)
					return
				}
				<-resume
				countBody(w, r)
				if held := s.Reactor.Stats().Buffered; held > peak.Load() {
					peak.Store(held)
				}
			})))
			var all sync.WaitGroup
			for range c.clients {
				client := goClient(t, c.major)
				upload(t, client, "http://"+s.Addr, nil, 0) // so that HTTP/2's share one connection
				for range c.each {
					all.Go(func() {
						var src io.Reader = bytes.NewReader(body)
						if c.unsized {
							src = io.MultiReader(src)
						}
						upload(t, client, "http://"+s.Addr+c.path, src, size)
					})
				}
			}
			time.Sleep(300 * time.Millisecond) // as if the handlers' storage were slow
			close(resume)
			all.Wait()
			assert.Less(t, peak.Load(), int64(2*limit))
			eventually(t, func() bool { return s.Reactor.Stats().Buffered == 0 })
		})
	}
}

func TestUploadPassesStreamsThatNobodyReads(t *testing.T) {
	for _, limit := range []int64{1 << 20, 1 << 30} {
		t.Run(fmt.Sprint(limit), func(t *testing.T) {
			const size = 2 << 20
			passed := make(chan struct{})
			var entered, all sync.WaitGroup
			s, _ := start(t, reactor.Config{MaxBuffered: limit}, http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
				if string(r.Path()) == "/late" {
					entered.Done()
					<-passed
				}
				countBody(w, r)
			})))
			client, url, body := goClient(t, 2), "http://"+s.Addr, make([]byte, size)
			upload(t, client, url, nil, 0)
			for range 20 {
				entered.Add(1)
				all.Go(func() { upload(t, client, url+"/late", bytes.NewReader(body), size) })
			}
			entered.Wait()
			upload(t, client, url, bytes.NewReader(body), size)
			close(passed)
			all.Wait()
		})
	}
}

func TestWholeBodiesOfCancelledRequestsCountUntilTheirHandlersReturn(t *testing.T) {
	const places, size = 2, 8 << 10
	for name, end := range map[string]func(*framer){
		"connection stays": func(*framer) {},
		"connection fails": func(f *framer) {
			f.must(f.WriteRawFrame(http2.FramePing, 0, 0, nil)).expectGoAway(http2.ErrCodeFrameSize)
		},
	} {
		t.Run(name, inFakeTime(func(t *testing.T) {
			stuck, release := context.WithCancel(t.Context())
			cfg := http1.Config{HTTP2: &http.HTTP2Config{MaxConcurrentStreams: places}}
			s, r, _ := startInMemory(t, reactor.Config{}, cfg.Protocol(http1.HandlerFunc(func(*http1.Response, *http1.Request) { <-stuck.Done() })))
			held := func() int {
				time.Sleep(10 * time.Second) // An unused window stops counting.
				return int(r.Stats().Buffered)
			}
			f := dialFrames(t, s)
			id := uint32(1)
			postAndCancel := func(requests int) {
				for range requests {
					f.request(id, false, "POST", "/").data(id, true, make([]byte, size)).sync().cancel(id)
					id += 2
				}
			}
			postAndCancel(places)
			forHandlers := held()
			assert.GreaterOrEqual(t, forHandlers, places*size)
			postAndCancel(100) // These wait for a place, and never get a handler.
			end(f.sync())
			assert.Equal(t, forHandlers, held())
			release()
			assert.Zero(t, held())
		}))
	}
}

func TestWindowOfASilentUploadStopsCounting(t *testing.T) {
	s := serve(t, countBody)
	dialFrames(t, s).request(1, false, "POST", "/", "content-length", "9000000")
	eventually(t, func() bool { return s.Reactor.Stats().Buffered > 500_000 })
	eventually(t, func() bool { return s.Reactor.Stats().Buffered < 50_000 })
}

func TestClientThatStallsWithMemoryIsDroppedForOthers(t *testing.T) {
	const size = 900_000
	for name, stall := range map[string]func(*testing.T, *endpointtest.Server){
		"HTTP1 body": func(t *testing.T, s *endpointtest.Server) {
			dial(t, s).send(fmt.Sprintf("POST /whole HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", size+1, strings.Repeat("a", size)))
		},
		"HTTP2 body": func(t *testing.T, s *endpointtest.Server) {
			rest, never := io.Pipe()
			t.Cleanup(func() { _ = never.Close() })
			client := goClient(t, 2)
			go func() {
				res, err := client.Post("http://"+s.Addr+"/whole", "", struct {
					io.Reader
					io.Closer
				}{io.MultiReader(bytes.NewReader(make([]byte, size)), rest), rest})
				if err == nil {
					_ = res.Body.Close()
				}
			}()
		},
		"HTTP2 header": func(t *testing.T, s *endpointtest.Server) {
			f := dialFrames(t, s)
			f.together(func() {
				f.must(f.WriteHeaders(http2.HeadersFrameParam{StreamID: 1}))
				for range size >> 14 {
					f.must(f.WriteContinuation(1, false, make([]byte, 1<<14)))
				}
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, _ := start(t, reactor.Config{MaxBuffered: 1 << 20}, http1.Protocol(http1.HandlerFunc(countBody)))
			stall(t, s)
			eventually(t, func() bool { return s.Reactor.Stats().Buffered >= size })
			upload(t, goClient(t, 1), "http://"+s.Addr+"/whole", bytes.NewReader(make([]byte, size)), size)
			eventually(t, func() bool { return s.Reactor.Stats().Closed[endpoint.ReasonMemory] == 1 })
		})
	}
}

func TestHeaderThatWaitsForMemoryDoesNotTimeOut(t *testing.T) {
	const timeout, size = 300 * time.Millisecond, 900_000
	eachVersionInFakeTime(t, func(t *testing.T, client *http.Client) {
		holding := make(chan struct{})
		s, _, _ := startInMemory(t, reactor.Config{MaxBuffered: 1 << 20}, http1.Config{HeaderTimeout: timeout}.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
			countBody(w, r)
			if r.ContentLength() > 0 {
				close(holding)
				time.Sleep(2*timeout - time.Millisecond) // so that the memory comes just before a whole period ends
			}
		})))
		// A client that got SETTINGS while it wrote the header would wait for a mutex, which stops the fake clock.
		upload(t, dialFrom(t, client, s), "http://a", nil, 0)
		synctest.Wait()
		var first sync.WaitGroup
		defer first.Wait()
		first.Go(func() {
			upload(t, dialFrom(t, goClient(t, 1), s), "http://a/whole", bytes.NewReader(make([]byte, size)), size)
		})
		<-holding
		req, err := http.NewRequest(http.MethodGet, "http://a", nil)
		require.NoError(t, err)
		req.Header.Set("Token", strings.Repeat("~", 300_000))
		res, err := client.Do(req)
		require.NoError(t, err)
		defer res.Body.Close()
		assert.Equal(t, http.StatusOK, res.StatusCode)
	})
}

func TestBodyThatIsSentAfterOthersHasNotStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 200 * time.Millisecond
		s := endpointtest.Start(t, http1.Config{StallTimeout: timeout}.Protocol(http1.HandlerFunc(echo)))
		f := dialFrames(t, s).request(1, false, "POST", "/").request(3, false, "POST", "/")
		for range 30 {
			time.Sleep(timeout / 10)
			f.data(1, false, []byte("a"))
		}
		f.data(1, true, nil).answer(1, "200")
		assert.Equal(t, "/b", f.data(3, true, []byte("b")).answer(3, "200"))
	})
}

func TestServerTakesTheConfigOfItsReactor(t *testing.T) {
	srv := http1.NewServer(&http.Server{})
	srv.Reactor.MaxBuffered = -1
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	assert.ErrorContains(t, srv.Serve(l), "MaxBuffered")
}
