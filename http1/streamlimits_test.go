package http1_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

func TestMalformedRequestCostsOnlyItsStream(t *testing.T) {
	f, id := dialFrames(t, serve(t, echo)), uint32(1)
	for _, bad := range [][]byte{
		requestBlock("GET", "/", "Upper", "a"), requestBlock("GET", "/", "x", "a\r\nb"), requestBlock("GET", "/", "a:b", "c"),
		requestBlock("GET", "/", "transfer-encoding", "chunked"), requestBlock("GET", "/", "content-length", "1"),
		requestBlock("GET", "/", "content-length", "+0"), requestBlock("GET", "/", ":path", "/"), requestBlock("GET /", "/"),
		requestBlock("CONNECT", "/"), block(":method", "GET"), block(":method", "GET", ":scheme", "ftp", ":path", "/"),
		block(":method", "GET", ":scheme", "http", ":path", "/", ":authority", "u@a"),
		block(":method", "GET", ":scheme", "http", ":path", "/", "host", "u@a"),
	} {
		f.headers(id, true, bad).expectReset(id, http2.ErrCodeProtocol)
		id += 2
	}
	for _, path := range []string{"/%zz", "http://b/", "/a\tb"} {
		f.request(id, true, "GET", path).answer(id, "400")
		id += 2
	}
	assert.Equal(t, "/", f.request(id, true, "GET", "/").answer(id, "200"))
}

func TestRequestLimitsApplyToStreams(t *testing.T) {
	cfg := http1.Config{MaxRequestLine: 100, MaxHeaderBytes: 1000, MaxHeaderFields: 2, MaxBodyBytes: 3}
	eachFace(t, cfg, func(t *testing.T, s *endpointtest.Server) {
		f := dialFrames(t, s)
		f.request(1, true, "GET", "/"+strings.Repeat("a", 100)).answer(1, "414")
		f.request(3, true, "GET", "/", "x", strings.Repeat("a", 2000)).answer(3, "431")
		f.request(5, true, "GET", "/", "x", "", "y", "", "z", "").answer(5, "431")
		f.request(7, false, "PUT", "/").data(7, true, []byte("abcd")).answer(7, "413")
		f.request(9, false, "PUT", "/", "x", "", "y", "").data(9, true, []byte("abc")).answer(9, "200")
		f.request(11, false, "PUT", "/", "content-length", "4").answer(11, "413")
	})
}

// oneAtATime allows one stream, and reports each handler's path. That of /stuck ignores its context until release.
func oneAtATime(t *testing.T) (f *framer, entered <-chan string, release func()) {
	paths := make(chan string, 2000)
	stuck, release := context.WithCancel(t.Context())
	cfg := http1.Config{HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 1}}
	return dialFrames(t, endpointtest.Start(t, cfg.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		paths <- string(r.Path())
		if string(r.Path()) == "/stuck" {
			_ = w.Flush()
			<-stuck.Done()
		}
		echo(w, r)
	})))), paths, release
}

func (f *framer) cancel(id uint32) *framer { return f.must(f.WriteRSTStream(id, http2.ErrCodeCancel)) }

func TestRequestWaitsForTheHandlerOfAClosedStream(t *testing.T) {
	for name, closeFirst := range map[string]func(*framer){
		"by the client": func(f *framer) {
			f.request(1, true, "GET", "/stuck").header(1)
			f.cancel(1)
		},
		"by the server": func(f *framer) {
			f.request(1, true, "GET", "/stuck").header(1)
			f.must(f.WriteWindowUpdate(1, 0)).expectReset(1, http2.ErrCodeProtocol)
		},
		"by the answer to HEAD": func(f *framer) { f.request(1, true, "HEAD", "/stuck").header(1) },
	} {
		t.Run(name, func(t *testing.T) {
			f, entered, release := oneAtATime(t)
			closeFirst(f)
			assert.Equal(t, "/stuck", receive(t, entered))
			f.request(3, true, "GET", "/cancelled").sync().cancel(3)
			f.request(5, false, "POST", "/waits").data(5, true, []byte("!"))
			f.request(7, true, "GET", "/").expectReset(7, http2.ErrCodeRefusedStream).sync()
			assert.Empty(t, entered)
			f.must(f.conn.CloseWrite())
			release()
			assert.Equal(t, "/waits!", f.answer(5, "200"))
			assert.Equal(t, "/waits", receive(t, entered))
			f.expectEOF()
		})
	}
}

