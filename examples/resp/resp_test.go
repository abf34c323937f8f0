package resp

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
)

func array(args ...string) string {
	command := AppendNumber(nil, '*', int64(len(args)))
	for _, arg := range args {
		command = AppendBulk(command, []byte(arg))
	}
	return string(command)
}

// asArrays shows the verifier each command as a proxy would pass it on.
type asArrays struct{ Commands }

func (a *asArrays) Decode(buf []byte, scanned int, eof bool) ([]byte, int, error) {
	command, n, err := a.Commands.Decode(buf, scanned, eof)
	if command == nil {
		return nil, n, err
	}
	var args []string
	for i := range a.Len() {
		args = append(args, string(a.Arg(command, i)))
	}
	if got := a.Array(command); string(got) != array(args...) {
		panic(fmt.Sprintf("the array %q does not hold the arguments %q", got, args))
	}
	return a.Array(command), n, err
}

func newCommands() endpoint.Codec { return new(asArrays) }
func newReplies() endpoint.Codec  { return new(Replies) }

func refusedAtOnce(t *testing.T, newCodec func() endpoint.Codec, inputs ...string) {
	t.Helper()
	for _, input := range inputs {
		msgs, err := endpointtest.Decode(t, newCodec, input)
		assert.Empty(t, msgs, "%q", input)
		assert.Error(t, err, "%q", input)
		assert.NotErrorIs(t, err, endpoint.ErrTruncated, "%q is refused without waiting", input)
	}
}

func TestCommandsInEverySplit(t *testing.T) {
	endpointtest.VerifyCodec(t, newCommands,
		endpointtest.Case{Input: array("a", "", "\r\n") + "*0\r\nb\tc\r\n" + array("d"), Want: []string{array("a", "", "\r\n"), array("b", "c"), array("d")}},
		endpointtest.Case{Input: `a "b c\r\x41\"\q" 'd\'\n' e"f g" é` + "\xff\n", Want: []string{array("a", "b c\rA\"q", `d'\n`, "ef g", "é\xff")}},
		endpointtest.Case{Input: `"\f\v\101\u0041\x4\x+1\a\\"` + "\n", Want: []string{array("fv101u0041x4x+1\a\\")}},
		endpointtest.Case{Input: "\uFEFF*1 x\n", Want: []string{array("*1", "x")}},
		endpointtest.Case{Input: "*2\r\n$1\r\na\r\n", Err: endpoint.ErrTruncated},
		endpointtest.Case{Input: "DEL a\r", Err: endpoint.ErrTruncated},
		endpointtest.Case{Input: "*1\r\n$16777216\r\n", Err: codec.ErrTooLarge},
		endpointtest.Case{Input: "*1048577\r\n", Err: codec.ErrTooLarge},
	)
	refusedAtOnce(t, newCommands, "*\r\n", "*-1\r\n", "*1\n", "*01", "*1\r\n$00", "*1\r\n:1\r\n", "*1\r\n$-1\r\n", "*1\r\n$1\r\nabc",
		"*9999999999", `"a"b`+"\n", `"a\`+"\n")
}

func TestNothingThatMayBeALineEndJoinsTwoCommands(t *testing.T) {
	for _, end := range []string{"\r", "\r\x00", "\v", "\f", "\x00", "\x1e", "\u0085", "\u2028", "\u2029"} {
		refusedAtOnce(t, newCommands, "DEL a"+end+"GET b\n", `DEL "a`+end+`GET" b`+"\n")
	}
	refusedAtOnce(t, newCommands, "DEL a\rGET b\r")
}

func TestHTTPRequestEndsBeforeItsBody(t *testing.T) {
	for _, head := range []string{"POST / HTTP/1.1", "PUT / HTTP/1.1\r\nhost:x", "GET / HTTP/1.0\r\nContent-Length: 9"} {
		msgs, err := endpointtest.Decode(t, newCommands, head+"\r\n\r\nDEL key\r\n")
		assert.NotContains(t, msgs, array("DEL", "key"))
		assert.ErrorContains(t, err, "HTTP request")
	}
}

func TestArgumentsAreParsedOnlyOnce(t *testing.T) {
	for _, c := range []endpoint.Codec{new(Commands), new(Replies)} {
		buf := []byte(array("del", "a", "b"))
		_, n, err := c.Decode(buf[:len(buf)-1], 0, false)
		require.NoError(t, err)
		require.Zero(t, n)
		clear(buf[:len(buf)-len("$1\r\nb\r\n")]) // a second look at these would fail
		_, n, err = c.Decode(buf, len(buf)-1, false)
		require.NoError(t, err)
		assert.Equal(t, len(buf), n)
	}
}

func TestRepliesInEverySplit(t *testing.T) {
	replies := []string{"+OK\r\n", "-ERR no\r\n", ":-1\r\n", "$-1\r\n", "*-1\r\n", "*0\r\n", "$0\r\n\r\n", "$3\r\n-\r\n\r\n",
		"*3\r\n*2\r\n:1\r\n$-1\r\n*0\r\n+\r\n", strings.Repeat("*1\r\n", 100) + ":1\r\n"}
	endpointtest.VerifyCodec(t, newReplies,
		endpointtest.Case{Input: strings.Join(replies, ""), Want: replies},
		endpointtest.Case{Input: "*2\r\n:1\r\n", Err: endpoint.ErrTruncated},
		endpointtest.Case{Input: "$999999999\r\n", Err: codec.ErrTooLarge},
		endpointtest.Case{Input: "*999999999\r\n", Err: codec.ErrTooLarge},
		endpointtest.Case{Input: "+" + strings.Repeat("x", maxLine) + "\r\n", Err: codec.ErrTooLarge},
	)
	refusedAtOnce(t, newReplies, "HTTP/1.1", "%1\r\n", "$1\r\nabc", "*x")
}

func TestAnErrorIsOneLine(t *testing.T) {
	assert.Equal(t, "+OK\r\n-ERR a  +OK\r\n", string(AppendError([]byte("+OK\r\n"), "%s", "a\r\n+OK")))
}

func FuzzRESP(f *testing.F) {
	f.Add(array("SET", "k", "1") + "*0\r\n+OK\r\n$-1\r\n")
	f.Add("echo \"a\\x41\" 'b'\r\ndel k")
	f.Fuzz(func(t *testing.T, input string) {
		input = input[:min(len(input), 200)]
		for _, newCodec := range []func() endpoint.Codec{newCommands, newReplies} {
			_, _ = endpointtest.Decode(t, newCodec, input) // any verdict will do, if every split agrees
			echo := array("echo", input)
			endpointtest.VerifyCodec(t, newCodec, endpointtest.Case{Input: echo, Want: []string{echo}})
		}
	})
}
