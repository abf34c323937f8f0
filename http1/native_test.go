package http1_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func TestRequestParts(t *testing.T) {
	c := dial(t, serve(t, func(w *http1.Response, r *http1.Request) {
		fmt.Fprintf(w, "%s|%s|%s|%s|%s|%d|%d|%s|%t", r.Method(), r.Target(), r.Path(), r.Query(), r.Host(),
			r.ProtoMinor(), r.ContentLength(), r.Header("x-A"), r.Header("Missing") == nil)
		for value := range r.Values("X-a") {
			fmt.Fprintf(w, "|%s", value)
		}
	}))
	c.send("PUT /a%20b?q=%20 HTTP/1.1\r\nhost: h:1\r\nX-A: \t1\t2 \r\nx-a:3\r\nContent-Length: 1\r\n\r\na")
	assert.Equal(t, "PUT|/a%20b?q=%20|/a b|q=%20|h:1|1|1|1\t2|true|1\t2|3", c.reply().text)
	c.send("\r\n\nGET http://other?q HTTP/1.1\nHost: h\n\n")
	assert.Equal(t, "GET|http://other?q|/|q|other|1|0||true", c.reply().text)
}

func TestBodiesArriveWholeInAnyPieces(t *testing.T) {
	const stream = post + "Content-Length: 3\r\n\r\nabc" +
		chunkPost + "1;x=\"a\\\";\" ; y = z\r\nd\r\nA\r\n0123456789\r\n0\r\nX: y\r\n\r\n" + get
	eachFace(t, http1.Config{}, func(t *testing.T, s *endpointtest.Server) {
		c := dial(t, s)
		for cut := range len(stream) {
			// The pieces cannot merge if the second waits for an answer to the first.
			c.send(get + stream[:cut]).reply()
			c.send(stream[cut:])
			for _, want := range []string{"/abc", "/d0123456789", "/"} {
				require.Equal(t, want, c.reply().text, "cut at %d", cut)
			}
		}
	})
}

func TestPipelinedRequestsAreAnsweredInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := dial(t, serve(t, func(w *http1.Response, r *http1.Request) {
			if string(r.Path()) == "/slow" {
				time.Sleep(200 * time.Millisecond)
			}
			_, _ = w.Write(r.Path())
		})).send(getPath("/slow") + getPath("/quick"))
		require.NoError(t, c.CloseWrite())
		assert.Equal(t, "/slow", c.reply().text)
		assert.Equal(t, "/quick", c.reply().text)
		assert.Empty(t, c.rest())
	})
}

func TestInterimReplyDoesNotShiftLaterOnes(t *testing.T) {
	c := dial(t, serve(t, func(w *http1.Response, r *http1.Request) {
		_, _ = r.Body()
		_, _ = w.WriteString("hello")
	})).send(post + "Content-Length: 2\r\nExpect: 100-Continue\r\n\r\n")
	assert.Equal(t, 100, c.reply().StatusCode)
	c.send("abHEAD / HTTP/1.1\r\nHost: a\r\n\r\n" + get)
	assert.Equal(t, "hello", c.reply().text)
	assert.EqualValues(t, 5, c.head(http.MethodHead).ContentLength)
	assert.Equal(t, "hello", c.reply().text)
}

func TestUnreadBody(t *testing.T) {
	s := serve(t, func(w *http1.Response, _ *http1.Request) { w.SetStatus(403) })
	t.Run("a short one is skipped, not taken for a request", func(t *testing.T) {
		body := strings.Repeat(get, 4000)
		c := dial(t, s).send(fmt.Sprintf("%sContent-Length: %d\r\n\r\n%s", post, len(body), body))
		assert.False(t, c.reply().Close)
		c.send(post + "Connection: close\r\n\r\n").last(403)
	})
	t.Run("a long one ends the connection", func(t *testing.T) {
		dial(t, s).send(post + "Content-Length: 1000000\r\n\r\n" + get).last(403)
	})
	t.Run("one that awaits 100 Continue is not invited", func(t *testing.T) {
		dial(t, s).send(post + "Content-Length: 1\r\nExpect: 100-continue\r\n\r\n").last(403)
	})
}

