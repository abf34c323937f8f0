package endpoint_test

// The Contract suite. A test that calls each runs over TCP, TLS and Unix sockets,
// accepted and dialed, in both dispatch modes, with epoll and without. Those that measure the whole process
// are in footprint_test.go, and run alone.

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

func TestMain(m *testing.M) { testkit.Main(m) }

type (
	Case    = testkit.Case
	Conn    = endpoint.Conn
	Peer    = testkit.Peer
	Script  = testkit.Script
	Session = testkit.Session
)

const (
	kiB = 1 << 10
	miB = 1 << 20
	// backlog is enough output to be left pending while the peer does not read.
	backlog = 2 * testkit.KernelHolds
	// inKernel is more than a TCP peer's buffer holds, and less than that and ours do.
	inKernel = 320 * kiB
	// moment is how long a test watches for something that must not happen.
	moment = 50 * time.Millisecond
	// brief is a timeout that is meant to expire.
	brief = 100 * time.Millisecond
	// roomy is a timeout that must not expire between steps that are a tick apart.
	roomy = 600 * time.Millisecond
	tick  = 20 * time.Millisecond
)

var (
	errBoom = errors.New("boom")

	lines     = endpoint.Protocol{Codec: codec.Lines(kiB)}
	oneWorker = reactor.Config{SelectSets: 1, Pool: pool.Config{Min: 1, Max: 1}}

	overTLS   = testkit.Over(testkit.TLS)
	overIP    = testkit.Over(testkit.TCP, testkit.TLS)
	plaintext = testkit.Over(testkit.TCP, testkit.Unix)

	pattern = sync.OnceValue(func() []byte { return testkit.Pattern(1, 16*miB) })
)

func each(t *testing.T, test func(*testing.T, Case), filters ...testkit.Filter) {
	t.Parallel()
	testkit.Each(t, test, filters...)
}

// inFakeTime is each for a test whose subject is time. Its sleeps cost nothing, and cannot be late.
func inFakeTime(t *testing.T, test func(*testing.T, Case), filters ...testkit.Filter) {
	t.Parallel()
	testkit.InFakeTime(t, test, filters...)
}

// bulk returns pattern bytes that all tests share, and must not change.
func bulk(n int) []byte { return pattern()[:n:n] }

func write(c *Conn, p []byte) error { return c.Writev(p) }

func say(c *Conn, s string) error { return c.Writev([]byte(s)) }

func shut(c *Conn) error { return c.Close() }

func stay(*Conn) error { return nil }

func answerError(c *Conn, _ error) { _ = say(c, "error\n") }

// blockOn echoes each message, after waiting at the gate if it is "block".
func blockOn(gate *testkit.Gate) func(*Conn, []byte) error {
	return func(c *Conn, msg []byte) error {
		if string(msg) == "block" {
			gate.Wait()
		}
		return c.Send(msg)
	}
}

// block sends the line that blockOn waits at, and returns once it has been delivered.
func block(peer *Peer, conn *Session) {
	peer.Send("block\n")
	conn.Await("message block")
}

// reset leaves the peer some input unread first, without which a Unix socket does not reset.
func reset(t *testing.T, peer *Peer, conn *Session) {
	t.Helper()
	require.NoError(t, say(conn.Conn, "unread"))
	require.NoError(t, conn.Flush(t.Context()))
	peer.Reset()
}

// jam leaves conn over its output limit, with the first backlog bytes of bulk.
func jam(t *testing.T, conn *Session) {
	t.Helper()
	require.NoError(t, write(conn.Conn, bulk(backlog)))
	require.Positive(t, conn.Pending())
}

// settle returns once the callbacks that were due have returned.
func settle(t *testing.T, conn *Session) {
	t.Helper()
	done := make(chan struct{})
	require.NoError(t, conn.Do(func() error { close(done); return nil }))
	testkit.Receive(t, done, "Do")
}

// stillWaiting requires that nothing comes for a moment.
func stillWaiting[T any](t *testing.T, result <-chan T) {
	t.Helper()
	select {
	case value := <-result:
		t.Fatalf("it should still be waiting, but gave %v", value)
	case <-time.After(moment):
	}
}

func outcome(t *testing.T, result <-chan error) error {
	t.Helper()
	return testkit.Receive(t, result, "a call to return")
}

func cancelled(t *testing.T, c *Conn) error {
	t.Helper()
	testkit.Receive(t, c.Context().Done(), "the context to end")
	return context.Cause(c.Context())
}

// awaitWaiting returns once n workers wait inside the library.
func awaitWaiting(t *testing.T, r *reactor.Reactor, n int) {
	t.Helper()
	testkit.Until(t, "workers to wait", func() bool { return r.Stats().Pool.Waiting >= n })
}

// keepUp repeats step, a tick apart, for longer than a roomy timeout.
func keepUp(step func()) (steps int) {
	for start := time.Now(); time.Since(start) < roomy*3/2; time.Sleep(tick) {
		step()
		steps++
	}
	return steps
}

// drained reads the rest of the stream, and requires that it was want, whole.
func drained(t *testing.T, r io.Reader, want []byte) {
	t.Helper()
	got, err := io.ReadAll(r)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, got), "got %d bytes, and they are not the %d that were sent", len(got), len(want))
}
