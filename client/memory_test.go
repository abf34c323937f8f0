package client_test

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

const littleMemory = 4 << 20

func newShortReactor(t *testing.T) *reactor.Reactor {
	r, err := reactor.New(reactor.Config{MaxBuffered: littleMemory})
	require.NoError(t, err)
	t.Cleanup(func() { r.Close() })
	return r
}

func TestCallThroughMiddlewareWaitsForMemory(t *testing.T) {
	rig := serve(t, testkit.Case{Transport: testkit.TCP}, testkit.Echo)
	c := connectOn(t, newShortReactor(t), rig.Addr, client.Config{Protocol: endpoint.Protocol{
		Middleware: []endpoint.Middleware{func(_ *endpoint.Conn, e endpoint.Event) error { return e.Next() }},
	}})
	request := bytes.Repeat([]byte("x"), 900<<10)
	var callers sync.WaitGroup
	for range 32 {
		callers.Go(func() {
			reply, err := c.Call(t.Context(), request)
			assert.NoError(t, err)
			assert.Equal(t, len(request), len(reply))
		})
	}
	callers.Wait()
}

func TestCancelAndGoodbyeAreSentWhileTheOutputIsFullForMemory(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	heard := make(chan struct{})
	p := end{Peer: dialPeer(t, newShortReactor(t), listener.Addr(), client.PeerConfig{
		Protocol: endpoint.Protocol{Codec: codec.Lines(1 << 20), OutputLimit: 1 << 30, SilenceTimeout: -1},
		OnNotice: func(*client.Peer, []byte) error { close(heard); return nil },
	})}
	conn, err := listener.Accept()
	require.NoError(t, err)
	other := testkit.NewPeer(t, conn)
	ctx, cancel := context.WithCancel(t.Context())
	result := p.ask(ctx, "a")
	other.Expect("C1 a\n")
	for range 1000 { // far more than the kernel and the Reactor have room for
		require.NoError(t, p.Start(make([]byte, 24<<10), func([]byte, error) {}))
	}
	cancel()
	require.ErrorIs(t, testkit.Receive(t, result, "Call").err, context.Canceled)
	other.Send("S0 \nN0 \n")
	testkit.Receive(t, heard, "the notice behind the stop")
	var got []byte
	for buf := make([]byte, 1<<20); !bytes.HasSuffix(got, []byte("G0 \n")); {
		n, err := other.Read(buf)
		require.NoError(t, err)
		got = append(got, buf[:n]...)
	}
	assert.True(t, bytes.Contains(got, []byte("X1 \n")), "the call is cancelled")
}

func TestPeersWithNestedCallsTakeTurnsWhileMemoryIsShort(t *testing.T) {
	const peers, calls = 32, 64
	for name, size := range map[string]int{"small calls": 1, "large calls": 16 << 10} {
		t.Run(name, func(t *testing.T) {
			var began atomic.Int32
			hub, err := client.AcceptPeers(client.PeerConfig{OnCall: func(ctx context.Context, from *client.Peer, _ []byte) ([]byte, error) {
				began.Add(1)
				return from.Call(ctx, nil)
			}})
			require.NoError(t, err)
			r, spokes, gate := newShortReactor(t), newReactor(t), testkit.NewGate(t)
			connector, err := r.Listen("tcp", "127.0.0.1:0", hub)
			require.NoError(t, err)
			results := make(chan error, peers*calls)
			for range peers {
				p := dialPeer(t, spokes, connector.Addr(), client.PeerConfig{OnCall: func(context.Context, *client.Peer, []byte) ([]byte, error) {
					gate.Wait()
					return nil, nil
				}})
				for range calls {
					require.NoError(t, p.Start(make([]byte, size), func(_ []byte, err error) { results <- err }))
				}
			}
			testkit.Until(t, "no more handlers to start", func() bool {
				before := began.Load()
				time.Sleep(brief)
				return before > 0 && began.Load() == before
			})
			assert.Less(t, r.Stats().Buffered, int64(2*littleMemory))
			gate.Open()
			for range cap(results) {
				require.NoError(t, testkit.Receive(t, results, "a reply"))
			}
		})
	}
}