func TestResponseOnTheWire(t *testing.T) {
	const ok, plain = "HTTP/1.1 200 OK\r\nDate: d\r\n", "Content-Type: text/plain; charset=utf-8\r\n"
	const closing, old = "GET / HTTP/1.1\r\nHost: a\r\nConnection: x, Close\r\n\r\n", "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n"
	hello := func(w *http1.Response) { _, _ = w.WriteString("hello") }
	streamed := func(w *http1.Response) {
		_, _ = w.WriteString("he")
		assert.NoError(t, w.Flush())
		w.SetStatus(500)
		w.AddHeader("Too", "late")
		_, _ = w.WriteString("llo")
		w.AddTrailer("Sum", "1")
		w.AddTrailer("Content-Length", "1")
	}
	bodiless := func(status int) func(*http1.Response) {
		return func(w *http1.Response) {
			w.SetStatus(status)
			w.AddHeader("Content-Length", "5")
			_, err := w.WriteString("hello")
			assert.ErrorIs(t, err, http.ErrBodyNotAllowed)
		}
	}
	hints := func(w *http1.Response) { w.SetStatus(103) }
	for name, c := range map[string]struct {
		request string
		handler func(*http1.Response)
		want    string
		closes  bool
	}{
		"small":               {get, hello, ok + plain + "Content-Length: 5\r\n\r\nhello", false},
		"empty":               {get, func(*http1.Response) {}, ok + "Content-Length: 0\r\n\r\n", false},
		"client closes":       {closing, hello, ok + plain + "Content-Length: 5\r\nConnection: close\r\n\r\nhello", true},
		"HTTP/1.0":            {"GET / HTTP/1.0\r\n\r\n", hello, ok + plain + "Content-Length: 5\r\nConnection: close\r\n\r\nhello", true},
		"HTTP/1.0 kept":       {old, hello, ok + plain + "Content-Length: 5\r\nConnection: keep-alive\r\n\r\nhello", false},
		"HTTP/1.0 streamed":   {old, streamed, ok + plain + "Connection: close\r\n\r\nhello", true},
		"HTTP/1.0 has no 1xx": {old, hints, ok + "Content-Length: 0\r\nConnection: keep-alive\r\n\r\n", false},
		"streamed":            {get, streamed, ok + plain + "Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\nSum: 1\r\n\r\n", false},
		"HEAD streamed":       {"HEAD" + get[3:], streamed, ok + plain + "\r\n", false},
		"103":                 {get, hints, "HTTP/1.1 103 Early Hints\r\nDate: d\r\n\r\n" + ok + "Content-Length: 0\r\n\r\n", false},
		"204":                 {get, bodiless(204), "HTTP/1.1 204 No Content\r\nDate: d\r\n\r\n", false},
		"304":                 {get, bodiless(304), "HTTP/1.1 304 Not Modified\r\nDate: d\r\n\r\n", false},
		"handler closes": {get, func(w *http1.Response) { w.AddHeader("connection", "close") },
			ok + "Content-Length: 0\r\nConnection: close\r\n\r\n", true},
		"shorter than declared": {get, func(w *http1.Response) {
			w.AddHeader("Content-Length", "6")
			hello(w)
			_, err := w.WriteString("!!")
			assert.ErrorIs(t, err, http.ErrContentLength)
		}, ok + plain + "Content-Length: 6\r\n\r\nhello", true},
		"text stays in its field": {get, func(w *http1.Response) {
			w.AddHeader("X", "a\r\nSet-Cookie: b\x00\n")
			w.AddHeader("Y\r\nSet-Cookie", "c")
			w.AddHeader("Content-Length", "0\r\nSet-Cookie: d")
			w.AddTrailer("Z", "\r\n\r\ne")
		}, ok + "X: a  Set-Cookie: b  \r\nTransfer-Encoding: chunked\r\n\r\n0\r\nZ:     e\r\n\r\n", false},
		"panic mid-stream": {get, func(w *http1.Response) {
			assert.NoError(t, w.Flush())
			panic("expected by the test")
		}, ok + "Transfer-Encoding: chunked\r\n\r\n", true},
	} {
		t.Run(name, func(t *testing.T) {
			conn := dial(t, serve(t, func(w *http1.Response, _ *http1.Request) {
				w.AddHeader("Date", "d")
				c.handler(w)
			})).send(c.request + c.request)
			want := c.want
			if !c.closes {
				want += want
				require.NoError(t, conn.CloseWrite())
			}
			assert.Equal(t, want, conn.rest())
		})
	}
}

