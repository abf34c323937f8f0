//go:build !wine

package datagram_test

import (
	"context"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestShutdownAnswersWhatHadArrived(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		gate := testkit.NewGate(t)
		s := serve(t, cfg, blockingOn("0", gate))
		client := s.client()
		client.send(numbered(150)...)
		s.awaitReceived(150)
		stopped := testkit.Async(func() error { return within(testkit.Patience, s.reactor.Shutdown) })
		assert.Never(t, func() bool { return testkit.Ready(stopped) }, 20*time.Millisecond, time.Millisecond)
		gate.Open()
		require.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
		client.expect(numbered(150)...)

		assert.ErrorIs(t, s.Send(nil, client.addr()), net.ErrClosed)
		_, err := s.reactor.ListenPacket("udp", "127.0.0.1:0", handling(echo))
		assert.ErrorIs(t, err, net.ErrClosed)
	})
}

func TestShutdownAnswersWhatWasStillInTheSocket(t *testing.T) {
	s, gate := stallReading(t, handling(echo), reactor.PacketConfig{})
	client := s.client()
	client.send(numbered(200)...)
	time.AfterFunc(10*time.Millisecond, gate.Open)
	require.NoError(t, within(testkit.Patience, s.Shutdown))
	client.expect(numbered(200)...)
}

// lagging is a net.PacketConn in memory, whose one datagram can be read only once a deadline has
// interrupted a read, and some bad ones have been refused. It reports a deadline with an error of its own.
type lagging struct {
	net.PacketConn
	interrupted *testkit.Gate
	deadline    atomic.Pointer[time.Time]
	bad         int
	datagram    []byte
}

func (*lagging) LocalAddr() net.Addr         { return &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }
func (*lagging) SetDeadline(time.Time) error { return nil }
func (*lagging) Close() error                { return nil }

func (l *lagging) SetReadDeadline(t time.Time) error {
	l.deadline.Store(&t)
	l.interrupted.Open()
	return nil
}

func (l *lagging) ReadFrom(p []byte) (int, net.Addr, error) {
	l.interrupted.Wait()
	if left := time.Until(*l.deadline.Load()); left <= 0 || l.datagram == nil {
		time.Sleep(left)
		return 0, nil, context.DeadlineExceeded
	}
	if l.bad > 0 {
		l.bad--
		return 0, nil, assert.AnError
	}
	n := copy(p, l.datagram)
	l.datagram = nil
	return n, l.LocalAddr(), nil
}

func TestShutdownEmptiesAConnThatHasErrorsOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var handled atomic.Uint64
		s := start(t, reactor.Config{Portable: true})
		conn := &lagging{interrupted: testkit.NewGate(t), bad: 5, datagram: []byte("arrived")}
		s.of(s.reactor.AdoptPacket(conn, handling(func(*datagram.Packet) error {
			handled.Add(1)
			return nil
		})))
		require.NoError(t, within(testkit.Patience, s.Shutdown))
		assert.EqualValues(t, 1, handled.Load())
		assert.Empty(t, s.log.String())
	})
}

func TestShutdownWaitsForWhatAHandlerHandsToAConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, reactor.Config{Portable: true})
		connect := func() (*endpoint.Conn, <-chan string) {
			ours, theirs := net.Pipe()
			c, err := s.reactor.AdoptConn(t.Context(), ours, endpoint.Protocol{Handler: endpoint.HandlerFunc((*endpoint.Conn).Send)})
			require.NoError(t, err)
			return c, testkit.Async(func() string {
				defer theirs.Close()
				all, _ := io.ReadAll(theirs)
				return string(all)
			})
		}
		hub, _ := connect()
		subscriber, received := connect()
		conn := &lagging{interrupted: testkit.NewGate(t), datagram: []byte("arrived")}
		s.of(s.reactor.AdoptPacket(conn, handling(func(*datagram.Packet) error {
			time.Sleep(time.Second)
			return hub.Do(func() error {
				time.Sleep(time.Second)
				return subscriber.Send([]byte("news"))
			})
		})))
		require.NoError(t, s.reactor.Shutdown(t.Context()))
		assert.Equal(t, "news", <-received)
	})
}

func TestShutdownEndsAfterTheUserHasClosedAnAdoptedSocket(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		conn, err := net.ListenPacket("udp", "127.0.0.1:0")
		require.NoError(t, err)
		s := start(t, cfg)
		s.of(s.reactor.AdoptPacket(conn, handling(echo)))
		require.NoError(t, conn.Close())
		s.awaitLog("reading datagrams failed")
		require.NoError(t, within(testkit.Patience, s.Shutdown))
	})
}

func TestShutdownEndsThoughDatagramsKeepComing(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		var handled atomic.Uint64
		s := serve(t, cfg, handling(func(*datagram.Packet) error { handled.Add(1); return nil }))
		client := s.client()
		flooded := testkit.Async(func() (err error) {
			for err == nil { // until the port refuses, or the deadline
				_, err = client.Write([]byte("more"))
			}
			return err
		})
		testkit.Until(t, "the flood", func() bool { return handled.Load() > 1000 })
		require.NoError(t, within(testkit.Patience, s.Shutdown))
		assert.ErrorContains(t, testkit.Receive(t, flooded, "the flood to end"), "refused")
		assert.Equal(t, s.Stats().Received, handled.Load()+s.Stats().Dropped)
	})
}

func TestShutdownOutOfTimeClosesUnderABlockedHandler(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		gate, entered, replied := testkit.NewGate(t), make(chan struct{}), make(chan error, 1)
		s := serve(t, cfg, handling(func(p *datagram.Packet) error {
			close(entered)
			gate.Wait()
			replied <- echo(p)
			return nil
		}))
		s.client().send("running", "waiting", "waiting")
		testkit.Receive(t, entered, "the handler")
		s.awaitReceived(3)
		err := within(time.Millisecond, s.Shutdown)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "aborted 1")

		// The port is free, and the late reply must not leave by the new socket.
		next := start(t, cfg).listen("udp", s.Addr().String(), handling(echo))
		gate.Open()
		assert.ErrorIs(t, testkit.Receive(t, replied, "the reply"), net.ErrClosed)
		require.NoError(t, within(testkit.Patience, s.Shutdown))
		assert.EqualValues(t, 2, s.Stats().Dropped)
		next.client().exchange("fresh")
	})
}

func TestOneSocketShutsDownAlone(t *testing.T) {
	s := serve(t, reactor.Config{}, handling(echo))
	first := s.PacketConnector
	s.listen("udp", "127.0.0.1:0", handling(echo))
	require.NoError(t, first.Shutdown(t.Context()))
	s.client().exchange("ping")
	require.Len(t, s.reactor.Stats().Packets, 1)
	assert.Equal(t, s.Addr(), s.reactor.Stats().Packets[0].Addr)
}

func TestStopsMayRaceWithEachOtherAndWithTraffic(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		for range 50 {
			s := serve(t, cfg, handling(echo))
			client := s.client()
			client.send(numbered(100)...)
			var all sync.WaitGroup
			all.Go(func() { assert.NoError(t, within(testkit.Patience, s.Shutdown)) })
			all.Go(func() { assert.NoError(t, within(testkit.Patience, s.reactor.Shutdown)) })
			all.Go(func() { assert.NoError(t, s.reactor.Close()) })
			all.Go(func() {
				if err := s.Send(nil, client.addr()); err != nil {
					assert.ErrorIs(t, err, net.ErrClosed)
				}
			})
			all.Wait()
			assert.Zero(t, s.Stats().Backlog)
		}
	})
}