func TestPlaceIsFreeOnceTheClientSeesItsStreamEnd(t *testing.T) {
	f, _, release := oneAtATime(t)
	defer release()
	for id := uint32(1); id < 2*1000; id += 2 {
		f.request(id, true, "GET", "/").answer(id, "200")
	}
}

func TestCallsThatTimeOutBehindAStuckHandlerAreNoFlood(t *testing.T) {
	f, entered, release := oneAtATime(t)
	f.request(1, true, "GET", "/stuck").header(1)
	id := uint32(1)
	for range 3000 {
		require.NoError(t, f.conn.SetDeadline(time.Now().Add(testkit.Patience)))
		f.together(func() {
			for range 5 { // The server reads so late that only the last of these is still wanted.
				f.cancel(id).request(id+2, true, "GET", "/")
				id += 2
			}
		}).sync()
	}
	assert.Len(t, entered, 1)
	release()
	assert.Equal(t, "/", f.answer(id, "200"))
}

func TestFloodsOfCheapFramesAreRefused(t *testing.T) {
	for name, write := range map[string]func(f *framer, id uint32) error{
		"resets": func(f *framer, id uint32) error {
			return f.request(id, true, "GET", "/").WriteRSTStream(id, http2.ErrCodeCancel)
		},
		"repeated resets": func(f *framer, _ uint32) error { return f.WriteRSTStream(1, http2.ErrCodeCancel) },
		"provoked resets": func(f *framer, id uint32) error {
			return f.request(id, true, "GET", "/").WriteWindowUpdate(id, 0)
		},
		"refused streams": func(f *framer, id uint32) error { f.request(id, true, "GET", "/deaf"); return nil },
		"pings":           func(f *framer, _ uint32) error { return f.WritePing(false, [8]byte{}) },
		"settings":        func(f *framer, _ uint32) error { return f.WriteSettings() },
		"empty data":      func(f *framer, _ uint32) error { return f.WriteData(1, false, nil) },
		"priorities":      func(f *framer, id uint32) error { return f.WritePriority(id, http2.PriorityParam{}) },
		"unknown frames":  func(f *framer, _ uint32) error { return f.WriteRawFrame(99, 0, 0, nil) },
		"continuations": func(f *framer, id uint32) error {
			if id == 3 {
				return f.WriteHeaders(http2.HeadersFrameParam{StreamID: 3})
			}
			return f.WriteContinuation(3, false, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, logged := start(t, reactor.Config{}, http1.Protocol(http1.HandlerFunc(func(_ *http1.Response, r *http1.Request) { <-r.Context().Done() })))
			f := dialFrames(t, s).request(1, false, "POST", "/")
			f.together(func() {
				for i := range uint32(10_000) {
					f.must(write(f, 3+2*i))
				}
			})
			assert.Contains(t, f.expectGoAway(http2.ErrCodeEnhanceYourCalm), "too many")
			closedAs(t, s.Reactor, logged, endpoint.ReasonBadInput, "ENHANCE_YOUR_CALM")
		})
	}
}

func TestCancellingAndPingingInStepWithRequestsIsNoFlood(t *testing.T) {
	entered := make(chan struct{})
	f := dialFrames(t, serve(t, func(_ *http1.Response, r *http1.Request) {
		entered <- struct{}{}
		<-r.Context().Done()
	}))
	for id := uint32(1); id < 2*5000; id += 2 {
		require.NoError(t, f.conn.SetDeadline(time.Now().Add(testkit.Patience)))
		f.request(id, true, "GET", "/")
		<-entered
		f.must(f.WriteRSTStream(id, http2.ErrCodeCancel)).sync()
	}
}

func TestHeadersThatExpandAreBoundedAcrossStreams(t *testing.T) {
	s, _ := start(t, reactor.Config{MaxBuffered: 12 << 20}, http1.Protocol(http1.HandlerFunc(func(_ *http1.Response, r *http1.Request) { <-r.Context().Done() })))
	f := dialFrames(t, s)
	for id := uint32(1); id < 2*10; id += 2 {
		f.headers(id, true, megabyteBlock(t))
	}
	f.expectReset(19, http2.ErrCodeRefusedStream)
}

