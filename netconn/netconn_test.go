package netconn_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"
	"golang.org/x/time/rate"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/netconn"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

func TestMain(m *testing.M) { testkit.Main(m) }

type rig struct {
	*testkit.Rig
	listener *netconn.Listener
	t        *testing.T
}

func start(t *testing.T, k testkit.Case, cfg reactor.Config) rig {
	l := netconn.NewListener()
	return rig{k.Start(t, cfg, l.Protocol()), l, t}
}

func (r rig) accept() net.Conn {
	conn, err := r.listener.Accept()
	require.NoError(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	return conn
}

// connect returns both ends of a new connection.
func (r rig) connect() (ours net.Conn, theirs *testkit.Peer) {
	theirs = r.Peer()
	return r.accept(), theirs
}

func (r rig) awaitOpen(n int) {
	testkit.Until(r.t, "the count of open connections", func() bool { return r.Reactor.Stats().Open == n })
}

func expect(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	got := make([]byte, len(want))
	_, err := io.ReadFull(conn, got)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func write(t *testing.T, conn net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(conn, text)
	require.NoError(t, err)
}

func queued(k testkit.Case) bool { return k.Dispatch == reactor.Queued }

func TestConnectionsKeepTheContractOfNetConn(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		r := start(t, k, reactor.Config{})
		nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
			ours, theirs := r.connect()
			return ours, theirs, func() { _, _ = ours.Close(), theirs.Close() }, nil
		})
	}, testkit.Accepted, queued)
}

func TestAConnectionHasItsAddressesAndTLSState(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		r := start(t, k, reactor.Config{})
		ours, theirs := r.connect()
		if k.Transport != testkit.Unix {
			assert.Equal(t, theirs.LocalAddr().String(), ours.RemoteAddr().(*net.TCPAddr).String())
			assert.Equal(t, theirs.RemoteAddr().String(), ours.LocalAddr().(*net.TCPAddr).String())
		}
		secured, hasTLS := ours.(interface{ ConnectionState() tls.ConnectionState })
		require.Equal(t, k.Transport == testkit.TLS, hasTLS)
		if hasTLS {
			assert.True(t, secured.ConnectionState().HandshakeComplete)
		}
		r.listener.SetAddr(r.Addr)
		assert.Equal(t, r.Addr, r.listener.Addr())
	})
}

func TestEachDirectionEndsOnItsOwn(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		r := start(t, k, reactor.Config{})
		ours, theirs := r.connect()
		theirs.Send("question")
		theirs.HalfClose()
		question, err := io.ReadAll(ours)
		require.NoError(t, err)
		assert.Equal(t, "question", string(question))
		write(t, ours, "answer")
		require.NoError(t, ours.Close())
		theirs.Expect("answer")
		theirs.ExpectEOF()

		ours, theirs = r.connect()
		require.NoError(t, ours.(interface{ CloseWrite() error }).CloseWrite())
		theirs.ExpectEOF()
		theirs.Send("more")
		expect(t, ours, "more")
	})
}

func TestEveryCallFailsAfterClose(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		ours, theirs := start(t, k, reactor.Config{}).connect()
		theirs.Send("unread")
		require.NoError(t, ours.Close())
		_, readErr := ours.Read(make([]byte, 1))
		_, writeErr := ours.Write([]byte("a"))
		for _, err := range []error{readErr, writeErr, ours.Close(), ours.SetDeadline(time.Time{}), ours.SetReadDeadline(time.Time{})} {
			assert.ErrorIs(t, err, net.ErrClosed)
		}
	})
}

func TestInputBeforeAResetIsReadAndThenTheReset(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		r := start(t, k, reactor.Config{})
		ours, theirs := r.connect()
		theirs.Send("last words")
		theirs.Reset()
		testkit.Receive(t, r.Reactor.Conns()[0].Conn.Context().Done(), "the reset")
		expect(t, ours, "last words")
		_, err := ours.Read(make([]byte, 1))
		assert.ErrorIs(t, err, syscall.ECONNRESET)
		_, err = ours.Write([]byte("a"))
		assert.ErrorIs(t, err, syscall.ECONNRESET)
		assert.NotErrorIs(t, err, net.ErrClosed)
	}, testkit.Linux, testkit.Over(testkit.TCP, testkit.TLS))
}

