//go:build !wine

package datagram_test

import (
	"context"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// collector passes on what a dialed Session hears.
type collector struct {
	replies        chan string
	errors, closed chan error
}

func (c collector) OnPacket(p *datagram.Packet) error {
	c.replies <- string(p.Data)
	return nil
}

func (c collector) OnError(_ *datagram.Session, err error)   { c.errors <- err }
func (c collector) OnClose(_ *datagram.Session, cause error) { c.closed <- cause }

func (s *server) dial(to net.Addr) (*datagram.Session, collector) {
	c := collector{make(chan string, 128), make(chan error, 128), make(chan error, 1)}
	session, err := s.reactor.DialPacket(s.t.Context(), "udp", to.String(), datagram.Protocol{Handler: c})
	require.NoError(s.t, err)
	return session, c
}

func TestADialedSessionExchangesDatagramsAndClosesItsSocket(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		s := serve(t, cfg, handling(echo))
		session, heard := s.dial(s.Addr())
		assert.Equal(t, s.addr(), session.RemoteAddr())
		dial(t, session.LocalAddr()).send("from a stranger")
		for _, d := range numbered(100) {
			require.NoError(t, session.Send([]byte(d)))
		}
		for _, want := range numbered(100) {
			assert.Equal(t, want, testkit.Receive(t, heard.replies, "a reply"))
		}
		require.NoError(t, session.Send([]byte("last")))
		require.NoError(t, session.Close())
		require.NoError(t, testkit.Receive(t, heard.closed, "OnClose"))
		s.awaitReceived(101)
		assert.EqualValues(t, 101, s.reactor.Stats().DialedPackets.Sent)

		from := net.Dialer{LocalAddr: net.UDPAddrFromAddrPort(session.LocalAddr())}
		again, err := s.reactor.DialPacketWith(t.Context(), &from, "udp", s.Addr().String(), datagram.Protocol{})
		require.NoError(t, err, "the port is free")
		assert.Equal(t, session.LocalAddr(), again.LocalAddr())
	})
}

func TestARefusalReachesOnErrorAndClosesNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		s := serve(t, cfg, handling(echo))
		deaf := s.client() // Connected to another peer, it refuses our datagrams.
		session, heard := s.dial(deaf.LocalAddr())
		for range 2 {
			require.NoError(t, session.Send([]byte("anyone?")))
			assert.ErrorIs(t, testkit.Receive(t, heard.errors, "OnError"), syscall.ECONNREFUSED)
		}
	})
}

func TestAFailedDialLeavesNothing(t *testing.T) {
	s := serve(t, reactor.Config{}, handling(echo))
	descriptors := testkit.Descriptors()
	try := func(ctx context.Context, network string, p datagram.Protocol) error {
		_, err := s.reactor.DialPacket(ctx, network, s.Addr().String(), p)
		return err
	}
	assert.ErrorContains(t, try(t.Context(), "tcp", datagram.Protocol{}), "want udp")
	assert.ErrorContains(t, try(t.Context(), "udp", datagram.Protocol{GoLimit: -1}), "GoLimit")
	assert.ErrorContains(t, try(t.Context(), "udp", datagram.Protocol{Handler: streamHandler{echo}}), "OnClose")
	assert.ErrorIs(t, try(t.Context(), "udp", datagram.Protocol{Open: func(*datagram.Session) (datagram.Handler, error) {
		return nil, errAsked
	}}), errAsked)
	assert.Equal(t, descriptors, testkit.Descriptors())

	ctx, cancel := context.WithCancel(t.Context())
	gate := testkit.NewGate(t)
	assert.ErrorIs(t, try(ctx, "udp", datagram.Protocol{Open: func(*datagram.Session) (datagram.Handler, error) {
		cancel()
		gate.Wait()
		return nil, nil
	}}), context.Canceled)
	gate.Open()
	testkit.Until(t, "the close", func() bool { return len(testkit.Descriptors()) == len(descriptors) })

	require.NoError(t, s.reactor.Shutdown(t.Context()))
	assert.ErrorIs(t, try(t.Context(), "udp", datagram.Protocol{}), net.ErrClosed)
}

func TestHandlersMayDialAndWaitForRepliesDuringAShutdown(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		backend := serve(t, reactor.Config{}, handling(echo))
		gate := testkit.NewGate(t)
		cfg.Pool = oneWorker // A dialed Session's callbacks need no place under it.
		s := start(t, cfg)
		early, heard := s.dial(backend.Addr())
		s.listen("udp", "127.0.0.1:0", handling(func(p *datagram.Packet) error {
			gate.Wait()
			assert.NoError(t, early.Send(p.Data))
			late, heardLate := s.dial(backend.Addr())
			assert.NoError(t, late.Send([]byte(<-heard.replies)))
			return p.Reply([]byte(<-heardLate.replies))
		}))
		client := s.client()
		client.send("forward")
		s.awaitReceived(1)
		stopped := s.beginShutdown()
		expectWaiting(t, stopped)
		gate.Open()
		require.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
		client.expect("forward")
		require.Len(t, heard.closed, 1)
		assert.NoError(t, <-heard.closed)
	})
}

// keepBusy dials a Session in which each round is still at work when the next has arrived.
func (s *server) keepBusy(backend net.Addr) {
	var rounds atomic.Int64
	session, err := s.reactor.DialPacket(s.t.Context(), "udp", backend.String(), handling(func(p *datagram.Packet) error {
		round := rounds.Add(1)
		return p.Go(func() error {
			err := echo(p)
			for limit := time.Now().Add(200 * time.Millisecond); rounds.Load() == round && time.Now().Before(limit); {
				time.Sleep(time.Millisecond)
			}
			return err
		})
	}))
	require.NoError(s.t, err)
	require.NoError(s.t, session.Send([]byte("again")))
	testkit.Until(s.t, "the stream", func() bool { return rounds.Load() > 10 })
}

func TestShutdownEndsThoughADialedSessionIsNeverIdle(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		backend := serve(t, reactor.Config{}, handling(echo))
		gate := testkit.NewGate(t)
		s := serve(t, cfg, blockingOn("block", gate))
		s.keepBusy(backend.Addr())
		s.client().send("block")
		s.awaitReceived(1)
		stopped := testkit.Async(func() error { return s.reactor.Shutdown(t.Context()) })
		expectWaiting(t, stopped)
		s.keepBusy(backend.Addr()) // This one begins during the shutdown.
		gate.Open()
		require.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
	})
}

func TestABusyDialedSessionDoesNotHoldUpOneSocketsShutdown(t *testing.T) {
	s := serve(t, reactor.Config{}, handling(echo))
	s.keepBusy(serve(t, reactor.Config{}, handling(echo)).Addr())
	began := time.Now()
	require.NoError(t, s.Shutdown(t.Context()))
	assert.Less(t, time.Since(began), 5*time.Second, "that is the most that dialed work gets")
}
