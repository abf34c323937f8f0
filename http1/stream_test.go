package http1_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

func TestALPNOffersWhatProtocolsSays(t *testing.T) {
	server, client := certified(t)
	chooser := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return server, nil }}
	var onlyHTTP1 http.Protocols
	onlyHTTP1.SetHTTP1(true)
	for protocols, want := range map[*http.Protocols]string{nil: "HTTP/2.0 h2", &onlyHTTP1: "HTTP/1.1 http/1.1"} {
		for _, config := range []*tls.Config{server, chooser, {Certificates: server.Certificates}} {
			s := endpointtest.Start(t, http1.Config{TLS: config, Protocols: protocols}.Protocol(http1.Std(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, r.Proto, " ", r.TLS.NegotiatedProtocol)
			}))))
			transport := &http.Transport{TLSClientConfig: client.Clone(), ForceAttemptHTTP2: true}
			res, err := (&http.Client{Transport: transport}).Get("https://" + s.Addr)
			require.NoError(t, err)
			expectRead(t, res.Body, want)
			res.Body.Close()
			transport.CloseIdleConnections()
		}
	}
	s := endpointtest.Start(t, http1.Config{Protocols: &onlyHTTP1}.Protocol(http1.HandlerFunc(echo)))
	dial(t, s).send(http2.ClientPreface).last(505)
}

func TestPrefaceMayArriveInAnyPieces(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := dial(t, serve(t, echo))
		for i := range len(http2.ClientPreface) {
			c.send(http2.ClientPreface[i : i+1])
			time.Sleep(time.Millisecond)
		}
		frame, err := http2.NewFramer(nil, c).ReadFrame()
		require.NoError(t, err)
		assert.Equal(t, http2.FrameSettings, frame.Header().Type)

		c = dial(t, serve(t, echo)).send("PR")
		time.Sleep(10 * time.Millisecond)
		assert.Equal(t, "/", c.send("OPFIND / HTTP/1.0\n\n").reply().text)
	})
}

func TestNativeHandlerSeesAStreamAsARequest(t *testing.T) {
	f := dialFrames(t, serve(t, func(w *http1.Response, r *http1.Request) {
		body, _ := r.Body()
		_, err := w.Upgrade()
		assert.Error(t, err)
		w.AddHeader("Connection", "upgrade")
		w.AddHeader("X-Text", " a\r\nb ")
		fmt.Fprintf(w, "%s|%s|%s|%s|%d.%d|%d|%s|%s|%s", r.Method(), r.Path(), r.Query(), r.Host(), r.ProtoMajor(), r.ProtoMinor(),
			r.ContentLength(), r.Header("Cookie"), body, r.Trailer("Sum"))
		w.AddTrailer("Done", "yes")
	}))
	f.request(1, false, "PUT", "/a%20b?c", "cookie", "a=1", "x", "y", "cookie", "b=2", "expect", "100-continue")
	assert.Equal(t, "100", f.header(1)[":status"])
	header := f.data(1, false, []byte("body")).headers(1, true, block("sum", "7")).header(1)
	assert.Equal(t, "a  b", header["x-text"])
	assert.NotContains(t, header, "connection")
	assert.Equal(t, "PUT|/a b|c|a|2.0|-1|a=1; b=2|body|7", string(next[*http2.DataFrame](f).Data()))
	assert.Equal(t, map[string]string{"done": "yes"}, f.header(1))
}

