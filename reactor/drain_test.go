package reactor_test

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// connect returns both ends of a connection on a Connector of its own. A shutdown visits those in order.
func (s server) connect(p endpoint.Protocol) (*testkit.Peer, *endpoint.Conn) {
	opened, handler := make(chan *endpoint.Conn, 1), p.Handler
	p.Handler = nil
	p.Open = func(c *endpoint.Conn) (endpoint.Handler, error) {
		opened <- c
		return handler, nil
	}
	peer := dial(s.t, s.listen(p).Addr())
	return peer, testkit.Receive(s.t, opened, "Open")
}

// slowEncoder keeps a shutdown from visiting its connection, as a great many connections would.
type slowEncoder struct {
	endpoint.Codec
	wait func()
}

func (e slowEncoder) Encode(dst, msg []byte) ([]byte, error) {
	e.wait()
	return e.Codec.Encode(dst, msg)
}

// onDrain opens its gate when a shutdown reaches its connection.
type onDrain struct {
	endpoint.Handler
	reached *testkit.Gate
}

func (h onDrain) OnDrain(c *endpoint.Conn) error {
	h.reached.Open()
	return c.Close()
}

func TestShutdownWaitsForWorkThatIsHandedToAConnectionWhichItHasVisited(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		s := start(t, cfg)
		halfway, encoding, encoded, publish := testkit.NewGate(t), testkit.NewGate(t), testkit.NewGate(t), testkit.NewGate(t)
		subscriber, feed := s.connect(echo)
		worker, early := s.connect(echo)
		marker, _ := s.connect(endpoint.Protocol{Handler: onDrain{echo.Handler, halfway}})
		slowPeer, slow := s.connect(endpoint.Protocol{Handler: echo.Handler, Codec: slowEncoder{codec.Lines(64), func() {
			encoding.Open()
			encoded.Wait()
		}}})
		publisher, late := s.connect(echo)

		require.NoError(t, late.Go(func() error {
			defer encoded.Open()
			halfway.Wait()
			return early.Go(func() error {
				publish.Wait()
				return feed.Send([]byte("news"))
			})
		}))
		go func() { _ = slow.Send(nil) }()
		encoding.Wait()
		stopped := draining(s)
		encoded.Wait()
		subscriber.ExpectSilence(50 * time.Millisecond)
		publish.Open()
		subscriber.Expect("news")
		slowPeer.Expect("\n")
		for _, p := range []*testkit.Peer{subscriber, worker, marker, slowPeer, publisher} {
			hungUp(p)
		}
		require.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
	})
}

// onShutdown opens its gate at the end of a shutdown.
type onShutdown struct {
	endpoint.Handler
	told *testkit.Gate
}

func (h onShutdown) OnShutdown(c *endpoint.Conn) error {
	h.told.Open()
	return c.Close()
}

func TestWorkThatStartsDuringTheVisitsMayWaitForADialedConnectionsOnShutdown(t *testing.T) {
	backend := start(t, reactor.Config{}).listen(echo).Addr().String()
	s := start(t, reactor.Config{})
	halfway, encoding, encoded, told := testkit.NewGate(t), testkit.NewGate(t), testkit.NewGate(t), testkit.NewGate(t)
	dialed, err := s.Dial(t.Context(), "tcp", backend, endpoint.Protocol{Handler: onShutdown{echo.Handler, told}})
	require.NoError(t, err)
	marker, _ := s.connect(endpoint.Protocol{Handler: onDrain{echo.Handler, halfway}})
	slowPeer, slow := s.connect(endpoint.Protocol{Handler: echo.Handler, Codec: slowEncoder{codec.Lines(64), func() {
		encoding.Open()
		encoded.Wait()
	}}})

	go func() { _ = slow.Send(nil) }()
	encoding.Wait()
	drained := testkit.Async(func() error { return s.Drain(t.Context()) })
	halfway.Wait()
	require.NoError(t, dialed.Go(func() error { told.Wait(); return nil }))
	encoded.Open()
	slowPeer.Expect("\n")
	hungUp(marker)
	hungUp(slowPeer)
	require.NoError(t, testkit.Receive(t, drained, "Drain"))
}

func TestARepeatedDrainReportsWhatWasLostSinceTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := reactor.New(reactor.Config{Portable: true})
		require.NoError(t, err)
		ours, stalled := net.Pipe()
		defer stalled.Close()
		c, err := r.AdoptConn(t.Context(), ours, echo)
		require.NoError(t, err)
		require.NoError(t, c.Send([]byte("unread")))
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, r.Drain(ended), context.Canceled)
		time.Sleep(time.Hour)
		require.ErrorIs(t, r.Drain(t.Context()), endpoint.ErrUndelivered)
	})
}

func TestARepeatedDrainDoesNotWaitForLaterWork(t *testing.T) {
	backend := start(t, reactor.Config{}).listen(echo).Addr().String()
	s := start(t, reactor.Config{})
	visited, begun, running, later := testkit.NewGate(t), testkit.NewGate(t), testkit.NewGate(t), testkit.NewGate(t)
	marker, _ := s.connect(endpoint.Protocol{Handler: onDrain{echo.Handler, visited}})
	idle, _ := s.connect(echo)
	dialed, err := s.Dial(t.Context(), "tcp", backend, echo)
	require.NoError(t, err)
	drainBriefly := func() {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, s.Drain(ctx), context.DeadlineExceeded)
	}

	require.NoError(t, dialed.Go(func() error { begun.Wait(); return nil }))
	drainBriefly()
	visited.Wait()
	dialed.AfterFunc(0, func() error {
		running.Open()
		later.Wait()
		return nil
	})
	running.Wait()
	drainBriefly()
	begun.Open()
	hungUp(marker)
	hungUp(idle)
	later.Open()
	require.NoError(t, s.Drain(t.Context()))
}
