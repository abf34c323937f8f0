package redis_test

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/interop/internal/harness"
)

// startExamples returns the addresses of kv and of redisproxy, by name.
func startExamples(t *testing.T) map[string]string {
	proxy, _ := startProxy(t)
	return map[string]string{"kv": harness.Example(t, "kv").Addr, "redisproxy": proxy.Addr}
}

// typeIn sends text, and returns once the server has closed the connection.
func typeIn(t *testing.T, addr, text string) {
	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, text)
	require.NoError(t, err)
	_ = conn.(*net.TCPConn).CloseWrite() // Redis may have reset it already.
	_, _ = io.Copy(io.Discard, conn)
}

func TestTypedInputStoresWhatItStoresInRedis(t *testing.T) {
	const untouched = "untouched"
	servers := startExamples(t)
	servers["redis-server"] = startRedisOn(t, "127.0.3.3").Addr
	for name, addr := range servers {
		client := connect(t, addr)
		for input, want := range map[string]string{
			"SET k cut":                               untouched,
			"SET k cut\r":                             untouched,
			"POST / HTTP/1.1\r\n\r\nSET k body\r\n":   untouched,
			"PUT / HTTP/1.1\nHOST: a\n\nSET k body\n": untouched,
			"MULTI\nSET k v\nDISCARD\n":               untouched,
			"MULTI\nSET k v\n":                        untouched,
			"SELECT 1\nSET k v\n":                     untouched,
			"SELECT 1\nSELECT 0\nSET k v\n":           "v",
			"SET k it's\n":                            untouched,
			"SET k host:\n":                           "host:",
			`SET k a"b c"` + "\n":                     "ab c",
			`SET k 'a\'\n'` + "\n":                    `a'\n`,
			`SET k "\f\101\x41\x4g\b\\"` + "\n":       "f101Ax4g\b\\",
			"SET k caf\xe9\n":                         "caf\xe9",
		} {
			require.NoError(t, client.Set(t.Context(), "k", untouched, 0).Err())
			typeIn(t, addr, input)
			assert.Equal(t, want, client.Get(t.Context(), "k").Val(), "%s: %q", name, input)
		}
	}
}

func TestRealClientsRunNothingInATransactionOrAnotherDatabase(t *testing.T) {
	for name, addr := range startExamples(t) {
		client, ctx := connect(t, addr), t.Context()
		_, err := client.TxPipelined(ctx, func(tx redis.Pipeliner) error { return tx.Set(ctx, "k", 1, 0).Err() })
		assert.ErrorContains(t, err, "no transactions", name)
		assert.Equal(t, "next", client.Echo(ctx, "next").Val(), "%s: the next call gets its own reply", name)

		host, port, _ := net.SplitHostPort(addr)
		for _, script := range []string{"MULTI\nSET k 1\nSET k 2\nSET k 3\nDISCARD\n", "SELECT 1\nSET k 1\nSET k 2\nSET k 3\n"} {
			assert.Contains(t, harness.Run(t, script, "redis-cli", "-h", host, "-p", port), "not run", name)
		}
		assert.ErrorIs(t, client.Get(ctx, "k").Err(), redis.Nil, name)
	}
}
