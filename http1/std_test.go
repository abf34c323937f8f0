package http1_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func TestHandlersAnswerAsTheyDoUnderNetHTTP(t *testing.T) {
	dir := testkit.TempDir(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "big.txt"), bytes.Repeat([]byte("0123456"), 100_000), 0o600))
	mux := http.NewServeMux()
	mux.Handle("/files/", http.StripPrefix("/files", http.FileServer(http.Dir(dir))))
	mux.Handle("/timeout", http.TimeoutHandler(http.HandlerFunc(stdEcho), time.Minute, ""))
	mux.Handle("/limited", http.MaxBytesHandler(http.HandlerFunc(stdEcho), 100))
	mux.HandleFunc("/items/{id}", func(w http.ResponseWriter, r *http.Request) {
		http.SetCookie(w, &http.Cookie{Name: "a", Value: "1"})
		http.SetCookie(w, &http.Cookie{Name: "b", Value: "2"})
		fmt.Fprint(w, "<html>", r.PathValue("id"), r.FormValue("q"), r.Pattern, r.Trailer)
	})
	mux.HandleFunc("/late", func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Date"], w.Header()["Content-Type"] = nil, nil
		w.WriteHeader(201)
		w.Header().Set("Too", "late")
		_, _ = io.WriteString(w, "made")
	})
	mux.HandleFunc("/trailers", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Trailer", "A, b")
		_, _ = io.WriteString(w, "body")
		w.Header().Set("A", "1")
		w.Header().Set("B", "2")
		w.Header().Set(http.TrailerPrefix+"C", "3")
	})
	mux.HandleFunc("/undeclared", func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		w.Header().Set(http.TrailerPrefix+"C", "3")
	})
	mux.HandleFunc("/hints", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", "</a>")
		w.WriteHeader(103)
		w.Header().Set("Link", "</b>")
	})
	mux.HandleFunc("/copy", func(w http.ResponseWriter, r *http.Request) {
		if n, _ := io.Copy(w, r.Body); n == 0 {
			w.WriteHeader(204)
		}
	})
	servers := []*endpointtest.Server{reference(t, mux.ServeHTTP), serveStd(t, mux.ServeHTTP)}

	for _, path := range []string{
		"/files/", "/files/big.txt", "/files/none", "/files", "/a/../timeout", "/timeout", "/limited", "/items/a%2Fb?q=1",
		"/late", "/trailers", "/undeclared", "/hints", "/copy",
	} {
		for _, form := range []string{
			"GET %s HTTP/1.1\r\nHost: a\r\n\r\n",
			"HEAD %s HTTP/1.1\r\nHost: a\r\n\r\n",
			"GET %s HTTP/1.1\r\nHost: a\r\nRange: bytes=1000-500000\r\n\r\n",
			"GET %s HTTP/1.1\r\nHost: a\r\nIf-None-Match: *\r\n\r\n",
			"POST %s HTTP/1.1\r\nHost: a\r\nContent-Type: application/x-www-form-urlencoded\r\n" +
				"Transfer-Encoding: chunked\r\n\r\n3\r\nq=2\r\n0\r\nSum: 1\r\n\r\n",
		} {
			request := fmt.Sprintf(form, path)
			assert.Equal(t, transcript(t, servers[0], request), transcript(t, servers[1], request), request)
		}
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			assert.Equal(t, streamTranscript(t, servers[0], method, path), streamTranscript(t, servers[1], method, path), "HTTP/2 %s %s", method, path)
		}
	}
	const options = "OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n"
	assert.Equal(t, transcript(t, servers[0], options), transcript(t, servers[1], options))
}

// transcript describes all that a client can tell of the responses to a request, but for the time.
func transcript(t *testing.T, s *endpointtest.Server, request string) (parts []string) {
	c := dial(t, s).send(request)
	defer c.Close()
	for {
		res := c.head(strings.Fields(request)[0])
		body, err := io.ReadAll(res.Body)
		require.NoError(t, err)
		if res.Header.Get("Date") != "" {
			res.Header.Set("Date", "some")
		}
		parts = append(parts, fmt.Sprint(res.Status, res.Header, res.TransferEncoding, res.Trailer, res.Close), string(body))
		if res.StatusCode >= 200 {
			return parts
		}
	}
}