func TestAWriteThatTimesOutSendsExactlyWhatItCounts(t *testing.T) {
	content := testkit.Pattern(1, 8<<20)
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		for _, maxBuffered := range []int64{0, 256 << 10} {
			ours, theirs := start(t, k, reactor.Config{MaxBuffered: maxBuffered}).connect()
			require.NoError(t, ours.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
			n, err := ours.Write(content)
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			require.NoError(t, ours.SetWriteDeadline(time.Time{}))
			rest := testkit.Async(func() error {
				_, err := ours.Write(content[n:])
				return errors.Join(err, ours.Close())
			})
			theirs.ExpectBytes(content)
			theirs.ExpectEOF()
			require.NoError(t, <-rest)
		}
	}, testkit.Accepted, queued)
}

func TestOnlyTheLibrarysDeadlinesApplyUntilItCloses(t *testing.T) {
	content := testkit.Pattern(2, 4<<20)
	testkit.InFakeTime(t, func(t *testing.T, k testkit.Case) {
		r := start(t, k, reactor.Config{})
		ours, theirs := r.connect()
		read := testkit.Async(func() error { _, err := ours.Read(make([]byte, 1)); return err })
		time.Sleep(time.Hour)
		written := testkit.Async(func() error { _, err := ours.Write(content); return err })
		time.Sleep(time.Hour)
		require.NoError(t, theirs.SetDeadline(time.Time{}))
		theirs.ExpectBytes(content)
		theirs.Send("a")
		require.NoError(t, errors.Join(<-read, <-written))

		require.NoError(t, ours.SetWriteDeadline(time.Now().Add(time.Second)))
		_, err := ours.Write(content)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.NoError(t, ours.Close())
		time.Sleep(time.Minute)
		assert.Zero(t, r.Reactor.Stats().Open, "a peer that never reads keeps a closed connection")
	})
}

func TestHeldConnectionsTakeNoPlaceInThePool(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		r := start(t, k, reactor.Config{Pool: pool.Config{Min: 1, Max: 1}})
		var peers []*testkit.Peer
		for range 8 { // None is accepted yet.
			peers = append(peers, r.Peer())
			r.awaitOpen(len(peers))
		}
		var library sync.WaitGroup
		for range peers {
			conn := r.accept()
			library.Go(func() {
				_, err := io.Copy(conn, conn)
				assert.NoError(t, errors.Join(err, conn.Close()))
			})
		}
		for _, peer := range peers {
			peer.Exchange("ping")
		}
		testkit.Until(t, "no job to count as running", func() bool { return r.Reactor.Stats().Pool.Running == 0 })
		for _, peer := range peers {
			peer.Finish()
		}
		library.Wait()
	}, testkit.Accepted)
}

func TestHeldConnectionsCountInMaxConnsStatsAndConns(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		r := start(t, k, reactor.Config{MaxConns: 1})
		ours, theirs := r.connect()
		theirs.Send("abc")
		expect(t, ours, "abc")
		write(t, ours, "de")
		ours.(interface{ SetLabel(string) }).SetLabel("ada")
		stats := r.Reactor.Stats()
		assert.EqualValues(t, 3, stats.Received)
		assert.EqualValues(t, 2, stats.Sent)
		r.Socket()
		testkit.Until(t, "a refusal", func() bool { return r.Reactor.Stats().Refused == 1 })

		info := r.Reactor.Conns()[0]
		assert.Equal(t, "ada", info.Label)
		info.Conn.Abort(nil)
		_, err := ours.Read(make([]byte, 1))
		assert.ErrorIs(t, err, endpoint.ErrAborted)
		r.awaitOpen(0)
		r.connect()
	}, testkit.Accepted, testkit.Over(testkit.TCP))
}

func TestShutdownWaitsUntilTheLibraryCloses(t *testing.T) {
	testkit.InFakeTime(t, func(t *testing.T, k testkit.Case) {
		r := start(t, k, reactor.Config{})
		ours, theirs := r.connect()
		waiting := r.Peer()
		r.awaitOpen(2)
		read := testkit.Async(func() error { _, err := ours.Read(make([]byte, 1)); return err })
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		stopped := testkit.Async(func() error { return r.Reactor.Shutdown(ctx) })
		time.Sleep(9 * time.Second)

		theirs.Send("?")
		require.NoError(t, <-read)
		for conn, peer := range map[net.Conn]*testkit.Peer{ours: theirs, r.accept(): waiting} {
			write(t, conn, "goodbye")
			require.NoError(t, conn.Close())
			peer.Expect("goodbye")
			peer.Finish()
		}
		assert.NoError(t, <-stopped)
	})
}

