package http1_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

// reference serves h with net/http, in both versions.
func reference(t *testing.T, h http.HandlerFunc) *endpointtest.Server {
	s := httptest.NewUnstartedServer(h)
	s.Config.ErrorLog, s.Config.Protocols = log.New(io.Discard, "", 0), new(http.Protocols)
	s.Config.Protocols.SetHTTP1(true)
	s.Config.Protocols.SetUnencryptedHTTP2(true)
	s.Start()
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return &endpointtest.Server{Addr: s.Listener.Addr().String()}
}

// onBoth runs a test against net/http, which shows that it asks for the right thing, and against Std.
func onBoth(t *testing.T, h http.HandlerFunc, test func(*testing.T, *endpointtest.Server)) {
	t.Run("reference", func(t *testing.T) { test(t, reference(t, h)) })
	t.Run("wharf", func(t *testing.T) { test(t, serveStd(t, h)) })
}

func TestRequestsThatNetHTTPTakesAreTaken(t *testing.T) {
	describe := func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %d %s %d %.100q %q %v", r.Method, len(r.URL.String()), r.Host, len(r.Header), r.Header["X"], body, err)
	}
	theirs, ours := reference(t, describe), serveStd(t, describe)
	var many strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&many, "X-%d: a\r\n", i)
	}
	for name, request := range map[string]string{
		"long query":        getPath("/?" + strings.Repeat("q", 1<<20)),
		"long field":        post + "X: " + strings.Repeat("a", 1<<20) + "\r\n\r\n",
		"many fields":       post + many.String() + "\r\n",
		"folded field":      post + "X: a \r\n\tb\r\n  c: d\r\nY: e\r\n\r\n",
		"same length twice": post + "Content-Length: 1\r\nContent-Length: 1\r\n\r\na",
		"padded chunk size": chunkPost + "1 \t\r\na\r\n0  \r\n\r\n",
		"loose extensions":  chunkPost + "1;\r\na\r\n1;a=b c,d=" + strings.Repeat("e", 3000) + "\r\nb\r\n0\r\n\r\n",
		"fragment":          getPath("/a#b"),
		"user in target":    getPath("http://u:p@b/"),
		"star":              getPath("*"),
		"bare IPv6 host":    "GET / HTTP/1.1\r\nHost: ::1\r\n\r\n",
	} {
		want := transcript(t, theirs, request)
		require.Contains(t, want[0], "200 OK", name)
		assert.Equal(t, want, transcript(t, ours, request), name)
	}
}

// framings are handlers whose framing depends on more than their bytes.
var framings = map[string]http.HandlerFunc{
	"late trailer": func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(make([]byte, 10_000))
		w.Header().Set(http.TrailerPrefix+"Sum", "1")
	},
	"nil length": func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Length"] = nil
		_, _ = io.WriteString(w, "short")
	},
	"around the buffer's size": func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(make([]byte, 2047*r.ProtoMajor+len(r.URL.RawQuery)))
	},
	"copy": func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.CopyN(w, zeros{}, int64(510+len(r.URL.RawQuery)))
	},
	"unknown status": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(599) },
	"keep-alive":     func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "keep-alive") },
	"chunked beside a length": func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Transfer-Encoding", "chunked")
		w.Header().Set("Content-Length", "2")
		_, _ = io.WriteString(w, "ab")
	},
	"identity": func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Transfer-Encoding", "identity")
		_, _ = io.WriteString(w, "ab")
	},
}

func TestFramingIsAsUnderNetHTTP(t *testing.T) {
	for name, h := range framings {
		theirs, ours := reference(t, h), serveStd(t, h)
		for _, path := range []string{"/", "/?1", "/?12", "/?123"} {
			assert.Equal(t, transcript(t, theirs, getPath(path)), transcript(t, ours, getPath(path)), "%s %s", name, path)
			assert.Equal(t, streamTranscript(t, theirs, "GET", path), streamTranscript(t, ours, "GET", path), "HTTP/2 %s %s", name, path)
		}
	}
}

