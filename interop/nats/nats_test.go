// Package nats_test drives the broker example with nats.go. The same tests run against
// nats-server, which shows that they expect what NATS does.
package nats_test

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/interop/internal/harness"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

const patience = 30 * time.Second

// connect makes a client that does not reconnect, which would hide a dropped connection.
func connect(t *testing.T, addr string, options ...nats.Option) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(addr, append(options, nats.NoReconnect(), nats.Timeout(patience))...)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func subscribe(t *testing.T, conn *nats.Conn, subject, queue string) *nats.Subscription {
	t.Helper()
	sub, err := conn.QueueSubscribeSync(subject, queue)
	require.NoError(t, err)
	require.NoError(t, conn.Flush())
	return sub
}

func publish(t *testing.T, conn *nats.Conn, subjects ...string) {
	t.Helper()
	for _, subject := range subjects {
		require.NoError(t, conn.Publish(subject, []byte(subject)))
	}
	require.NoError(t, conn.Flush())
}

// received returns the payloads of all that had been published to sub, which is conn's.
func received(t *testing.T, conn *nats.Conn, sub *nats.Subscription) (payloads []string) {
	t.Helper()
	require.NoError(t, conn.Flush())
	for {
		msg, err := sub.NextMsg(0)
		if err != nil {
			return payloads
		}
		payloads = append(payloads, string(msg.Data))
	}
}

func TestBroker(t *testing.T) {
	broker := harness.Example(t, "broker")
	testCore(t, broker.Addr)
	broker.Stop(t)
}

func TestBrokerOverWebSocket(t *testing.T) {
	broker := harness.Example(t, "broker", "-ws", "127.0.0.1:0")
	url := webSocketURL(t, broker)
	testCore(t, url)

	overWS, overTCP := connect(t, url), connect(t, broker.Addr)
	fromTCP, fromWS := subscribe(t, overWS, "tcp", ""), subscribe(t, overTCP, "ws", "")
	publish(t, overTCP, "tcp")
	publish(t, overWS, "ws")
	assert.Equal(t, []string{"tcp"}, received(t, overWS, fromTCP))
	assert.Equal(t, []string{"ws"}, received(t, overTCP, fromWS))
	publish(t, connect(t, url, nats.Compression(true)), "declined")
	broker.Stop(t)
}

func TestDialedProtocolSpeaksToNATSServerOverWebSocket(t *testing.T) {
	server := runNATSServer(t, "websocket { listen: \"127.0.0.1:-1\", no_tls: true }")
	url := server.Await(t, `(?s)websocket clients on (\S+).*Server is ready`)[1]
	r, err := reactor.New(reactor.Config{})
	require.NoError(t, err)
	defer r.Close()
	payload, echoed := strings.Repeat("x", 200_000), make(chan bool, 1)
	p := endpoint.Protocol{Codec: codec.Lines(1 << 20), Handler: endpoint.HandlerFunc(func(_ *endpoint.Conn, line []byte) error {
		if line[0] == 'x' {
			echoed <- string(line) == payload
		}
		return nil
	})}
	c, _, err := new(websocket.Dialer).DialProtocol(t.Context(), r, url, nil, p)
	require.NoError(t, err)
	_, err = fmt.Fprintf(c, "CONNECT {}\r\nSUB a 1\r\nPUB a %d\r\n%s\r\n", len(payload), payload)
	require.NoError(t, err)
	select {
	case whole := <-echoed:
		assert.True(t, whole)
	case <-time.After(patience):
		t.Fatal("the message did not come back")
	}
}

func webSocketURL(t *testing.T, broker *harness.Process) string {
	return "ws://" + broker.Await(t, `WebSocket"? addr=(\S+)\s`)[1]
}

func TestNATSServerDoesTheSame(t *testing.T) {
	testCore(t, startNATSServer(t, ""))
}

func startNATSServer(t *testing.T, config string) (addr string) {
	return runNATSServer(t, config).Await(t, `(?s)client connections on (\S+).*Server is ready`)[1]
}

func runNATSServer(t *testing.T, config string) *harness.Process {
	path := filepath.Join(t.TempDir(), "nats.conf")
	require.NoError(t, os.WriteFile(path, []byte("listen: \"127.0.0.1:-1\"\n"+config), 0o600))
	return harness.Start(t, exec.Command(harness.Program(t, "nats-server"), "-c", path))
}