func TestStreamsSideBySideLoseNoByte(t *testing.T) {
	source := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(source)
	s := serveStd(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	for name, windows := range map[string]http.HTTP2Config{
		"wide":   {},
		"narrow": {MaxReceiveBufferPerConnection: 64 << 10, MaxReceiveBufferPerStream: 10_000, MaxDecoderHeaderTableSize: 1},
	} {
		client := goClient(t, 2)
		client.Transport.(*http.Transport).HTTP2 = &windows
		var streams sync.WaitGroup
		for i := range 40 {
			streams.Go(func() {
				want := source[i : i+len(source)>>(1+i%20)]
				if res, err := client.Post("http://"+s.Addr, "", bytes.NewReader(want)); assert.NoError(t, err, name) {
					defer res.Body.Close()
					got, err := io.ReadAll(res.Body)
					assert.NoError(t, err, name)
					assert.True(t, bytes.Equal(want, got), name)
				}
			})
		}
		streams.Wait()
	}
}

func TestLargerFramesAreAllowedOnceABodyFillsOneAndAreReadAsTheyArrive(t *testing.T) {
	f := dialFrames(t, serve(t, func(w *http1.Response, r *http1.Request) {
		for n, err := io.CopyN(io.Discard, r, 30_000); n > 0 && err == nil; n, err = io.CopyN(io.Discard, r, 30_000) {
			_, _ = w.WriteString("+")
			_ = w.Flush()
		}
	})).sync()
	f.request(1, false, "POST", "/").data(1, false, make([]byte, 16<<10))
	limit, _ := next[*http2.SettingsFrame](f).Value(http2.SettingMaxFrameSize)
	assert.EqualValues(t, 1<<20, limit)

	var frame bytes.Buffer
	require.NoError(t, http2.NewFramer(&frame, nil).WriteData(1, true, make([]byte, 60_000-16<<10)))
	_, err := f.conn.Write(frame.Next(20_000))
	f.must(err).header(1)
	assert.Equal(t, "+", string(next[*http2.DataFrame](f).Data()))
	_, err = f.conn.Write(frame.Bytes())
	assert.Equal(t, "+", f.must(err).body(1))
}

func TestLargeHeadersCrossInBothDirections(t *testing.T) {
	value := strings.Repeat("v", 900<<10)
	f := dialFrames(t, serveStd(t, func(w http.ResponseWriter, r *http.Request) { w.Header()["X"] = r.Header["X"] }))
	assert.True(t, f.request(1, true, "GET", "/", "x", value).header(1)["x"] == value)
}

func TestSmallerHeaderTableIsAcknowledgedInTheNextBlock(t *testing.T) {
	f := dialFrames(t, serve(t, echo), http2.Setting{ID: http2.SettingHeaderTableSize, Val: 100})
	f.ReadMetaHeaders = nil
	encoded := next[*http2.HeadersFrame](f.request(1, true, "GET", "/")).HeaderBlockFragment()
	assert.EqualValues(t, 0x20, encoded[0])
	_, err := hpack.NewDecoder(0, nil).DecodeFull(encoded)
	assert.NoError(t, err)
}

// stalling serves /deaf, which reads nothing, /flood, which writes without end, and echo.
func stalling(t *testing.T, cfg http1.Config, workers pool.Config) (*endpointtest.Server, <-chan error) {
	ended := make(chan error, 1000)
	s, _ := start(t, reactor.Config{Pool: workers}, cfg.Protocol(staller(ended)))
	return s, ended
}

func staller(ended chan<- error) http1.HandlerFunc {
	return func(w *http1.Response, r *http1.Request) {
		switch string(r.Path()) {
		case "/deaf":
			<-r.Context().Done()
			ended <- r.Context().Err()
		case "/flood":
			_, err := io.Copy(w, zeros{})
			ended <- err
		default:
			echo(w, r)
		}
	}
}

func TestStalledStreamsHoldUpNoOther(t *testing.T) {
	s, _ := stalling(t, http1.Config{HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}}, pool.Config{})
	f := dialFrames(t, s, http2.Setting{ID: http2.SettingInitialWindowSize, Val: 10})
	f.request(1, true, "GET", "/flood").header(1)
	assert.Len(t, next[*http2.DataFrame](f).Data(), 10)
	f.request(3, false, "POST", "/deaf").data(3, false, make([]byte, 32<<10))
	assert.Equal(t, "/ab", f.request(201, false, "POST", "/").data(201, true, []byte("ab")).answer(201, "200"))
	f.must(f.WriteWindowUpdate(1, 7))
	assert.Len(t, next[*http2.DataFrame](f).Data(), 7)
	f.data(3, false, make([]byte, 32<<10+1)).expectReset(3, http2.ErrCodeFlowControl)
}

func TestControlFramesAreReadWhileHandlersOutnumberThePool(t *testing.T) {
	s, ended := stalling(t, http1.Config{}, pool.Fixed(1))
	f := dialFrames(t, s)
	for id := uint32(1); id < 2*250; id += 2 {
		f.request(id, true, "GET", "/deaf")
	}
	f.sync().must(f.WriteRSTStream(1, http2.ErrCodeCancel))
	assert.ErrorIs(t, receive(t, ended), context.Canceled)
}