func TestHandlersTransferCodingReachesTheClient(t *testing.T) {
	s := serveStd(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Transfer-Encoding", "gzip")
		w.Header()["Date"] = nil
		_, _ = io.WriteString(w, "zz")
	})
	dial(t, s).send(get).expect("HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nzz\r\n0\r\n\r\n")
	assert.Equal(t, "gzip", dial(t, s).send("GET / HTTP/1.0\r\n\r\n").last(200).Header.Get("Content-Encoding"))
	assert.Equal(t, "gzip", dialFrames(t, s).request(1, true, "GET", "/").header(1)["content-encoding"])
}

func TestLiveOutputReachesTheClientWithoutAFlush(t *testing.T) {
	feed := func(ctx context.Context, w io.Writer) {
		for range 200 {
			_, _ = w.Write(make([]byte, 100))
		}
		<-ctx.Done()
	}
	copyLive := func(ctx context.Context, w io.Writer) {
		out, in := io.Pipe()
		go func() {
			feed(ctx, in)
			in.Close()
		}()
		_, _ = io.Copy(w, out)
		out.Close()
	}
	for name, s := range map[string]*endpointtest.Server{
		"writes":      serveStd(t, func(w http.ResponseWriter, r *http.Request) { feed(r.Context(), w) }),
		"copy":        serveStd(t, func(w http.ResponseWriter, r *http.Request) { copyLive(r.Context(), w) }),
		"native copy": serve(t, func(w *http1.Response, r *http1.Request) { copyLive(r.Context(), w) }),
	} {
		eachVersion(t, func(t *testing.T, client *http.Client) {
			res, err := client.Get("http://" + s.Addr)
			require.NoError(t, err, name)
			defer res.Body.Close()
			_, err = io.ReadFull(res.Body, make([]byte, 15_000))
			assert.NoError(t, err, name)
		})
	}
}

func TestCloseNotifyReportsADepartedClient(t *testing.T) {
	left := make(chan bool)
	s := serveStd(t, func(w http.ResponseWriter, _ *http.Request) {
		gone := w.(http.CloseNotifier).CloseNotify() //nolint:staticcheck // frameworks still use it
		w.(http.Flusher).Flush()
		left <- <-gone
	})
	eachVersion(t, func(t *testing.T, client *http.Client) {
		res, err := client.Get("http://" + s.Addr)
		require.NoError(t, err)
		res.Body.Close()
		assert.True(t, receive(t, left))
	})
}

func TestHalfCloseEndsTheContextOnlyOnceTheBodyIsRead(t *testing.T) {
	onBoth(t, func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-time.After(100 * time.Millisecond):
		case <-r.Context().Done():
		}
		fmt.Fprint(w, r.Context().Err(), " ")
		_, _ = io.Copy(w, r.Body)
		<-r.Context().Done()
	}, func(t *testing.T, s *endpointtest.Server) {
		for _, request := range []string{post + "Content-Length: 2\r\n\r\nab", chunkPost + "2\r\nab\r\n0\r\n\r\n"} {
			c := dial(t, s).send(request)
			require.NoError(t, c.CloseWrite())
			assert.Equal(t, "<nil> ab", c.reply().text)
		}
	})
}

func TestHandlersDeadlinesOutrankTheTimeoutsForOneRequest(t *testing.T) {
	const short, size = 50 * time.Millisecond, 32 << 20
	p := http1.Config{StallTimeout: short, WriteTimeout: short}.Protocol(http1.Std(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		if r.URL.Path == "/patient" {
			assert.NoError(t, control.SetReadDeadline(time.Now().Add(time.Hour)))
			assert.NoError(t, control.SetWriteDeadline(time.Time{}))
		}
		if _, err := io.ReadAll(r.Body); err == nil {
			_, _ = io.CopyN(w, zeros{}, size)
		}
	})))
	eachVersionInFakeTime(t, func(t *testing.T, client *http.Client) {
		dialFrom(t, client, endpointtest.Start(t, p))
		upload := func(path string) *http.Response {
			out, in := io.Pipe()
			defer time.AfterFunc(6*short, func() { in.Close() }).Stop()
			defer in.Close()
			res, err := client.Post("http://a"+path, "", io.MultiReader(strings.NewReader("a"), out))
			require.NoError(t, err)
			t.Cleanup(func() { res.Body.Close() })
			return res
		}
		res := upload("/patient")
		time.Sleep(6 * short)
		n, err := io.Copy(io.Discard, res.Body)
		require.NoError(t, err)
		assert.EqualValues(t, size, n)
		assert.Equal(t, http.StatusRequestTimeout, upload("/").StatusCode)
	})
}

