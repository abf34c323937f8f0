// Command redisclient calls the Redis server at -to, through package client or a peer of it. For
// each line "GOROUTINES CALLS SIZE" that the suite sends, it stores a value of that size, has so many
// goroutines get it so many times each, and answers "done".
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/wharf/wharf/bench/load"
	"github.com/wharf/wharf/bench/servers/work"
	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/examples/resp"
	"github.com/wharf/wharf/reactor"
)

// A getter makes a command for key, and returns the value in the reply, which is the caller's to keep.
type getter func(ctx context.Context, key string) ([]byte, error)

func withWharf(addr string) (getter, error) {
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return nil, err
	}
	c, err := client.New(r, "tcp", addr, client.Config{Protocol: endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		c.SetCodec(new(resp.Replies))
		return nil, nil
	}}})
	return func(ctx context.Context, key string) ([]byte, error) {
		reply, err := c.Call(ctx, resp.AppendBulk(append(make([]byte, 0, 32), "*2\r\n$3\r\nGET\r\n"...), []byte(key)))
		if err != nil || reply[0] != '$' {
			return nil, fmt.Errorf("got %.40q and error %w", reply, err)
		}
		_, value, _ := bytes.Cut(reply, []byte("\n"))
		return bytes.TrimSuffix(value, []byte("\r\n")), nil
	}, err
}

func withGoRedis(addr string) (getter, error) {
	c := redis.NewClient(&redis.Options{Addr: addr})
	return func(ctx context.Context, key string) ([]byte, error) { return c.Get(ctx, key).Bytes() }, nil
}

func withRueidis(addr string) (getter, error) {
	c, err := rueidis.NewClient(rueidis.ClientOption{
		InitAddress: []string{addr}, ForceSingleClient: true, DisableCache: true, PipelineMultiplex: -1,
		MaxFlushDelay: 20 * time.Microsecond, // as its docs advise for many callers
	})
	return func(ctx context.Context, key string) ([]byte, error) {
		return c.Do(ctx, c.B().Get().Key(key).Build()).AsBytes()
	}, err
}

func connect(variant, addr string) (getter, error) {
	switch variant {
	case "go-redis":
		return withGoRedis(addr)
	case "rueidis":
		return withRueidis(addr)
	}
	return withWharf(addr)
}

func main() {
	work.Main(func(o work.Options) error {
		get, err := connect(o.Variant, o.To)
		if err != nil {
			return err
		}
		setter := redis.NewClient(&redis.Options{Addr: o.To})
		return work.Obey(o.Addr, func(suite net.Conn) error { return obey(suite, setter, get) })
	})
}

func obey(suite net.Conn, setter *redis.Client, get getter) error {
	ctx := context.Background()
	for {
		var goroutines, calls, size int
		if _, err := fmt.Fscanln(suite, &goroutines, &calls, &size); err != nil {
			return nil // The suite has gone, or was only checking that we listen.
		}
		value := load.Text(size)
		if err := setter.Set(ctx, "key", value, 0).Err(); err != nil {
			return err
		}
		var running sync.WaitGroup
		failures := make([]error, goroutines)
		for g := range goroutines {
			running.Go(func() {
				for range calls {
					if got, err := get(ctx, "key"); err != nil || !bytes.Equal(got, value) {
						failures[g] = errors.Join(err, fmt.Errorf("got %.40q", got))
						return
					}
				}
			})
		}
		running.Wait()
		if err := errors.Join(failures...); err != nil {
			return err
		}
		fmt.Fprintln(suite, "done")
	}
}
