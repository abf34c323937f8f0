package http1_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

var badHeads = map[string]struct {
	request string
	status  int
}{
	"repeated coding":        {post + "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400},
	"length and chunking":    {post + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400},
	"two lengths":            {post + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400},
	"list of lengths":        {post + "Content-Length: 1, 2\r\n\r\nab", 400},
	"signed length":          {post + "Content-Length: +1\r\n\r\na", 400},
	"empty length":           {post + "Content-Length:\r\n\r\n", 400},
	"overflowing length":     {post + "Content-Length: 18446744073709551617\r\n\r\na", 400},
	"space before the colon": {post + "Content-Length : 1\r\n\r\na", 400},
	"no colon":               {post + "Content-Length\r\n\r\n", 400},
	"no name":                {post + ": a\r\n\r\n", 400},
	"folded length":          {post + "Content-Length: 1\r\n 0\r\n\r\n", 400},
	"length in a fold":       {post + "X: a\r\n Content-Length : 1\r\n\r\n", 400},
	"fold of blanks alone":   {post + "X: a\r\n \r\nY: b\r\n\r\n", 400},
	"fold of nothing":        {"GET / HTTP/1.1\r\n X: a\r\nHost: a\r\n\r\n", 400},
	"version 2 as text":      {"GET / HTTP/2.0\r\nHost: a\r\n\r\n", 505},
	"lone CR":                {post + "X: a\rContent-Length: 1\r\n\r\n", 400},
	"NUL in a value":         {post + "X: a\x00b\r\n\r\n", 400},
	"chunked twice":          {post + "Transfer-Encoding: chunked, chunked\r\n\r\n", 400},
	"chunked not last":       {post + "Transfer-Encoding: chunked, gzip\r\n\r\n", 400},
	"no chunked":             {post + "Transfer-Encoding: gzip\r\n\r\n", 501},
	"Kelvin sign":            {post + "Transfer-Encoding: chun\u212aed\r\n\r\n", 501},
	"unknown coding":         {post + "Transfer-Encoding: gzip, chunked\r\n\r\n", 501},
	"chunked in HTTP/1.0":    {"POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400},
	"framing in the trailer": {post + "Transfer-Encoding: chunked\r\nTrailer: content-length\r\n\r\n", 400},
	"unknown expectation":    {post + "Expect: more\r\n\r\n", 417},
	"no host":                {"GET / HTTP/1.1\r\n\r\n", 400},
	"two hosts":              {post + "Host: b\r\n\r\n", 400},
	"invalid host":           {"GET / HTTP/1.1\r\nHost: a/b\r\n\r\n", 400},
	"no version":             {"GET /\r\n\r\n", 400},
	"no target":              {"GET  HTTP/1.1\r\nHost: a\r\n\r\n", 400},
	"space in the target":    {getPath("/a b"), 400},
	"relative target":        {getPath("a"), 400},
	"broken escape":          {getPath("/%zz"), 400},
	"lower-case version":     {"GET / http/1.1\r\nHost: a\r\n\r\n", 400},
	"TLS hello":              {"\x16\x03\x01\x02\x00", 400},
	"endless blank lines":    {strings.Repeat("\r\n", 17), 400},
	"long target":            {getPath("/" + strings.Repeat("a", 1<<20+4<<10)), 414},
	"long header":            {post + "X: " + strings.Repeat("a", 1<<20+4<<10) + "\r\n\r\n", 431},
}

func TestBadHeadIsRefusedAndNothingAfterItIsServed(t *testing.T) {
	var served atomic.Int32
	s := serve(t, func(*http1.Response, *http1.Request) { served.Add(1) })
	for name, bad := range badHeads {
		t.Run(name, func(t *testing.T) {
			res := dial(t, s).send(bad.request + get).last(bad.status)
			assert.Contains(t, res.text, http.StatusText(bad.status)+": ")
			assert.Zero(t, served.Swap(0))
		})
	}
}

func TestBrokenChunkIsRefusedWhetherOrNotTheHandlerReadsIt(t *testing.T) {
	test := func(t *testing.T, s *endpointtest.Server) {
		for _, body := range []string{
			"x\r\n", "\r\n", "-1\r\n", "0x1\r\na\r\n", " 1\r\na\r\n", "1 1\r\na\r\n", "1\na\r\n", "1\ra\r\n", "1\r\na\n",
			"1\r\nab\r\n", "1\r\nabc\r\n", "1;a=\"\r\n\"\r\n", "1;a\nb\r\na\r\n", "10000000000000001\r\na\r\n",
			"ffffffffffffffff\r\n", "0\r\n\n", "0\r\nX : a\r\n\r\n", "0\r\n" + get,
			"1;" + strings.Repeat("a", 4<<10) + "\r\na\r\n",
			strings.Repeat("1;"+strings.Repeat("a", 1000)+"\r\na\r\n", 20),
		} {
			dial(t, s).send(chunkPost + body + "0\r\n\r\n" + get).last(400)
		}
		dial(t, s).send(chunkPost + "0\r\n" + strings.Repeat("X: a\r\n", 2000) + "\r\n").last(431)
	}
	cfg := http1.Config{MaxHeaderBytes: 10_000}
	eachFace(t, cfg, test)
	test(t, endpointtest.Start(t, cfg.Protocol(http1.HandlerFunc(func(*http1.Response, *http1.Request) {}))))
}

func TestRequestCutShortGets400UnlessTheHandlerAnswers(t *testing.T) {
	c := dial(t, serveStd(t, stdEcho)).send(post + "Content-Length: 5\r\n\r\nab")
	require.NoError(t, c.CloseWrite())
	assert.Equal(t, "unexpected EOF\n", c.last(500).text)

	silent := serveStd(t, func(_ http.ResponseWriter, r *http.Request) {
		_, err := io.ReadAll(r.Body)
		assert.True(t, err == io.ErrUnexpectedEOF, "callers compare it with ==: %v", err) //nolint:errorlint // the point of the test
	})
	for _, s := range []*endpointtest.Server{serve(t, echo), silent} {
		for _, request := range []string{post, post + "Content-Length: 5\r\n\r\nab", chunkPost + "1\r\na\r\n"} {
			c := dial(t, s).send(request)
			require.NoError(t, c.CloseWrite())
			assert.Contains(t, c.last(400).text, "cut short")
		}
	}
}

func TestRefusalFollowsTheAnswersToEarlierRequests(t *testing.T) {
	c := dial(t, serve(t, echo)).send(get + "HEAD / HTTP/1.1\r\n\r\n")
	assert.Equal(t, "/", c.reply().text)
	assert.Equal(t, 400, c.head(http.MethodHead).StatusCode)
	assert.Empty(t, c.rest())
}

func TestLimitsAreInclusive(t *testing.T) {
	const line, head = len("POST /a HTTP/1.1\r\n"), 100
	cfg := http1.Config{MaxRequestLine: line, MaxHeaderBytes: head, MaxHeaderFields: 2, MaxBodyBytes: 3}
	padded := func(size int) string { return post + "X: " + strings.Repeat("a", size-len(post)-7) + "\r\n\r\n" }
	eachFace(t, cfg, func(t *testing.T, s *endpointtest.Server) {
		for _, c := range []struct {
			at, over string
			status   int
		}{
			{getPath("/ab"), getPath("/abc"), 414},
			{padded(head), padded(head + 1), 431},
			{post + "X: a\r\n\r\n", post + "X: a\r\nY: b\r\n\r\n", 431},
			{post + "Content-Length: 3\r\n\r\nabc", post + "Content-Length: 4\r\n\r\n", 413},
			{chunkPost + "1\r\na\r\n2\r\nbc\r\n0\r\n\r\n", chunkPost + "2\r\nab\r\n2\r\n", 413},
		} {
			conn := dial(t, s)
			assert.Equal(t, 200, conn.send(c.at).reply().StatusCode)
			conn.send(c.over).last(c.status)
		}
	})
}

func TestBodyBeyondTheBufferLimitGets413(t *testing.T) {
	s := endpointtest.Start(t, http1.Config{MaxBufferedBody: 3}.Protocol(http1.HandlerFunc(echo)))
	assert.Equal(t, "/abc", dial(t, s).send(chunkPost+"3\r\nabc\r\n0\r\n\r\n").reply().text)
	dial(t, s).send(post + "Content-Length: 4\r\n\r\nabcd").last(413)
	dial(t, s).send(post + "Content-Length: 4\r\nExpect: 100-continue\r\n\r\n").last(413)
	dial(t, s).send(chunkPost + "2\r\nab\r\n2\r\ncd\r\n0\r\n\r\n").last(413)
}

func TestTrickledHeaderGets408HoweverSteadilyItComes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := endpointtest.Start(t, http1.Config{HeaderTimeout: 200 * time.Millisecond}.Protocol(http1.HandlerFunc(echo)))
		c := dial(t, s).send(post + "X: ")
		stopped := make(chan struct{})
		go func() {
			defer close(stopped)
			for range time.Tick(10 * time.Millisecond) {
				if _, err := io.WriteString(c, "a"); err != nil {
					return
				}
			}
		}()
		c.last(408)
		receive(t, stopped)
	})
}

func TestHeaderTimeoutEndsWithTheHeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 200 * time.Millisecond
		s := endpointtest.Start(t, http1.Config{HeaderTimeout: timeout}.Protocol(http1.HandlerFunc(echo)))
		c := dial(t, s)
		c.send(get + post).reply()
		c.send("\r\n").reply()
		assert.Empty(t, dial(t, s).rest(), "a silent new connection is closed without a word")
		time.Sleep(timeout / 2)
		assert.Equal(t, 200, c.send(get).reply().StatusCode)
	})
}

func TestStalledRequestGets408(t *testing.T) {
	eachFace(t, http1.Config{StallTimeout: 50 * time.Millisecond}, func(t *testing.T, s *endpointtest.Server) {
		dial(t, s).send(post).last(408)
		dial(t, s).send(post + "Content-Length: 5\r\n\r\nab").last(408)
	})
}

func TestFailuresAreCountedAndLoggedAsWhatTheyAre(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const short = 50 * time.Millisecond
		handler := http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
			switch string(r.Path()) {
			case "/flood":
				w.SetWriteDeadline(time.Now().Add(short))
				_, _ = io.Copy(w, zeros{})
			case "/hurry":
				r.SetReadDeadline(time.Now())
			}
			echo(w, r)
		})
		for _, c := range []struct {
			cfg          http1.Config
			request, log string
			reason       endpoint.Reason
		}{
			{http1.Config{}, "nonsense\r\n\r\n", "400 Bad Request", endpoint.ReasonBadInput},
			{http1.Config{}, chunkPost + "x\r\n", "malformed chunk line", endpoint.ReasonBadInput},
			{http1.Config{MaxBufferedBody: 1}, post + "Content-Length: 2\r\n\r\nab", "413", endpoint.ReasonBadInput},
			{http1.Config{HeaderTimeout: 10 * short}, post, "the header took too long", endpoint.ReasonTimeout},
			{http1.Config{StallTimeout: short}, post + "Content-Length: 2\r\n\r\na", "stalled", endpoint.ReasonTimeout},
			{http1.Config{}, "PUT /hurry HTTP/1.0\r\nContent-Length: 2\r\n\r\na", "the body took too long", endpoint.ReasonTimeout},
			{http1.Config{}, getPath("/flood"), "write deadline", endpoint.ReasonTimeout},
		} {
			s, r, logged := startInMemory(t, reactor.Config{}, c.cfg.Protocol(handler))
			conn := dial(t, s).send(c.request)
			if c.log != "write deadline" {
				conn.rest()
				conn.Close()
			}
			closedAs(t, r, logged, c.reason, c.log)
		}
	})
}

func TestIdleConnectionIsClosedWithoutAWord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := endpointtest.Start(t, http1.Config{IdleTimeout: 200 * time.Millisecond}.Protocol(http1.HandlerFunc(echo)))
		c := dial(t, s)
		c.send(get).reply()
		assert.Empty(t, c.rest())
	})
}

func TestTricklingClientsDoNotStarveTheRest(t *testing.T) {
	s, _ := start(t, reactor.Config{Pool: pool.Config{Min: 1, Max: 2}}, http1.Protocol(http1.HandlerFunc(echo)))
	var slow []*client
	for range 20 {
		dial(t, s).send(post)
		slow = append(slow, dial(t, s).send(post+"Content-Length: 3\r\n\r\na"))
	}
	assert.Equal(t, "/", dial(t, s).send(get).reply().text)
	for i, c := range slow {
		assert.Equal(t, fmt.Sprintf("/a%02d", i), c.send(fmt.Sprintf("%02d", i)).reply().text)
	}
}