func TestDateFollowsTheClock(t *testing.T) {
	c := dial(t, serve(t, echo))
	date := func() time.Time {
		date, err := http.ParseTime(c.send(get).reply().Header.Get("Date"))
		require.NoError(t, err)
		return date
	}
	first := date()
	assert.WithinDuration(t, time.Now(), first, 5*time.Second)
	eventually(t, func() bool { return date().After(first) })
}

func TestPanicGets500AndCostsOneConnection(t *testing.T) {
	s := serve(t, func(w *http1.Response, r *http1.Request) {
		w.AddHeader("Set-Cookie", "half=done")
		if len(r.Path()) > 1 {
			panic("expected by the test")
		}
	})
	other := dial(t, s)
	assert.Empty(t, dial(t, s).send(getPath("/panic")+get).last(500).Cookies())
	assert.Equal(t, 200, other.send(get).reply().StatusCode)
}

func TestRequestTrailer(t *testing.T) {
	c := dial(t, serve(t, func(w *http1.Response, r *http1.Request) {
		_, _ = r.Body()
		fmt.Fprintf(w, "%s|%s", r.Trailer("sum"), r.Header("sum"))
	}))
	assert.Equal(t, "7|", c.send(chunkPost+"1\r\na\r\n0\r\nSum: 7\r\n\r\n").reply().text)
	assert.Equal(t, "|", c.send(get).reply().text)
}

// speakLines upgrades to a protocol that echoes lines.
func speakLines(w *http1.Response, _ *http1.Request) {
	w.AddHeader("Upgrade", "lines")
	c, err := w.Upgrade()
	if err != nil {
		w.SetStatus(http.StatusUpgradeRequired)
		return
	}
	c.SetCodec(codec.Lines(100))
	_ = c.SetHandler(endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error { return c.Send(line) }))
}

func TestUpgradeKeepsBufferedBytesAndOnlyTheStallTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const short = 150 * time.Millisecond
		cfg := http1.Config{IdleTimeout: short, HeaderTimeout: short, StallTimeout: short}
		s := endpointtest.Start(t, cfg.Protocol(http1.HandlerFunc(speakLines)))
		c, midLine := dial(t, s).send(chunkPost+"1\r\na\r\n0\r\n\r\nearly\n"), dial(t, s).send(get+"ha")
		res := c.head(http.MethodPost)
		assert.Equal(t, 101, res.StatusCode)
		assert.Equal(t, []string{"lines", "Upgrade"}, []string{res.Header.Get("Upgrade"), res.Header.Get("Connection")})
		c.expect("early\n")
		midLine.head(http.MethodGet)

		time.Sleep(2 * short)
		c.send("late\n").expect("late\n")
		assert.Empty(t, midLine.rest())
		dial(t, s).send("GET / HTTP/1.0\r\n\r\n").last(http.StatusUpgradeRequired)
	})
}

func TestLargeWritesOfEveryKindArriveWhole(t *testing.T) {
	want := strings.Repeat("0123456789abcde", 100_000)
	for name, write := range map[string]func(*http1.Response){
		"Write":       func(w *http1.Response) { _, _ = w.Write([]byte(want)) },
		"WriteString": func(w *http1.Response) { _, _ = w.WriteString(want) },
		"ReadFrom":    func(w *http1.Response) { _, _ = io.Copy(w, struct{ io.Reader }{strings.NewReader(want)}) },
	} {
		c := dial(t, serve(t, func(w *http1.Response, _ *http1.Request) {
			_, _ = w.WriteString("<")
			write(w)
			_, _ = w.WriteString(">")
		})).send(get + get)
		assert.True(t, c.reply().text == "<"+want+">", name)
		assert.True(t, c.reply().text == "<"+want+">", name)
	}
}

func TestConnectOpensATunnelWithNoFraming(t *testing.T) {
	c := dial(t, serveStd(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Date"] = nil
		w.WriteHeader(200)
		if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			fmt.Fprint(conn, r.Host)
			conn.Close()
		}
	}))
	assert.Equal(t, "HTTP/1.1 200 OK\r\n\r\na:443", c.send("CONNECT a:443 HTTP/1.1\r\nHost: a\r\n\r\n").rest())
}

func TestAbortedHTTP10StreamDoesNotLookComplete(t *testing.T) {
	c := dial(t, serveStd(t, func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		panic(http.ErrAbortHandler)
	})).send("GET / HTTP/1.0\r\n\r\n")
	_, err := io.ReadAll(c)
	testkit.RequireReset(t, err)
}
