package main

import (
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
)

func array(args ...string) string {
	command := appendNumber(nil, '*', int64(len(args)))
	for _, arg := range args {
		command = appendBulk(command, []byte(arg))
	}
	return string(command)
}

// converse sends input, closes its side, and returns all that the server says.
func converse(t *testing.T, conn net.Conn, input string) string {
	_, err := io.WriteString(conn, input)
	assert.NoError(t, err)
	assert.NoError(t, conn.(*net.TCPConn).CloseWrite())
	output, err := io.ReadAll(conn)
	assert.NoError(t, err)
	return string(output)
}

func TestCommands(t *testing.T) {
	large := strings.Repeat("\r\n\x00v", 1<<18)
	for name, tc := range map[string]struct{ input, want string }{
		"ping and echo":   {"PING\r\nping hi\nEcHo é", "+PONG\r\n$2\r\nhi\r\n$2\r\né\r\n"},
		"set and get":     {"get k\nset k long\nset k v\nget k\nset k ''\nget k\n", "$-1\r\n+OK\r\n+OK\r\n$1\r\nv\r\n+OK\r\n$0\r\n\r\n"},
		"a large value":   {array("SET", "k", large) + array("GET", "k"), "+OK\r\n$1048576\r\n" + large + "\r\n"},
		"del":             {"set a 1\nset b 2\ndel a a b c\nget a\n", "+OK\r\n+OK\r\n:2\r\n$-1\r\n"},
		"incr":            {"incr n\nincr n\nget n\nset n -1\nincr n\n", ":1\r\n:2\r\n$1\r\n2\r\n+OK\r\n:0\r\n"},
		"incr of text":    {"set n +1\nincr n\n", "+OK\r\n-ERR value is not an integer or out of range\r\n"},
		"incr overflow":   {"set n 9223372036854775807\nincr n\n", "+OK\r\n-ERR increment or decrement would overflow\r\n"},
		"quit":            {"quit\nping\n", "+OK\r\n"},
		"blank lines":     {"\uFEFF\n \t\r\n*0\r\n  ping \n", "+PONG\r\n"},
		"wrong arguments": {"GET\nping\n", "-ERR wrong number of arguments for 'get' command\r\n+PONG\r\n"},
		"options of set":  {"set k v EX 1\nget k\n", "-ERR syntax error: SET has no option \"EX\"\r\n$-1\r\n"},
		"unknown":         {"incrby n 1\n" + array("x\r\n+OK"), "-ERR unknown command \"incrby\"\r\n-ERR unknown command \"x\\r\\n+OK\"\r\n"},
		"over the limit": {
			"ping\n*1\r\n$99999999\r\n",
			"+PONG\r\n-ERR Protocol error: codec: frame too large: at least 100000016 bytes, limit 16777216\r\n",
		},
		"open quote": {"echo \"a\nping\n", "-ERR Protocol error: unbalanced quotes in request\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, tc.want, converse(t, endpointtest.Start(t, protocol()).Dial(t), tc.input))
		})
	}
}

func TestIncrIsAtomicAcrossClients(t *testing.T) {
	server := endpointtest.Start(t, protocol())
	var wg sync.WaitGroup
	for range 8 {
		conn := server.Dial(t)
		wg.Go(func() { converse(t, conn, strings.Repeat("incr n\n", 1000)) })
	}
	wg.Wait()
	assert.Equal(t, "$4\r\n8000\r\n", converse(t, server.Dial(t), "get n\n"))
}

// argsCodec shows the verifier each command's arguments, and checks that they can be executed.
type argsCodec struct{ session }

func (a *argsCodec) Decode(buf []byte, scanned int, eof bool) ([]byte, int, error) {
	command, n, err := a.resp.Decode(buf, scanned, eof)
	if command == nil {
		return nil, n, err
	}
	if reply, _ := a.execute(nil, command); reply[0] != '$' && strings.Count(string(reply), "\n") != 1 {
		panic(fmt.Sprintf("the reply %q is not one line", reply))
	}
	var args [][]byte
	for i := range a.resp.args {
		args = append(args, a.resp.arg(command, i))
	}
	return fmt.Appendf(nil, "%q", args), n, err
}