// megabyteBlock is a request of 4 KiB whose header decodes to a megabyte.
func megabyteBlock(t *testing.T) []byte {
	encoded := bytes.NewBuffer(requestBlock("GET", "/"))
	encoder := hpack.NewEncoder(encoded)
	for range 250 { // each but the first is one byte
		require.NoError(t, encoder.WriteField(hpack.HeaderField{Name: "x", Value: strings.Repeat("a", 4000)}))
	}
	return encoded.Bytes()
}

func TestLargeHeadersAreServedWhileThereIsMemory(t *testing.T) {
	for name, c := range map[string]struct {
		limit  int64
		cancel bool
	}{"open": {256 << 20, false}, "cancelled": {12 << 20, true}} {
		t.Run(name, func(t *testing.T) {
			entered := make(chan struct{})
			s, _ := start(t, reactor.Config{MaxBuffered: c.limit}, http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
				if r.Header("x") == nil {
					echo(w, r)
					return
				}
				entered <- struct{}{}
				<-t.Context().Done()
			})))
			f := dialFrames(t, s)
			for id := uint32(1); id < 2*9; id += 2 {
				f.headers(id, true, megabyteBlock(t))
				receive(t, entered)
				if c.cancel {
					f.cancel(id)
				}
			}
			assert.Equal(t, "/", f.request(19, true, "GET", "/").answer(19, "200"))
		})
	}
}

func TestStalledStreamsTimeOutOneByOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const short = 100 * time.Millisecond
		ended := make(chan error, 10)
		s := endpointtest.Start(t, http1.Config{StallTimeout: short, WriteTimeout: short}.Protocol(staller(ended)))
		f := dialFrames(t, s, http2.Setting{ID: http2.SettingInitialWindowSize, Val: 100})
		f.request(1, false, "POST", "/", "content-type", "application/grpc")
		f.request(3, false, "POST", "/").answer(3, "408")
		f.expectReset(3, http2.ErrCodeNo).request(5, true, "GET", "/flood").header(5)
		next[*http2.DataFrame](f)
		next[*http2.PingFrame](f)
		f.expectReset(5, http2.ErrCodeCancel)
		assert.ErrorIs(t, receive(t, ended), os.ErrDeadlineExceeded)
		assert.Equal(t, "/a call may pause", f.data(1, true, []byte("a call may pause")).answer(1, "200"))

		// Here it is the connection's window that stays shut.
		f = dialFrames(t, s, http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30})
		f.request(1, true, "GET", "/flood").request(3, true, "GET", "/flood")
		assert.ErrorIs(t, receive(t, ended), endpoint.ErrWriteTimeout)
		assert.ErrorIs(t, receive(t, ended), endpoint.ErrWriteTimeout)
	})
}

func TestStreamWithNoDeadlineDoesNotKeepThoseBehindItFromTimingOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended := make(chan string, 2)
		cfg := http1.Config{WriteTimeout: 50 * time.Millisecond}
		f := dialFrames(t, endpointtest.Start(t, cfg.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
			if string(r.Path()) == "/patient" {
				w.SetWriteDeadline(time.Time{})
			}
			_, _ = w.Write(make([]byte, 100_000))
			ended <- string(r.Path())
		}))), http2.Setting{ID: http2.SettingInitialWindowSize, Val: 1 << 30})
		f.request(1, true, "GET", "/patient").header(1)
		for window := 1<<16 - 1; window > 0; {
			window -= len(next[*http2.DataFrame](f).Data())
		}
		f.request(3, true, "GET", "/plain").header(3)
		next[*http2.PingFrame](f)
		f.expectReset(3, http2.ErrCodeCancel)
		assert.Equal(t, "/plain", receive(t, ended))
		assert.Len(t, f.must(f.WriteWindowUpdate(0, 1<<20)).body(1), 100_000-(1<<16-1))
	})
}

