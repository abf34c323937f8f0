// Package nats_test drives the broker example with nats.go. The same tests run against
// nats-server, which shows that they expect what NATS does.
package nats_test

import (
	"bytes"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/interop/internal/harness"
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

func TestNATSServerDoesTheSame(t *testing.T) {
	server := harness.Start(t, exec.Command(harness.Program(t, "nats-server"), "-a", "127.0.0.1", "-p", "-1"))
	testCore(t, server.Await(t, `(?s)client connections on (\S+).*Server is ready`)[1])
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

// stalling is a dialer whose connection reads nothing while it is locked.
type stalling struct {
	net.Conn
	sync.Mutex
}

func (s *stalling) Dial(network, addr string) (_ net.Conn, err error) {
	s.Conn, err = net.Dial(network, addr)
	return s, err
}

func (s *stalling) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.Lock()
	defer s.Unlock()
	return n, err
}

func TestSlowSubscriberIsToldWhyAndDelaysNobody(t *testing.T) {
	addr := harness.Example(t, "broker", "-max-pending", "1000000").Addr
	dialer, closed := new(stalling), make(chan error, 1)
	slow := connect(t, addr, nats.SetCustomDialer(dialer), nats.ClosedHandler(func(c *nats.Conn) { closed <- c.LastError() }))
	subscribe(t, slow, "news", "")
	healthy, publisher := subscribe(t, connect(t, addr), "news", ""), connect(t, addr)
	dialer.Lock()
	for range 300 {
		assert.NoError(t, publisher.Publish("news", make([]byte, 100_000)))
		_, err := healthy.NextMsg(patience)
		assert.NoError(t, err)
	}
	dialer.Unlock()
	select {
	case err := <-closed:
		assert.EqualError(t, err, "nats: Slow Consumer")
	case <-time.After(patience):
		t.Fatal("the slow subscriber was not dropped")
	}
}