func TestMissedWriteDeadlineLeavesNoHoleInTheBody(t *testing.T) {
	onBoth(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		for i, deadline := range []time.Duration{time.Minute, -time.Minute, time.Minute} {
			_ = control.SetWriteDeadline(time.Now().Add(deadline))
			fmt.Fprint(w, i)
			if i != 1 || r.URL.Path == "/missed" {
				_ = control.Flush()
			}
		}
	}, func(t *testing.T, s *endpointtest.Server) {
		body, err := io.ReadAll(dial(t, s).send(getPath("/missed")).head(http.MethodGet).Body)
		assert.Equal(t, "0", string(body))
		assert.Error(t, err)
		assert.Equal(t, "012", dial(t, s).send(getPath("/moved-in-time")).reply().text)
	})
}

func TestWriteBeyondTheDeclaredLengthLeavesNoHoleInTheBody(t *testing.T) {
	s := serveStd(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "3")
		for _, piece := range []string{"a", "too long", "cd"} {
			_, _ = io.WriteString(w, piece)
		}
	})
	eachVersion(t, func(t *testing.T, client *http.Client) {
		res, err := client.Get("http://" + s.Addr)
		if err == nil {
			defer res.Body.Close()
			_, err = io.ReadAll(res.Body)
		}
		assert.Error(t, err)
	})
}

func TestUnreadUploadNeverClosesAConnectionThatWasPromised(t *testing.T) {
	const long = 1 << 20
	s := serveStd(t, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/refuse":
			w.Header().Set("Connection", "close")
			return
		case "/duplex":
			assert.NoError(t, http.NewResponseController(w).EnableFullDuplex())
		}
		w.(http.Flusher).Flush()
	})
	upload := func(path string, size int) *client {
		return dial(t, s).send(fmt.Sprintf("POST %s HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\na", path, size))
	}
	upload("/", long).last(200)
	upload("/refuse", 100).last(200)
	for path, size := range map[string]int{"/": 100, "/duplex": long} {
		c := upload(path, size)
		assert.False(t, c.reply().Close)
		assert.Equal(t, 200, c.send(strings.Repeat("b", size-1)+get).reply().StatusCode)
	}
}

func TestHijackGivesTheBareConnectionWhateverHadArrived(t *testing.T) {
	hijack := http1.Std(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			defer conn.Close()
			w.WriteHeader(0) // as middleware does that has recorded no status
			early, _ := buffered.Peek(buffered.Reader.Buffered())
			fmt.Fprintf(conn, "%T %s", conn, early)
		}
	}))
	serverTLS, clientTLS := certified(t)
	clientTLS.NextProtos = nil
	plain, secure := endpointtest.Start(t, http1.Protocol(hijack)), endpointtest.Start(t, http1.Config{TLS: serverTLS}.Protocol(hijack))
	for request, early := range map[string]string{get: "", get + "early": "early", post + "Content-Length: 2\r\n\r\nabc": "abc"} {
		assert.Equal(t, "*net.TCPConn "+early, dial(t, plain).send(request).rest())
		conn := tls.Client(secure.Dial(t), clientTLS)
		_, err := io.WriteString(conn, request)
		require.NoError(t, err)
		expectRead(t, conn, "*tls.Conn "+early)
	}
}