func TestConnectionTimeoutsSayGoAway(t *testing.T) {
	const short = 100 * time.Millisecond
	for name, c := range map[string]struct {
		cfg    http1.Config
		send   func(*framer)
		reason endpoint.Reason
	}{
		"idle": {http1.Config{IdleTimeout: short}, func(f *framer) {
			assert.EqualValues(t, 1<<31-1, next[*http2.GoAwayFrame](f).LastStreamID)
			ping := next[*http2.PingFrame](f).Data
			assert.Equal(t, "/on-its-way", f.request(1, true, "GET", "/on-its-way").answer(1, "200"))
			f.must(f.WritePing(true, ping))
		}, endpoint.ReasonIdle},
		"idle but for pings": {http1.Config{IdleTimeout: short}, func(f *framer) {
			for warned := false; !warned; time.Sleep(short / 10) {
				f.must(f.WritePing(false, [8]byte{}))
				_, warned = next[http2.Frame](f).(*http2.GoAwayFrame)
			}
		}, endpoint.ReasonIdle},
		"header": {http1.Config{HeaderTimeout: short}, func(f *framer) {
			f.must(f.WriteHeaders(http2.HeadersFrameParam{StreamID: 1}))
		}, endpoint.ReasonTimeout},
		"ping": {http1.Config{HTTP2: &http.HTTP2Config{SendPingTimeout: short, PingTimeout: 5 * short}}, func(f *framer) {
			f.request(1, false, "POST", "/")
			for range 2 {
				f.must(f.WritePing(true, next[*http2.PingFrame](f).Data))
			}
		}, endpoint.ReasonIdle},
	} {
		t.Run(name, inFakeTime(func(t *testing.T) {
			s, r, logged := startInMemory(t, reactor.Config{}, c.cfg.Protocol(http1.HandlerFunc(echo)))
			f := dialFrames(t, s)
			c.send(f)
			f.expectGoAway(http2.ErrCodeNo)
			closedAs(t, r, logged, c.reason, "")
		}))
	}
}

func TestClientThatDoesNotReadIsNotReadEither(t *testing.T) {
	s := serve(t, func(w *http1.Response, _ *http1.Request) { w.AddHeader("X", strings.Repeat("~", 16<<10)) })
	f, before := dialFrames(t, s), liveHeap()
	const requests = 2000 // so few that refusing them all would be no flood
	for id := uint32(1); id < 2*requests; id += 2 {
		f.request(id, true, "GET", "/")
		if id%100 == 1 {
			time.Sleep(2 * time.Millisecond)
		}
	}
	for held := int64(-1); held != s.Reactor.Stats().Buffered; time.Sleep(50 * time.Millisecond) {
		held = s.Reactor.Stats().Buffered
		require.Less(t, held, int64(12<<20), "the responses are 32 MB")
	}
	// Handlers that are still running hold several copies of their header, and leave garbage.
	eventually(t, func() bool { return liveHeap()-before < 12<<20 })
	for answered := 0; answered < requests; {
		if next[http2.Frame](f).Header().StreamID != 0 {
			answered++
		}
	}
}

func TestConnectionBufferBoundsUnreadBodies(t *testing.T) {
	const limit, first = 100 << 10, 60 << 10
	s, _ := stalling(t, http1.Config{HTTP2: &http.HTTP2Config{MaxReceiveBufferPerConnection: limit}}, pool.Config{})
	f := dialFrames(t, s).request(1, false, "POST", "/deaf").data(1, false, make([]byte, first))
	f.request(3, false, "POST", "/deaf", "content-length", "65000")
	// The steps in which the window opens depend on how the server's reads fall, so send only what has been granted.
	for sent, granted := first, 1<<16-1; sent < limit; sent = granted {
		if update := next[*http2.WindowUpdateFrame](f); update.StreamID == 0 {
			granted += int(update.Increment)
		}
		require.LessOrEqual(t, granted, limit)
		if granted > sent {
			f.data(3, false, make([]byte, granted-sent))
		}
	}
	f.sync().data(3, false, []byte("!")).expectGoAway(http2.ErrCodeFlowControl)
}

func TestDeadlinesOfAStream(t *testing.T) {
	failed := make(chan error, 1)
	f := dialFrames(t, serve(t, func(w *http1.Response, r *http1.Request) {
		soon := time.Now().Add(20 * time.Millisecond)
		if r.ContentLength() != 0 {
			r.SetReadDeadline(soon)
			_, err := io.ReadAll(r)
			failed <- err
		} else {
			w.SetWriteDeadline(soon)
			<-r.Context().Done()
			failed <- context.Cause(r.Context())
		}
	}))
	f.request(1, true, "GET", "/").expectReset(1, http2.ErrCodeInternal)
	assert.ErrorIs(t, receive(t, failed), context.Canceled)
	f.request(3, false, "POST", "/").answer(3, "408")
	assert.ErrorIs(t, receive(t, failed), os.ErrDeadlineExceeded)
}