func TestShutdownResetsWhatTheLibraryHoldsAtTheDeadline(t *testing.T) {
	testkit.InFakeTime(t, func(t *testing.T, k testkit.Case) {
		r := start(t, k, reactor.Config{})
		ours, _ := r.connect()
		r.Peer()
		r.awaitOpen(2)
		assert.ErrorContains(t, r.Shutdown(), "aborted 2 connection(s)")
		_, err := ours.Read(make([]byte, 1))
		assert.ErrorIs(t, err, endpoint.ErrAborted)
		assert.False(t, os.IsTimeout(err), "a library would try again")
		r.awaitOpen(0)
	})
}

func TestClosingTheListenerEndsOnlyWhatItHasNotAccepted(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		r := start(t, k, reactor.Config{})
		ours, theirs := r.connect()
		waiting := r.Socket()
		r.awaitOpen(2)
		require.NoError(t, r.listener.Close())
		assert.ErrorIs(t, r.listener.Close(), net.ErrClosed)
		_, err := r.listener.Accept()
		assert.ErrorIs(t, err, net.ErrClosed)
		_, err = waiting.Rest()
		testkit.RequireReset(t, err)

		theirs.Send("still here")
		expect(t, ours, "still here")
		assert.Empty(t, r.Log.String())
	}, testkit.Accepted, testkit.Over(testkit.TCP), testkit.Resets)
}

func TestASwitchHandsOverWhatPeekHasSeen(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		l := netconn.NewListener()
		shared := endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
			c.SetReadDeadline(time.Now().Add(testkit.Patience))
			if _, err := c.Peek(2); err != nil {
				return nil, err
			}
			// A task that is ahead of the Listener's must not let the input pass as a message.
			return nil, errors.Join(c.Do(func() error { return nil }), c.Switch(l.Protocol()))
		}}
		r := rig{k.Start(t, reactor.Config{}, shared), l, t}
		r.Peer().Send("hello")
		expect(t, r.accept(), "hello")
	}, testkit.Accepted)
}

// The budget drops a silent peer that holds memory which others wait for. A library's idle peer must hold none.
func TestAnIdleConnectionHoldsOnlyItsFirstBufferAfterABurst(t *testing.T) {
	const firstBuffer = 4 << 10
	content := testkit.Pattern(3, 3<<20+100_000)
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		for _, maxBuffered := range []int64{0, 1 << 20} {
			// A short burst ends in a buffer that is too small to count while the connection is busy.
			for _, burst := range [][]byte{content[:14_000], content} {
				r := start(t, k, reactor.Config{MaxBuffered: maxBuffered})
				ours, theirs := r.connect()
				theirs.Send("first")
				expect(t, ours, "first")
				theirs.Pour(burst)
				var read atomic.Int64
				go func() {
					piece := make([]byte, 1000)
					for n, err := ours.Read(piece); err == nil; n, err = ours.Read(piece) {
						read.Add(int64(n))
					}
				}()
				testkit.Until(t, "the burst", func() bool { return read.Load() == int64(len(burst)) })
				testkit.Until(t, "its memory to go back", func() bool { return r.Reactor.Stats().Buffered <= firstBuffer })
			}
		}
	}, testkit.Accepted, queued)
}

func TestRateLimitsApplyToTheLibraryAndDeadlinesInterruptThem(t *testing.T) {
	const perSecond = 100_000
	content := testkit.Pattern(4, 10*perSecond)
	testkit.InFakeTime(t, func(t *testing.T, k testkit.Case) {
		r := start(t, k, reactor.Config{})
		ours, theirs := r.connect()
		endpoint.LimitOutput(r.Reactor.Conns()[0].Conn, rate.NewLimiter(perSecond, perSecond/10))
		go func() { _, _ = io.Copy(io.Discard, theirs) }()
		began := time.Now()
		require.NoError(t, ours.SetWriteDeadline(began.Add(5*time.Second)))
		n, err := ours.Write(content)
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.Equal(t, 5*time.Second, time.Since(began))
		assert.InEpsilon(t, 5*perSecond, n, 0.2)
	})
}