func TestEveryEndOfTheClientReachesWaitingHandlers(t *testing.T) {
	for name, end := range map[string]func(*framer){
		"RST_STREAM": func(f *framer) {
			f.must(f.WriteRSTStream(1, http2.ErrCodeCancel)).must(f.WriteRSTStream(3, http2.ErrCodeCancel))
		},
		"FIN":        func(f *framer) { f.must(f.conn.CloseWrite()) },
		"reset":      func(f *framer) { endpointtest.Reset(f.t, f.conn) },
		"bad frame":  func(f *framer) { f.must(f.WriteRawFrame(http2.FramePing, 0, 0, nil)) },
		"long frame": func(f *framer) { f.must(f.WriteRawFrame(http2.FrameData, 0, 1, make([]byte, 20<<10))) },
		"half a frame": func(f *framer) {
			_, err := f.conn.Write([]byte{0, 0})
			f.must(err).must(f.conn.CloseWrite())
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, ended := stalling(t, http1.Config{}, pool.Config{})
			f := dialFrames(t, s, http2.Setting{ID: http2.SettingInitialWindowSize})
			f.request(1, true, "GET", "/deaf").request(3, true, "GET", "/flood").header(3)
			end(f)
			assert.Error(t, receive(t, ended))
			assert.Error(t, receive(t, ended))
		})
	}
}

func TestBodyThatArrivedWholeOutlastsItsClient(t *testing.T) {
	for name, leave := range map[string]func(*framer){
		"RST_STREAM": func(f *framer) { f.cancel(1) },
		"reset":      func(f *framer) { endpointtest.Reset(f.t, f.conn) },
	} {
		t.Run(name, func(t *testing.T) {
			bodies := make(chan string, 1)
			onBoth(t, func(w http.ResponseWriter, r *http.Request) {
				w.(http.Flusher).Flush()
				<-r.Context().Done()
				body, err := io.ReadAll(r.Body)
				assert.NoError(t, err)
				bodies <- string(body)
			}, func(t *testing.T, s *endpointtest.Server) {
				f := dialFrames(t, s)
				f.request(1, false, "POST", "/").data(1, true, []byte("whole")).header(1)
				leave(f.sync())
				assert.Equal(t, "whole", receive(t, bodies))
			})
		})
	}
}

func TestRequestsBeforeAHalfCloseAreAnswered(t *testing.T) {
	f := dialFrames(t, serve(t, echo))
	body := make([]byte, 60_000)
	f.request(1, false, "POST", "/").data(1, true, body).must(f.conn.CloseWrite())
	assert.Len(t, f.answer(1, "200"), 1+len(body))
	f.expectEOF()
}

func TestEarlyAnswerLetsTheRequestFinishOrStopsIt(t *testing.T) {
	f := dialFrames(t, serve(t, func(w *http1.Response, _ *http1.Request) { w.SetStatus(403) }))
	f.request(1, false, "POST", "/", "content-length", "10000000").header(1)
	f.expectReset(1, http2.ErrCodeNo).data(1, false, []byte("on its way")).headers(1, true, block("x", "y")).sync()
	f.request(3, false, "POST", "/").header(3)
	f.expectReset(3, http2.ErrCodeNo)
	f.request(5, false, "POST", "/", "content-length", "10000000").header(5)
	f.data(5, true, []byte("cut short")).sync()
}

func TestAnswerToHEADEndsItsStreamAndTheHandlersContext(t *testing.T) {
	ended := make(chan struct{})
	onBoth(t, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		ended <- struct{}{}
	}, func(t *testing.T, s *endpointtest.Server) {
		assert.True(t, next[*http2.MetaHeadersFrame](dialFrames(t, s).request(1, true, "HEAD", "/")).StreamEnded())
		receive(t, ended)
	})
}

func TestPanicCostsOnlyItsStream(t *testing.T) {
	s, logged := start(t, reactor.Config{}, http1.Protocol(http1.Std(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/late":
			w.(http.Flusher).Flush()
		case "/abort":
			panic(http.ErrAbortHandler)
		}
		panic("expected by the test")
	}))))
	f := dialFrames(t, s)
	f.request(1, true, "GET", "/").answer(1, "500")
	f.request(3, true, "GET", "/late").header(3)
	f.expectReset(3, http2.ErrCodeInternal)
	f.request(5, true, "GET", "/abort").expectReset(5, http2.ErrCodeInternal).sync()
	assert.Contains(t, logged.String(), "TestPanicCostsOnlyItsStream")
	assert.EqualValues(t, 2, s.Reactor.Stats().Panics)
}

