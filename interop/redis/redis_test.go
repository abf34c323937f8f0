// Package redis_test drives the kv and redisproxy examples with real Redis clients.
package redis_test

import (
	"encoding/csv"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/interop/internal/harness"
)

func TestKV(t *testing.T) {
	kv := harness.Example(t, "kv")
	host, port, err := net.SplitHostPort(kv.Addr)
	require.NoError(t, err)
	tool := func(t *testing.T, stdin, name string, args ...string) string {
		return harness.Run(t, stdin, name, append([]string{"-h", host, "-p", port}, args...)...)
	}
	client, ctx := connect(t, kv.Addr), t.Context()

	t.Run("go-redis runs every command", func(t *testing.T) {
		const binary = "a\r\n\x00\xff"
		assert.Equal(t, "PONG", client.Ping(ctx).Val())
		assert.Equal(t, binary, client.Echo(ctx, binary).Val())
		assert.ErrorIs(t, client.Get(ctx, binary).Err(), redis.Nil)
		assert.Equal(t, "OK", client.Set(ctx, binary, binary, 0).Val())
		assert.Equal(t, binary, client.Get(ctx, binary).Val())
		assert.ErrorContains(t, client.Incr(ctx, binary).Err(), "not an integer")
		assert.EqualValues(t, 1, client.Incr(ctx, "n").Val())
		assert.EqualValues(t, 2, client.Del(ctx, binary, "n", "absent").Val())
		assert.ErrorContains(t, client.LPush(ctx, "list", 1).Err(), "unknown command")
	})

	t.Run("go-redis writes 100,000 GETs before it reads a reply", func(t *testing.T) {
		// Long keys make the requests overflow the socket buffers, so that a
		// server which stopped reading would leave the client stuck in its write.
		var keys, values [10]string
		for i := range keys {
			keys[i], values[i] = strings.Repeat(strconv.Itoa(i), 128), strings.Repeat(strconv.Itoa(i), 1024)
			require.NoError(t, client.Set(ctx, keys[i], values[i], 0).Err())
		}
		pipeline := client.Pipeline()
		for i := range 100_000 {
			pipeline.Get(ctx, keys[i%len(keys)])
		}
		replies, err := pipeline.Exec(ctx)
		require.NoError(t, err)
		require.Len(t, replies, 100_000)
		for i, reply := range replies {
			require.Equal(t, values[i%len(values)], reply.(*redis.StringCmd).Val(), "reply %d", i)
		}
	})

	t.Run("redis-cli", func(t *testing.T) {
		assert.Equal(t, "OK\n", tool(t, "", "redis-cli", "set", "greeting", "grüß dich"))
		assert.Equal(t, "grüß dich\n1\n1\n", tool(t, "GET greeting\nincr visits\ndel visits\n", "redis-cli"))
		assert.Contains(t, tool(t, "", "redis-cli", "flushall"), "ERR unknown command")
		assert.Contains(t, tool(t, strings.Repeat("INCR piped\r\n", 5000), "redis-cli", "--pipe"), "errors: 0, replies: 5000")
	})

	t.Run("redis-benchmark", func(t *testing.T) {
		out := tool(t, "", "redis-benchmark", "-t", "ping,set,get,incr", "-n", "16000", "-c", "10", "-P", "16", "--csv")
		rows, err := csv.NewReader(strings.NewReader(out)).ReadAll()
		require.NoError(t, err, out)
		var ran []string
		for _, row := range rows[1:] {
			ran = append(ran, row[0])
		}
		assert.Equal(t, []string{"PING_INLINE", "PING_MBULK", "SET", "GET", "INCR"}, ran)
		assert.Equal(t, "16000", client.Get(ctx, "counter:__rand_int__").Val(), "each INCR ran once")
	})

	kv.Stop(t)
}
