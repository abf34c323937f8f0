package main

import (
	"io"
	"net"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/examples/resp"
)

func array(args ...string) string {
	command := resp.AppendNumber(nil, '*', int64(len(args)))
	for _, arg := range args {
		command = resp.AppendBulk(command, []byte(arg))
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
		"ping and echo":   {"PING\r\nping hi\nEcHo é\n", "+PONG\r\n$2\r\nhi\r\n$2\r\né\r\n"},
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

func TestABareCRIsNotTakenForASpace(t *testing.T) {
	server := endpointtest.Start(t, protocol())
	assert.Regexp(t, `^\+OK\r\n-ERR Protocol error: '\\r' at byte 5 of a line.*\r\n$`, converse(t, server.Dial(t), "SET b 1\nDEL a\rGET b\n"))
	assert.Equal(t, "$1\r\n1\r\n", converse(t, server.Dial(t), "GET b\n"))
}

func TestCommandThatIsCutShortDoesNotRun(t *testing.T) {
	server := endpointtest.Start(t, protocol())
	assert.Regexp(t, `^\+OK\r\n-ERR Protocol error: .*no line end.*\r\n$`, converse(t, server.Dial(t), "SET user:1 ada\nDEL user:1"))
	assert.Equal(t, "$3\r\nada\r\n", converse(t, server.Dial(t), "GET user:1\n"))
}

func TestNothingRunsInATransactionOrAnotherDatabase(t *testing.T) {
	for input, want := range map[string]string{
		"multi\nset k v\nexec\n":              `\+OK;-ERR not run[^;]*;-EXECABORT[^;]*;`,
		"MULTI\nselect 0\nset k v\nDISCARD\n": `\+OK;(-ERR not run[^;]*;){2}\+OK;`,
		"select 1\nset k v\nselect 0\n":       `-ERR DB index[^;]*;-ERR not run[^;]*;\+OK;`,
	} {
		got := converse(t, endpointtest.Start(t, protocol()).Dial(t), input+"get k\n")
		assert.Regexp(t, "^"+want+`\$-1;$`, strings.ReplaceAll(got, "\r\n", ";"))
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

// serve does for one command all that the Conn and OnMessage do, short of writing.
func (s *session) serve(frame []byte) {
	command, _, _ := s.codec.Decode(frame, 0, false)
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
		s := &session{db: newStore()}
		for buf := []byte(input); len(buf) > 0; {
			command, n, _ := s.codec.Decode(buf, 0, true)
			if n == 0 {
				return
			}
			buf = buf[n:]
			if command == nil {
				continue
			}
			if reply, _ := s.execute(nil, command); len(reply) > 0 { // A large value is sent apart.
				_, size, err := new(resp.Replies).Decode(reply, 0, true)
				require.NoError(t, err)
				require.Len(t, reply, size, "%q is not one reply", reply)
			}
		}
	})
}
