package redis_test

import (
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/interop/internal/harness"
)

// startRedis serves on an address of its own, where no client can take its port while it is down.
func startRedis(t *testing.T, addr string) *harness.Process {
	host, port, err := net.SplitHostPort(addr)
	require.NoError(t, err)
	p := harness.Start(t, exec.Command(harness.Program(t, "redis-server"),
		"--bind", host, "--port", port, "--save", "", "--dir", t.TempDir()))
	p.Await(t, "Ready to accept connections")
	p.Addr = addr
	return p
}

func startRedisOn(t *testing.T, host string) *harness.Process {
	l, err := net.Listen("tcp", host+":0")
	require.NoError(t, err)
	require.NoError(t, l.Close())
	return startRedis(t, l.Addr().String())
}

func startProxy(t *testing.T) (proxy *harness.Process, backends []*harness.Process) {
	for _, host := range []string{"127.0.3.1", "127.0.3.2"} {
		backends = append(backends, startRedisOn(t, host))
	}
	return harness.Example(t, "redisproxy", "-backend", backends[0].Addr+", "+backends[1].Addr, "-timeout", "1m"), backends
}

// connect makes a client with no retries, which would hide a dropped connection.
func connect(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, ReadTimeout: time.Minute})
	t.Cleanup(func() { client.Close() })
	return client
}

func TestProxy(t *testing.T) {
	proxy, backends := startProxy(t)
	client, ctx := connect(t, proxy.Addr), t.Context()

	t.Run("each key is on one backend, and each backend has one connection", func(t *testing.T) {
		for i := range 100 {
			require.NoError(t, client.Set(ctx, fmt.Sprint("key", i), i, 0).Err())
		}
		first, second := connect(t, backends[0].Addr), connect(t, backends[1].Addr)
		assert.EqualValues(t, 100, first.DBSize(ctx).Val()+second.DBSize(ctx).Val())
		assert.InDelta(t, 50, first.DBSize(ctx).Val(), 20)
		assert.Contains(t, first.Info(ctx, "clients").Val(), "connected_clients:2\r\n")
	})

	t.Run("go-redis gets every kind of reply", func(t *testing.T) {
		large := strings.Repeat("a\r\n\x00\xff", 1<<20)
		require.NoError(t, client.MSet(ctx, "{m}1", large, "{m}2", "").Err())
		assert.True(t, assert.ObjectsAreEqual([]any{large, nil, ""}, client.MGet(ctx, "{m}1", "{m}absent", "{m}2").Val()))
		assert.ErrorIs(t, client.Get(ctx, "absent").Err(), redis.Nil)
		assert.ErrorContains(t, client.LPush(ctx, "{m}1", 1).Err(), "WRONGTYPE")
		assert.ErrorIs(t, client.LPopCount(ctx, "absent", 2).Err(), redis.Nil)
		require.NoError(t, client.XAdd(ctx, &redis.XAddArgs{Stream: "s", ID: "1-1", Values: []string{"k", "v"}}).Err())
		assert.Equal(t, []redis.XMessage{{ID: "1-1", Values: map[string]any{"k": "v"}}}, client.XRange(ctx, "s", "-", "+").Val())
	})

	t.Run("what cannot be shared is refused, and none of it runs", func(t *testing.T) {
		assert.ErrorContains(t, client.BLPop(ctx, 0, "list").Err(), "clients share the proxy's connections")
		assert.ErrorContains(t, client.Del(ctx, "a", "d").Err(), "different backends")
	})

	t.Run("Redis agrees about where each command's keys are", func(t *testing.T) {
		commands, err := connect(t, backends[0].Addr).Command(ctx).Result()
		require.NoError(t, err)
		passed := 0
		for name, command := range commands {
			if name == "quit" || name == "multi" || name == "select" || name == "ping" || name == "echo" {
				continue
			}
			if err := client.Do(ctx, name).Err(); strings.Contains(err.Error(), "unknown command") {
				continue
			}
			passed++
			assert.NotContains(t, command.Flags, "blocking", name)
			assert.NotContains(t, command.Flags, "movablekeys", name)
			assert.EqualValues(t, 1, command.FirstKeyPos, name)
			for at := int8(2); at <= 4; at++ {
				args := []any{name, "{a}", "{a}", "{a}", "{a}"}
				args[at] = "{d}"
				isKey := (at-1)%command.StepCount == 0 && (command.LastKeyPos < 0 || at <= command.LastKeyPos)
				assert.Equal(t, isKey, strings.Contains(fmt.Sprint(client.Do(ctx, args...).Err()), "different backends"), "%v", args)
			}
		}
		assert.Greater(t, passed, 120)
	})

	t.Run("go-redis writes 100,000 commands before it reads a reply", func(t *testing.T) {
		pipeline := client.Pipeline()
		for i := range 100_000 {
			pipeline.Incr(ctx, fmt.Sprint(strings.Repeat("long", 32), i%10))
		}
		replies, err := pipeline.Exec(ctx)
		require.NoError(t, err)
		for i, reply := range replies {
			require.EqualValues(t, i/10+1, reply.(*redis.IntCmd).Val())
		}
	})

	t.Run("redis-benchmark", func(t *testing.T) {
		host, port, _ := net.SplitHostPort(proxy.Addr)
		out := harness.Run(t, "", "redis-benchmark", "-h", host, "-p", port, "-t", "ping,set,get,incr,lpush,lrange_100", "-n", "16000", "-c", "10", "-P", "16", "--csv")
		assert.Contains(t, out, "LRANGE_100")
		assert.Equal(t, "16000", client.Get(ctx, "counter:__rand_int__").Val(), "each INCR ran once")
	})

	proxy.Stop(t)
}

func TestBackendThatRestartsCostsErrorsAndNeverAWrongReply(t *testing.T) {
	proxy, backends := startProxy(t)
	var (
		clients         sync.WaitGroup
		stop            atomic.Bool
		answered, fails atomic.Int64 // on the backend that restarts, which has the tag d
	)
	defer clients.Wait()
	defer stop.Store(true)
	for id := range 8 {
		client := connect(t, proxy.Addr)
		clients.Go(func() {
			for n := 0; n < 100_000 && !stop.Load() && !t.Failed(); n++ {
				pipeline, ctx := client.Pipeline(), t.Context()
				var replies [8]*redis.StringCmd
				for i := range replies {
					key := fmt.Sprintf("{%c}%d.%d", "da"[i%2], id, i)
					pipeline.Set(ctx, key, fmt.Sprint(key, n), 0)
					replies[i] = pipeline.Get(ctx, key)
				}
				_, _ = pipeline.Exec(ctx) // Each command has its own error.
				for i, reply := range replies {
					switch err := reply.Err(); {
					case err == nil:
						assert.Equal(t, fmt.Sprint(reply.Args()[1], n), reply.Val())
						answered.Add(int64(1 - i%2))
					case i%2 == 1:
						t.Errorf("the other backend: %v", err)
					case !errors.Is(err, redis.Nil): // The value may have gone with the old process.
						assert.ErrorContains(t, err, "ERR backend: ")
						fails.Add(1)
					}
				}
			}
		})
	}
	grows := func(count *atomic.Int64, by int64) {
		goal := count.Load() + by
		require.Eventually(t, func() bool { return count.Load() >= goal }, time.Minute, time.Millisecond)
	}
	for range 3 {
		grows(&answered, 1000)
		backends[0].Stop(t)
		grows(&fails, 1)
		backends[0] = startRedis(t, backends[0].Addr)
	}
	grows(&answered, 1000)
}
