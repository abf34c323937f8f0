package main

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/examples/resp"
	"github.com/wharf/wharf/reactor"
)

// The keys "d" and "a" belong to the first and the second of two backends.

// backend answers with its name and the command's key. The key {d}slow waits for release, {d}crash resets.
func backend(t *testing.T, name string, release <-chan struct{}) string {
	return endpointtest.Start(t, endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		commands := new(resp.Commands)
		c.SetCodec(commands)
		return endpoint.HandlerFunc(func(c *endpoint.Conn, command []byte) error {
			assert.EqualValues(t, '*', command[0], "a typed line is passed on as an array")
			switch key := commands.Arg(command, 1); string(key) {
			case "{d}slow":
				select {
				case <-release:
				case <-c.Context().Done():
				}
			case "{d}crash":
				c.Abort(nil)
			}
			_, err := fmt.Fprintf(c, "+%s %s\r\n", name, commands.Arg(command, 1))
			return err
		}), nil
	}}).Addr
}

func start(t *testing.T, timeout time.Duration) (proxy *endpointtest.Server, release func()) {
	r, err := reactor.New(reactor.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { r.Close() })
	var backends shards
	released := make(chan struct{})
	for _, name := range []string{"first", "second"} {
		c, err := dial(r, backend(t, name, released), timeout)
		require.NoError(t, err)
		t.Cleanup(func() { c.Close() })
		backends = append(backends, c)
	}
	connector, err := r.Listen("tcp", "127.0.0.1:0", protocol(backends))
	require.NoError(t, err)
	return &endpointtest.Server{Addr: connector.Addr().String(), Reactor: r}, func() { close(released) }
}

// converse sends input, closes its side, and returns all that the proxy says.
func converse(t *testing.T, conn net.Conn, input string) string {
	_, err := io.WriteString(conn, input)
	assert.NoError(t, err)
	assert.NoError(t, conn.(*net.TCPConn).CloseWrite())
	output, err := io.ReadAll(conn)
	assert.NoError(t, err)
	return strings.ReplaceAll(string(output), "\r\n", ";")
}

func TestCommands(t *testing.T) {
	proxy, _ := start(t, time.Minute)
	for name, tc := range map[string]struct{ input, want string }{
		"by key":          {"GET d\nSet a 1\r\n*2\r\n$3\r\nget\r\n$1\r\na\r\n", `\+first d;\+second a;\+second a;`},
		"by tag":          {"get x{a}y\nget {d}{a}\n", `\+second x{a}y;\+first {d}{a};`},
		"several keys":    {"mget a {a}1\nmset a d {a}1 d\nlmove a {a}1 d d\n", `(\+second a;){3}`},
		"keys apart":      {"del a {a}1 d\nmset a 1 d 2\nrename a d\nping\n", `(-ERR the keys of '\w+' are on different backends[^;]*;){3}\+PONG;`},
		"answered here":   {"get a\nping\nping hi\necho é\nselect 0\nquit\nping\n", `\+second a;\+PONG;\$2;hi;\$2;é;\+OK;\+OK;`},
		"wrong arguments": {"get\necho\n", `-ERR wrong number of arguments for 'get' command;-ERR wrong number[^;]*;`},
		"not shared":      {"blpop a 0\nsubscribe a\nkeys *\nhello 3\nget a\n", `(-ERR unknown command "\w+": clients share[^;]*;){4}\+second a;`},
		"a transaction":   {"get a\nMULTI\nset a 1\nexec\n", `\+second a;\+OK;-ERR not run[^;]*;-EXECABORT[^;]*;`},
		"another db":      {"select 1\nset a 1\n", `-ERR DB index[^;]*;-ERR not run[^;]*;`},
		"HTTP":            {"POST / HTTP/1.1\r\n\r\nset a 1\n", `-ERR Protocol error: "POST" looks like[^;]*;`},
		"a bare CR":       {"get a\ndel a\rget {a}b\n", `\+second a;-ERR Protocol error: '\\r' at byte 5[^;]*;`},
		"bad for Redis":   {"*2\r\n$03\r\nget\r\n$1\r\na\r\n", `-ERR Protocol error: expected[^;]*;`},
	} {
		assert.Regexp(t, "^"+tc.want+"$", converse(t, proxy.Dial(t), tc.input), name)
	}
}

func TestRepliesKeepTheirOrderThroughASlowBackendAndAShutdown(t *testing.T) {
	proxy, release := start(t, time.Minute)
	conn := proxy.Dial(t)
	fmt.Fprint(conn, "get {d}slow\nget a\nping\n")
	assert.Equal(t, "+second a;", converse(t, proxy.Dial(t), "get a\n"), "other clients and backends go on")
	stopped := make(chan error)
	go func() { stopped <- proxy.Reactor.Shutdown(t.Context()) }()
	time.AfterFunc(50*time.Millisecond, release)
	assert.Equal(t, "+first {d}slow;+second a;+PONG;", converse(t, conn, ""))
	assert.NoError(t, <-stopped)
}

func TestLostOrMuteBackendCostsErrorsForItsOwnCallsAndIsDialedAgain(t *testing.T) {
	proxy, _ := start(t, 500*time.Millisecond)
	for key, why := range map[string]string{"{d}crash": "connection reset", "{d}slow": "did not reply in time"} {
		assert.Regexp(t, "^-ERR backend: [^;]*"+why+`[^;]*;\+second a;$`, converse(t, proxy.Dial(t), "get "+key+"\nget a\n"))
		assert.Equal(t, "+first d;", converse(t, proxy.Dial(t), "get d\n"))
	}
}

func TestMoreCommandsThanABackendTakesAtOnceWaitTheirTurn(t *testing.T) {
	proxy, release := start(t, time.Minute)
	var clients sync.WaitGroup
	for client := range 12 { // With 1,024 each, that is more than the backend's client holds.
		conn := proxy.Dial(t)
		clients.Go(func() {
			input, want := []byte("get {d}slow\n"), []byte("+first {d}slow;")
			for i := range 2000 {
				input, want = fmt.Appendf(input, "get {d}%d.%d\n", client, i), fmt.Appendf(want, "+first {d}%d.%d;", client, i)
			}
			assert.True(t, string(want) == converse(t, conn, string(input)), "client %d", client)
		})
	}
	time.AfterFunc(300*time.Millisecond, release)
	clients.Wait()
}