func TestClosingTheBodyInterruptsItsReader(t *testing.T) {
	f := dialFrames(t, serveStd(t, func(w http.ResponseWriter, r *http.Request) {
		time.AfterFunc(10*time.Millisecond, func() { r.Body.Close() })
		_, err := io.ReadAll(r.Body)
		fmt.Fprint(w, err)
	}))
	assert.Equal(t, http.ErrBodyReadAfterClose.Error(), f.request(1, false, "POST", "/").answer(1, "200"))
}

func TestShutdownSendsGoAwayAndFinishesAcceptedStreams(t *testing.T) {
	s := serve(t, echo)
	f, deaf := dialFrames(t, s).request(1, false, "POST", "/one").sync(), dialFrames(t, s).sync()
	done := shutDown(t, s)

	assert.EqualValues(t, 1<<31-1, next[*http2.GoAwayFrame](f).LastStreamID)
	ping := next[*http2.PingFrame](f).Data
	f.request(3, false, "POST", "/in-flight").must(f.WritePing(true, ping))
	assert.EqualValues(t, 3, next[*http2.GoAwayFrame](f).LastStreamID)
	f.request(5, true, "GET", "/late").expectReset(5, http2.ErrCodeRefusedStream)
	assert.Equal(t, "/in-flight", f.data(3, true, nil).answer(3, "200"))
	assert.Equal(t, "/one!", f.data(1, true, []byte("!")).answer(1, "200"))
	f.expectEOF()

	next[*http2.GoAwayFrame](deaf)
	next[*http2.PingFrame](deaf)
	deaf.expectGoAway(http2.ErrCodeNo)
	assert.NoError(t, receive(t, done))
}

func TestResponseTrailersAreThoseOfNetHTTP(t *testing.T) {
	onBoth(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Trailer"] = []string{"Twice", "twice, Both, Content-Type"}
		w.WriteHeader(http.StatusOK)
		for _, key := range []string{"Twice", "Both", "Content-Type", "Unannounced"} {
			w.Header().Set(key, "plain")
		}
		for _, name := range []string{"both", "Late", "Authorization", "If-Match", "Content-Length"} {
			w.Header().Set(http.TrailerPrefix+name, "prefixed")
		}
	}, func(t *testing.T, s *endpointtest.Server) {
		f := dialFrames(t, s).request(1, true, "GET", "/")
		f.header(1)
		assert.ElementsMatch(t, []hpack.HeaderField{
			{Name: "twice", Value: "plain"}, {Name: "both", Value: "prefixed"}, {Name: "late", Value: "prefixed"},
		}, next[*http2.MetaHeadersFrame](f).Fields)
	})
}

func TestRequestTrailersAreThoseOfNetHTTP(t *testing.T) {
	onBoth(t, func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.ReadAll(r.Body); err == nil {
			fmt.Fprint(w, r.Trailer)
		}
	}, func(t *testing.T, s *endpointtest.Server) {
		send := func(announced string, trailer ...string) *framer {
			return dialFrames(t, s).request(1, false, "POST", "/", "trailer", announced).headers(1, true, block(trailer...))
		}
		assert.Equal(t, "map[A:[1 2] B:[]]", send("a, B, Content-Length", "a", "1", "c", "3", "a", "2").answer(1, "200"))
		assert.Equal(t, "map[]", send("Trailer", "a", "1", "authorization", "late").answer(1, "200"))
		send("Authorization", "authorization", "late").expectReset(1, http2.ErrCodeProtocol)
		send("A", "a", "1", "if-match", "late").expectReset(1, http2.ErrCodeProtocol)
	})
}

func TestNativeHandlerGetsNoForbiddenTrailer(t *testing.T) {
	f := dialFrames(t, serve(t, func(w *http1.Response, r *http1.Request) {
		_, _ = r.Body()
		fmt.Fprintf(w, "%s|%s", r.Trailer("Sum"), r.Trailer("Authorization"))
	}))
	assert.Equal(t, "7|", f.request(1, false, "POST", "/").headers(1, true, block("authorization", "late", "sum", "7")).answer(1, "200"))
}

func TestAuthorityMayBeASocketsPath(t *testing.T) {
	onBoth(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Host) }, func(t *testing.T, s *endpointtest.Server) {
		for _, name := range []string{":authority", "host"} {
			f := dialFrames(t, s).headers(1, true, block(":method", "GET", ":scheme", "http", ":path", "/", name, "/run/my app/grpc.sock"))
			assert.Equal(t, "/run/my app/grpc.sock", f.answer(1, "200"))
		}
	})
}
