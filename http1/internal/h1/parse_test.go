package h1

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http/httpguts"

	"github.com/wharf/wharf/http1/internal/exchange"
	"github.com/wharf/wharf/http1/internal/std"
)

const browserRequest = "GET /articles/2026/reactors?ref=home HTTP/1.1\r\nHost: www.example.com\r\nConnection: keep-alive\r\n" +
	"User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36\r\n" +
	"Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8\r\n" +
	"Accept-Encoding: gzip, deflate, br\r\nAccept-Language: en-GB,en;q=0.9\r\nCookie: id=0123456789abcdef; theme=dark\r\n\r\n"

var goodRequests = []string{
	browserRequest,
	"GET / HTTP/1.0\n\n",
	"GET //a/%2f(b)\xc3\xa9?? HTTP/1.0\r\nconnection: Keep-Alive\r\npragma: no-cache\r\n\r\n",
	"GET /? HTTP/1.2\r\nHost:\r\nx-a:1\r\nX-A: \t2\t\xff \r\nConnection: a,close\r\n\r\n",
	"GET http://u:p@a/b#c HTTP/1.1\r\nHost: ::1\r\nX: a \r\n  b: c\r\n\td\r\nY:\r\n e\r\n\r\n",
	"PUT /a#b HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 1\r\n\r\nab",
	"OPTIONS * HTTP/1.1\r\nHost: [::1]:80\r\n\r\n",
	"CONNECT a:443 HTTP/1.1\r\nHost: b\r\n\r\n",
	"GET HTTP://a:1/b%20c?d HTTP/1.1\r\nHost: e\r\n\r\n",
	"PUT /a HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nTrailer: x\r\nContent-Length: 003\r\n\r\nabcGET",
	"POST /a HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: Chunked\r\nTrailer: sum, b\r\n\r\n" +
		"2;a=\"b\\\"\";c\r\nab\r\n0A\r\n0123456789\r\n0\r\nSum: 1\r\nsum: 2\r\nOther:\r\n\r\nGET",
}

// parsed is all that a handler and the next request can tell of a request.
type parsed struct {
	Request    http.Request
	Body, Rest string
}

func describe(req *http.Request, rest io.Reader) (parsed, error) {
	body, err := io.ReadAll(req.Body)
	after, _ := io.ReadAll(rest)
	p := parsed{*req.WithContext(context.Background()), string(body), string(after)}
	p.Request.Body = nil
	return p, err
}

var limits = exchange.Config{MaxRequestLine: 200, MaxHeaderBytes: 1000, MaxHeaderFields: math.MaxInt, MaxBodyBytes: math.MaxInt64}

var errUnfinished = errors.New("unfinished")

// parseInSteps reads a request as a session does when the input arrives step bytes at a time.
func parseInSteps(input string, step int, srv *Server) (parsed, *exchange.Head, error) {
	for scanned := 0; scanned < len(input); scanned += step {
		buf := []byte(input[:min(scanned+step, len(input))])
		if scanned > 0 && !worthParsing(buf, scanned, &srv.Config) {
			continue
		}
		text := (&session{Link: exchange.Link{Server: srv.Server}, srv: srv}).newWire()
		r := &text.Head
		n, err := text.parse(buf)
		if err != nil {
			return parsed{}, nil, err
		}
		if n > 0 && r.Major == 2 {
			return parsed{}, nil, exchange.ErrVersion // the preface of HTTP/2, which is no request
		}
		if n > 0 {
			rest := strings.NewReader(input[n:])
			text.chunks.Source, r.Expects = rest, false
			text.chunks.Lines.B = make([]byte, 0, len(input)+1) // There is no connection to borrow from.
			var x std.Request
			x.Fill(context.Background(), &text.Exchange)
			p, err := describe(&x.Request, rest)
			return p, r, err
		}
	}
	return parsed{}, nil, errUnfinished
}

// agreesWithNetHTTP checks that net/http reads the input as we do if we accept it, and reports whether we do.
func agreesWithNetHTTP(t require.TestingT, input string) bool {
	srv := &Server{Server: &exchange.Server{Config: limits}}
	ours, native, err := parseInSteps(input, len(input), srv)
	for _, step := range []int{1, 7} {
		again, _, errAgain := parseInSteps(input, step, srv)
		require.Equal(t, err == nil, errAgain == nil, "whole: %v; in steps of %d: %v", err, step, errAgain)
		if err == nil {
			require.Equal(t, ours, again)
		}
	}
	if err != nil {
		return false
	}

	in := bufio.NewReader(strings.NewReader(input))
	req, err := http.ReadRequest(in)
	require.NoError(t, err)
	theirs, err := describe(req, in)
	require.NoError(t, err)
	require.Equal(t, theirs, ours)

	require.Equal(t, req.Host, string(native.Host))
	require.Equal(t, req.URL.RawQuery, string(native.Query))
	if req.URL.Path != "" {
		require.Equal(t, req.URL.Path, string(native.Path))
	}
	for name, value := range native.Header.All() {
		require.True(t, httpguts.ValidHeaderFieldName(string(name)) && httpguts.ValidHeaderFieldValue(string(value)))
	}
	return true
}

func TestGoodRequestsParseAsInNetHTTP(t *testing.T) {
	for _, request := range goodRequests {
		assert.True(t, agreesWithNetHTTP(t, request), request)
	}
}

func TestEverySmallEditIsRefusedOrParsedAsInNetHTTP(t *testing.T) {
	for _, request := range goodRequests[1:] {
		for i := range len(request) {
			for _, edit := range []string{"", " ", "\t", "\r", "\n", "\x00", "\x7f", ":", ";", ",", "%", "#", "?", "0", "\x85"} {
				agreesWithNetHTTP(t, request[:i]+edit+request[i:])
				agreesWithNetHTTP(t, request[:i]+edit+request[i+1:])
			}
		}
	}
}

func FuzzAgreesWithNetHTTP(f *testing.F) {
	for _, request := range goodRequests {
		f.Add(request)
	}
	f.Fuzz(func(t *testing.T, input string) {
		if len(input) <= 2000 {
			agreesWithNetHTTP(t, input)
		}
	})
}

func TestTrickledHeadIsParsedABoundedNumberOfTimes(t *testing.T) {
	cfg, parses := exchange.Config{MaxRequestLine: 8 << 10, MaxHeaderBytes: 64 << 10}, 0
	head := append([]byte("GET / HTTP/1.1\r\n"), bytes.Repeat([]byte("X: a\r\n"), 20_000)...)
	for n := 2; n <= cfg.MaxHeaderBytes; n++ {
		if worthParsing(head[:n], n-1, &cfg) {
			parses++
		}
	}
	assert.Equal(t, 2, parses, "once at each limit")
}

func BenchmarkParse(b *testing.B) {
	for name, request := range map[string]string{
		"wrk":     "GET /plaintext HTTP/1.1\r\nHost: 127.0.0.1:8080\r\n\r\n",
		"browser": browserRequest,
	} {
		b.Run(name, func(b *testing.B) {
			var r exchange.Head
			buf := []byte(request)
			b.SetBytes(int64(len(buf)))
			for b.Loop() {
				if n, err := parseHead(&r, buf, &limits); n != len(buf) {
					b.Fatal(n, err)
				}
				r.Reset()
			}
		})
	}
}