func TestFlushedBytesArriveWhileTheBodyIsStillBeingRead(t *testing.T) {
	c := dial(t, serveStd(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		assert.NoError(t, control.EnableFullDuplex())
		for control.Flush() == nil {
			if _, err := io.CopyN(w, r.Body, 4); err != nil {
				return
			}
		}
	})).send(chunkPost)
	res := c.head(http.MethodPost)
	for _, word := range []string{"ping", "pong"} {
		c.send("4\r\n" + word + "\r\n")
		expectRead(t, res.Body, word)
	}
}

func TestContextEndsWhenTheClientGoesAway(t *testing.T) {
	waiting, ended := make(chan struct{}), make(chan error)
	s := serveStd(t, func(_ http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
		defer cancel()
		assert.NoError(t, ctx.Err())
		waiting <- struct{}{}
		<-ctx.Done()
		ended <- context.Cause(r.Context())
	})
	for _, linger := range []int{-1, 0} { // a FIN, then a reset
		c := dial(t, s).send(get)
		receive(t, waiting)
		require.NoError(t, c.socket.(*net.TCPConn).SetLinger(linger))
		c.Close()
		assert.ErrorIs(t, receive(t, ended), context.Canceled)
	}
}

func TestWhatAHandlerKeepsCannotReachTheNextRequest(t *testing.T) {
	type kept struct {
		w http.ResponseWriter
		r *http.Request
	}
	calls := make(chan kept, 2)
	c := dial(t, serveStd(t, func(w http.ResponseWriter, r *http.Request) { calls <- kept{w, r} }))
	c.send(post + "X: first\r\nContent-Length: 1\r\n\r\na").reply()
	c.send(post + "X: other\r\nContent-Length: 1\r\n\r\nb").reply()

	first := receive(t, calls)
	assert.Equal(t, "first", first.r.Header.Get("X"))
	assert.Equal(t, c.LocalAddr().String(), first.r.RemoteAddr)
	assert.Equal(t, c.RemoteAddr().String(), first.r.Context().Value(http.LocalAddrContextKey).(net.Addr).String())
	assert.ErrorIs(t, first.r.Context().Err(), context.Canceled)
	_, err := io.ReadAll(first.r.Body)
	assert.ErrorIs(t, err, http.ErrBodyReadAfterClose)
	_, err = io.WriteString(first.w, "stray")
	assert.ErrorContains(t, err, "after its handler returned")
	assert.Empty(t, c.send(get).reply().text)
}

func TestReadThatOutlivesTheHandlerIsInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failed := make(chan error, 1)
		dial(t, serveStd(t, func(w http.ResponseWriter, r *http.Request) {
			go func() {
				_, err := io.ReadAll(r.Body)
				failed <- err
			}()
			time.Sleep(20 * time.Millisecond)
			w.WriteHeader(403)
		})).send(post + "Content-Length: 1000000\r\n\r\na").last(403)
		assert.Error(t, receive(t, failed))
	})
}

func TestDeadlines(t *testing.T) {
	failed := make(chan error, 1)
	s := serveStd(t, func(w http.ResponseWriter, r *http.Request) {
		control, soon := http.NewResponseController(w), time.Now().Add(50*time.Millisecond)
		switch r.URL.Path {
		case "/":
			assert.NoError(t, control.SetReadDeadline(soon))
			_, err := io.ReadAll(r.Body)
			failed <- err
		case "/write":
			assert.NoError(t, control.SetWriteDeadline(soon))
			_, err := io.CopyN(w, zeros{}, 1<<30)
			failed <- err
		}
	})
	dial(t, s).send(post + "Content-Length: 1\r\n\r\n").last(200)
	assert.ErrorIs(t, receive(t, failed), os.ErrDeadlineExceeded)
	dial(t, s).send(getPath("/write"))
	assert.ErrorIs(t, receive(t, failed), os.ErrDeadlineExceeded)
}