func testCore(t *testing.T, addr string) {
	t.Run("wildcards", func(t *testing.T) {
		conn := connect(t, addr)
		subs := map[*nats.Subscription]string{}
		for pattern, want := range map[string]string{"a": "a", "a.*": "a.b a.c", "a.>": "a.b a.c a.b.c", "*.b.*": "a.b.c", ">": "a a.b a.c a.b.c é"} {
			subs[subscribe(t, conn, pattern, "")] = want
		}
		publish(t, connect(t, addr), "a", "a.b", "a.c", "a.b.c", "é")
		for sub, want := range subs {
			assert.Equal(t, strings.Fields(want), received(t, conn, sub), sub.Subject)
		}
	})

	t.Run("no published subject ends the client", func(t *testing.T) {
		conn := connect(t, addr)
		one, rest := subscribe(t, conn, "odd.*", ""), subscribe(t, conn, "odd.>", "")
		matching := []string{"odd.*", "odd.>", "odd.a\u00a0b", "odd.\x00", "odd.\xe9"}
		publish(t, conn, "odd.", "odd..a", "odd.a.", ".odd")
		publish(t, conn, matching...)
		assert.Equal(t, matching, received(t, conn, one))
		assert.Equal(t, matching, received(t, conn, rest))
	})

	t.Run("queue groups", func(t *testing.T) {
		conn := connect(t, addr)
		a, b, other := subscribe(t, conn, "job", "q"), subscribe(t, conn, "*", "q"), subscribe(t, conn, "job", "other")
		publish(t, connect(t, addr), strings.Fields(strings.Repeat("job ", 200))...)
		toA, toB := len(received(t, conn, a)), len(received(t, conn, b))
		assert.Equal(t, 200, toA+toB)
		assert.Positive(t, min(toA, toB))
		assert.Len(t, received(t, conn, other), 200)
	})

	t.Run("request and reply", func(t *testing.T) {
		service := connect(t, addr)
		_, err := service.Subscribe("upper", func(msg *nats.Msg) { assert.NoError(t, msg.Respond(bytes.ToUpper(msg.Data))) })
		require.NoError(t, err)
		require.NoError(t, service.Flush())
		for _, conn := range []*nats.Conn{connect(t, addr), connect(t, addr, nats.UseOldRequestStyle())} {
			for _, request := range []string{"", "a\r\nb\x00", strings.Repeat("x", int(conn.MaxPayload()))} {
				reply, err := conn.Request("upper", []byte(request), patience)
				require.NoError(t, err)
				assert.True(t, strings.ToUpper(request) == string(reply.Data))
			}
		}
	})

	t.Run("unsubscribing and no echo", func(t *testing.T) {
		conn := connect(t, addr, nats.NoEcho())
		gone, limited, kept := subscribe(t, conn, "gone", ""), subscribe(t, conn, "limited", ""), subscribe(t, conn, "kept", "")
		require.NoError(t, gone.Unsubscribe())
		require.NoError(t, limited.AutoUnsubscribe(2))
		publish(t, conn, "kept")
		publish(t, connect(t, addr), "gone", "limited", "limited", "limited", "kept")
		assert.Len(t, received(t, conn, kept), 1)
		assert.EqualValues(t, 3, conn.Stats().InMsgs, "the server sent no more, for the client to drop")
	})

	t.Run("each publisher's messages arrive in order", func(t *testing.T) {
		const publishers, count = 4, 16_000 // All fit in the 65,536 that the client queues before it drops any.
		sub := subscribe(t, connect(t, addr), "stream.*", "")
		var running sync.WaitGroup
		defer running.Wait()
		for p := range publishers {
			conn := connect(t, addr)
			running.Go(func() {
				for i := range count {
					assert.NoError(t, conn.Publish(fmt.Sprint("stream.", p), fmt.Append(nil, i)))
				}
			})
		}
		next := map[string]int{}
		for range publishers * count {
			msg, err := sub.NextMsg(patience)
			require.NoError(t, err)
			require.Equal(t, fmt.Sprint(next[msg.Subject]), string(msg.Data))
			next[msg.Subject]++
		}
	})
}

// stalling is a dialer whose connections read nothing while it is locked.
type stalling struct{ sync.Mutex }

func (s *stalling) Dial(network, addr string) (net.Conn, error) {
	conn, err := net.Dial(network, addr)
	return stallingConn{conn, s}, err
}

type stallingConn struct {
	net.Conn
	stall sync.Locker
}

func (c stallingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.stall.Lock()
	defer c.stall.Unlock()
	return n, err
}

func TestSlowSubscriberReconnectsAndDelaysNobody(t *testing.T) {
	t.Run("broker", func(t *testing.T) {
		testSlowSubscriber(t, harness.Example(t, "broker", "-max-pending", "2000000").Addr)
	})
	t.Run("broker over WebSocket", func(t *testing.T) {
		testSlowSubscriber(t, webSocketURL(t, harness.Example(t, "broker", "-max-pending", "2000000", "-ws", "127.0.0.1:0")))
	})
	t.Run("nats-server", func(t *testing.T) { testSlowSubscriber(t, startNATSServer(t, "max_pending: 2000000")) })
}

func testSlowSubscriber(t *testing.T, addr string) {
	dialer, reconnected := new(stalling), make(chan struct{}, 1)
	slow, err := nats.Connect(addr, nats.SetCustomDialer(dialer), nats.ReconnectWait(time.Millisecond),
		nats.ReconnectHandler(func(*nats.Conn) { reconnected <- struct{}{} }))
	require.NoError(t, err)
	defer slow.Close()
	subscribe(t, slow, "news", "")
	later := subscribe(t, slow, "later", "")
	healthy, publisher := subscribe(t, connect(t, addr), "news", ""), connect(t, addr)
	dialer.Lock()
	for range 300 {
		assert.NoError(t, publisher.Publish("news", make([]byte, 100_000)))
		_, err := healthy.NextMsg(patience)
		assert.NoError(t, err)
	}
	dialer.Unlock()
	select {
	case <-reconnected:
	case <-time.After(patience):
		t.Fatalf("the slow subscriber did not reconnect: %v", slow.LastError())
	}
	require.NoError(t, slow.Flush())
	publish(t, publisher, "later")
	assert.Equal(t, []string{"later"}, received(t, slow, later))
}