func (a *argsCodec) Encode(dst, msg []byte) ([]byte, error) { return a.resp.Encode(dst, msg) }

func newArgsCodec() endpoint.Codec { return &argsCodec{session{db: newStore()}} }

func TestCodecInEverySplit(t *testing.T) {
	endpointtest.VerifyCodec(t, newArgsCodec,
		endpointtest.Case{Input: array("a", "", "\r\n") + "*0\r\nb c\r\n" + array("d"), Want: []string{`["a" "" "\r\n"]`, `["b" "c"]`, `["d"]`}},
		endpointtest.Case{Input: `a "b c\n\x41\"\q" 'd\'\n' it's`, Want: []string{`["a" "b c\nA\"q" "d'\\n" "it's"]`}},
		endpointtest.Case{Input: "*2\r\n$1\r\na\r\n", Err: endpoint.ErrTruncated},
		endpointtest.Case{Input: "*1\r\n$16777216\r\n", Err: codec.ErrTooLarge},
	)
	for _, input := range []string{"*\r\n", "*-1\r\n", "*1\n", "*1\r\n:1\r\n", "*1\r\n$-1\r\n", "*1\r\n$1\r\nabc", "*9999999999", `"a"b`, `"a\`} {
		msgs, err := endpointtest.Decode(t, newArgsCodec, input)
		assert.Empty(t, msgs, "%q", input)
		assert.Error(t, err, "%q", input)
		assert.NotErrorIs(t, err, endpoint.ErrTruncated, "%q is refused without waiting", input)
	}
}

func TestArgumentsAreParsedOnlyOnce(t *testing.T) {
	var r resp
	buf := []byte(array("del", "a", "b"))
	_, n, err := r.Decode(buf[:len(buf)-1], 0, false)
	require.NoError(t, err)
	require.Zero(t, n)
	clear(buf[:len(buf)-len("$1\r\nb\r\n")]) // a second look at these would fail
	_, n, err = r.Decode(buf, len(buf)-1, false)
	require.NoError(t, err)
	assert.Equal(t, len(buf), n)
}

// serve does for one command all that the Conn and OnMessage do, short of writing.
func (s *session) serve(frame []byte) {
	command, _, _ := s.resp.Decode(frame, 0, false)
	s.reply, _ = s.execute(s.reply[:0], command)
}

func TestGetAndOverwriteDoNotAllocate(t *testing.T) {
	s := &session{db: newStore()}
	key := strings.Repeat("k", 64)
	set, get := []byte(array("SET", key, "value")), []byte(array("GET", key))
	assert.Zero(t, testing.AllocsPerRun(100, func() { s.serve(set); s.serve(get) }))
	assert.Equal(t, "$5\r\nvalue\r\n", string(s.reply))
}

func BenchmarkSetAndGet(b *testing.B) {
	s := &session{db: newStore()}
	set, get := []byte(array("SET", "key:000000000001", "xxx")), []byte(array("GET", "key:000000000001"))
	for b.Loop() {
		s.serve(set)
		s.serve(get)
	}
}

func FuzzCommands(f *testing.F) {
	f.Add(array("SET", "k", "1") + array("INCR", "k") + "*0\r\n")
	f.Add("echo \"a\\x41\" 'b'\r\ndel k")
	f.Fuzz(func(t *testing.T, input string) {
		input = input[:min(len(input), 200)]
		_, _ = endpointtest.Decode(t, newArgsCodec, input) // any verdict will do, if every split agrees

		echo := []string{"echo", input}
		endpointtest.VerifyCodec(t, newArgsCodec, endpointtest.Case{Input: array(echo...), Want: []string{fmt.Sprintf("%q", echo)}})
	})
}