// hijackEcho switches protocols by hand, and echoes until the client is done.
func hijackEcho(t *testing.T) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		done := r.Context().Done()
		w.Header().Set("Connection", "Upgrade")
		w.Header().Set("Upgrade", "echo")
		w.WriteHeader(101)
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if !assert.NoError(t, err) {
			return
		}
		defer conn.Close()
		_, err = w.Write([]byte("stray"))
		assert.ErrorIs(t, err, http.ErrHijacked)
		_, _ = io.CopyN(conn, buffered, int64(len("earlylate")))
		select {
		case <-done:
			t.Error("Hijack ended the context")
		default:
		}
	}
}

const askForEcho = "GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: echo\r\n"

func TestHijackKeepsBufferedBytesAndTheContext(t *testing.T) {
	s := serveStd(t, hijackEcho(t))
	for _, end := range []string{"\r\n", "Content-Length: 2\r\n\r\n"} {
		c := dial(t, s).send(askForEcho + end + "early")
		assert.Equal(t, 101, c.head(http.MethodGet).StatusCode)
		c.expect("early")
		assert.Equal(t, "late", c.send("late").rest())
	}
}

func proxyTo(t *testing.T, h http.HandlerFunc) *endpointtest.Server {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: serveStd(t, h).Addr})
	transport := &http.Transport{ExpectContinueTimeout: time.Minute}
	t.Cleanup(transport.CloseIdleConnections)
	proxy.Transport, proxy.ErrorLog = transport, log.New(io.Discard, "", 0)
	return serveStd(t, proxy.ServeHTTP)
}

func TestReverseProxy(t *testing.T) {
	t.Run("bodies", func(t *testing.T) {
		c, body := dial(t, proxyTo(t, stdEcho)), strings.Repeat("abc", 100_000)
		for range 10 {
			c.send(fmt.Sprintf("%sContent-Length: %d\r\nExpect: 100-continue\r\n\r\n", post, len(body)))
			require.Equal(t, 100, c.reply().StatusCode)
			require.True(t, c.send(body).reply().text == "/"+body)
			require.Equal(t, "/a", c.send(chunkPost+"1\r\na\r\n0\r\n\r\n").reply().text)
		}
	})
	t.Run("an answer before the body ends", func(t *testing.T) {
		s := proxyTo(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(403) })
		dial(t, s).send(post + "Content-Length: 10000000\r\n\r\n" + strings.Repeat("a", 50_000)).last(403)
	})
	t.Run("an upgrade", func(t *testing.T) {
		c := dial(t, proxyTo(t, hijackEcho(t))).send(askForEcho + "\r\n")
		assert.Equal(t, 101, c.head(http.MethodGet).StatusCode)
		c.send("early").expect("early")
		assert.Equal(t, "late", c.send("late").rest())
	})
	t.Run("a broken response stays broken", func(t *testing.T) {
		res := dial(t, proxyTo(t, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "half")
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		})).send(get).head(http.MethodGet)
		_, err := io.ReadAll(res.Body)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	})
}

type middleware struct{ http.ResponseWriter }

func (m middleware) Unwrap() http.ResponseWriter { return m.ResponseWriter }

func TestNativeUpgradesFromBehindMiddleware(t *testing.T) {
	s := serveStd(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Set-Cookie", "a=1")
		if res, req, ok := http1.Native(middleware{middleware{w}}); assert.True(t, ok) {
			speakLines(res, req)
		}
	})
	c := dial(t, s).send(get + "early\n")
	res := c.head(http.MethodGet)
	assert.Equal(t, 101, res.StatusCode)
	assert.Equal(t, []string{"a=1"}, res.Header["Set-Cookie"])
	c.expect("early\n")
	dial(t, s).send("GET / HTTP/1.0\r\n\r\n").last(http.StatusUpgradeRequired)

	_, _, ok := http1.Native(middleware{httptest.NewRecorder()})
	assert.False(t, ok)
}