func TestDeadlinesReachAHijackedConnection(t *testing.T) {
	onBoth(t, func(w http.ResponseWriter, _ *http.Request) {
		control := http.NewResponseController(w)
		if conn, _, err := control.Hijack(); assert.NoError(t, err) {
			defer conn.Close()
			assert.NoError(t, control.SetReadDeadline(time.Now()))
			_, err = conn.Read(make([]byte, 1))
			assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		}
	}, func(t *testing.T, s *endpointtest.Server) { assert.Empty(t, dial(t, s).send(get).rest()) })
}

func TestHijackedConnectionsHoldUpNeitherThePoolNorShutdown(t *testing.T) {
	s, _ := start(t, reactor.Config{Pool: pool.Fixed(1)}, http1.Protocol(http1.Std(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			defer conn.Close()
			_, _ = io.WriteString(conn, "+")
			_, _ = io.Copy(conn, conn)
		}
	}))))
	first := dial(t, s).send(get)
	first.expect("+")
	dial(t, s).send(get).expect("+")
	require.NoError(t, receive(t, shutDown(t, s)))
	first.send("still here").expect("still here")
}

// recorder is the wrapper of an access log: it passes Hijack on, and has no Unwrap.
type recorder struct{ http.ResponseWriter }

func (w recorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := w.ResponseWriter.(http.Hijacker).Hijack()
	if err != nil {
		err = fmt.Errorf("recorder: %w", err)
	}
	return conn, buffered, err
}

func TestNativeLooksThroughMiddlewareThatPassesOnlyHijack(t *testing.T) {
	upgrade := func(w http.ResponseWriter, _ *http.Request) {
		if res, req, ok := http1.Native(middleware{recorder{recorder{w}}}); ok {
			speakLines(res, req)
		} else {
			fmt.Fprint(w, "not wharf ", len(w.Header()))
		}
	}
	s := serveStd(t, upgrade)
	c := dial(t, s).send(get + "early\n")
	assert.Equal(t, 101, c.head(http.MethodGet).StatusCode)
	c.expect("early\n")
	dial(t, s).send("GET / HTTP/1.0\r\n\r\n").last(http.StatusUpgradeRequired)
	assert.Equal(t, "not wharf 0", dial(t, reference(t, upgrade)).send(get).reply().text)
	assert.Contains(t, streamTranscript(t, s, "GET", "/"), "not wharf 0")
}

func TestPlainRequestToATLSPortIsToldSo(t *testing.T) {
	config, _ := certified(t)
	s := endpointtest.Start(t, http1.Config{TLS: config}.Protocol(http1.HandlerFunc(echo)))
	for _, request := range []string{get, "DELETE /a HTTP/1.0\r\n\r\n"} {
		assert.Contains(t, dial(t, s).send(request).last(400).text, "HTTPS")
	}
}

func TestStreamingHandlerHearsOfShutdown(t *testing.T) {
	assert.Nil(t, http1.ShutdownStarted(t.Context()))
	eachVersion(t, func(t *testing.T, client *http.Client) {
		s := serveStd(t, func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-http1.ShutdownStarted(context.WithoutCancel(r.Context()))
			_, _ = io.WriteString(w, "bye")
		})
		res, err := client.Get("http://" + s.Addr)
		require.NoError(t, err)
		defer res.Body.Close()
		done := shutDown(t, s)
		body, err := io.ReadAll(res.Body)
		require.NoError(t, err)
		assert.Equal(t, "bye", string(body))
		assert.NoError(t, receive(t, done))
	})
}

func TestNativeCopyOfARegularFileKeepsItsLength(t *testing.T) {
	want, err := os.ReadFile("doc.go")
	require.NoError(t, err)
	res := dial(t, serve(t, func(w *http1.Response, _ *http1.Request) {
		if file, err := os.Open("doc.go"); assert.NoError(t, err) {
			defer file.Close()
			_, _ = io.Copy(w, file)
		}
	})).send(get).reply()
	assert.Equal(t, string(want), res.text)
	assert.EqualValues(t, len(want), res.ContentLength)
}
