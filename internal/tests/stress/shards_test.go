//go:build faults && linux

package stress

import (
	"bytes"
	"io"
	"net"
	"net/http"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/fault"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

const ping = "ping\n"

type goroutineForEachJob struct{}

func (goroutineForEachJob) Submit(job func()) error {
	go job()
	return nil
}

// assertFewSharedLocks has many clients send request, and read until the reply ends with ping.
func assertFewSharedLocks(t *testing.T, addr net.Addr, request string) {
	const clients, requests = 64, 100
	var peers []net.Conn
	for range clients {
		peer, err := net.Dial("tcp", addr.String())
		require.NoError(t, err)
		defer peer.Close()
		require.NoError(t, peer.SetDeadline(time.Now().Add(testkit.Patience)))
		peers = append(peers, peer)
	}
	load := func() {
		var running sync.WaitGroup
		for _, peer := range peers {
			running.Go(func() {
				reply := make([]byte, 1024)
				for range requests {
					_, err := io.WriteString(peer, request)
					for n := 0; err == nil && !bytes.HasSuffix(reply[:n], []byte(ping)); {
						n, err = peer.Read(reply)
					}
					if !assert.NoError(t, err) {
						return
					}
				}
			})
		}
		running.Wait()
	}
	load() // It starts the workers.
	before := fault.SharedLocks.Load()
	load()
	each := float64(fault.SharedLocks.Load()-before) / (clients * requests)
	t.Logf("%.4f shared locks for each request", each)
	assert.Less(t, each, 0.05)
}

func TestRequestsTakeNoLockThatShardsShare(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(16))
	reply := func(c *endpoint.Conn) func() error {
		return func() error { return c.Send([]byte(ping)) }
	}
	handlers := map[string]endpoint.HandlerFunc{
		"echo": testkit.Echo,
		"blocking": func(c *endpoint.Conn, msg []byte) error {
			time.Sleep(100 * time.Microsecond)
			return c.Send(msg)
		},
		"Go": func(c *endpoint.Conn, _ []byte) error { return c.Go(reply(c)) },
		"timer": func(c *endpoint.Conn, _ []byte) error {
			c.AfterFunc(100*time.Microsecond, reply(c))
			return nil
		},
	}
	for dispatcher, cfg := range map[string]reactor.Config{
		"default":          {},
		"Max":              {Pool: pool.Config{Max: 1000}},
		"LeaderFollower":   {Dispatch: reactor.LeaderFollower},
		"foreign Executor": {Executor: goroutineForEachJob{}},
	} {
		for name, handler := range handlers {
			t.Run(dispatcher+"/"+name, func(t *testing.T) {
				r, err := reactor.New(cfg)
				require.NoError(t, err)
				defer r.Close()
				require.Len(t, r.Stats().SelectSets, 4)
				l, err := r.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{Handler: handler})
				require.NoError(t, err)
				assertFewSharedLocks(t, l.Addr(), ping)
			})
		}
	}
	t.Run("NewServer", func(t *testing.T) {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		server := http1.NewServer(&http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, ping)
		})})
		served := testkit.Async(func() error { return server.Serve(l) })
		assertFewSharedLocks(t, l.Addr(), "GET / HTTP/1.1\r\nHost: test\r\n\r\n")
		require.NoError(t, server.Close())
		assert.ErrorIs(t, testkit.Receive(t, served, "Serve"), http.ErrServerClosed)
	})
}
