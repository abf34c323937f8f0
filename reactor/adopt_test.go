package reactor_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/netutil"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/memnet"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// wrapped is a server behind a listener that is not package net's own.
type wrapped struct {
	server
	*reactor.Connector
	causes <-chan error
	trust  *tls.Config // nil without TLS
}

func adoptWrapped(t *testing.T, secure bool, limit int, p endpoint.Protocol, cfg reactor.ConnectorConfig) wrapped {
	l, err := net.Listen("tcp", anyPort)
	require.NoError(t, err)
	w := wrapped{server: start(t, reactor.Config{})}
	if limit > 0 {
		l = netutil.LimitListener(l, limit)
	}
	if secure {
		cert := testkit.NewCertificate(t)
		l, w.trust = tls.NewListener(l, cert.Server()), cert.Client()
	}
	watching, causes := witnessing(p.Handler)
	p.Handler, w.causes = watching.Handler, causes
	w.Connector, err = w.AdoptWith(l, p, cfg)
	require.NoError(t, err)
	return w
}

func (w wrapped) peer() *testkit.Peer {
	p := dial(w.t, w.Addr())
	if w.trust != nil {
		require.NoError(w.t, p.Handshake(w.trust, false))
	}
	return p
}

func (w wrapped) cause() error { return testkit.Receive(w.t, w.causes, "OnClose") }

func behindEachWrapper(t *testing.T, f endpoint.HandlerFunc, test func(*testing.T, wrapped)) {
	for name, c := range map[string]struct {
		secure bool
		limit  int
	}{"tls": {true, 0}, "limit": {false, 8}, "tls over limit": {true, 8}} {
		t.Run(name, func(t *testing.T) {
			testkit.NoLeaks(t)
			test(t, adoptWrapped(t, c.secure, c.limit, handling(f), reactor.ConnectorConfig{}))
		})
	}
}

func TestAWrappedListenerAnswersAllThatCameBeforeAHalfClose(t *testing.T) {
	behindEachWrapper(t, testkit.Echo, func(t *testing.T, w wrapped) {
		peer, bulk := w.peer(), testkit.Pattern(1, 4<<20)
		sent := testkit.Async(func() error {
			_, _ = peer.Write(bulk)
			return peer.Conn.(interface{ CloseWrite() error }).CloseWrite()
		})
		peer.ExpectBytes(bulk)
		peer.ExpectEOF()
		require.NoError(t, <-sent)
		assert.NoError(t, w.cause())
		assert.NoError(t, drain(w.Reactor))
	})
}

func TestAnAbortBehindAWrapperIsAReset(t *testing.T) {
	behindEachWrapper(t, func(c *endpoint.Conn, _ []byte) error { c.Abort(nil); return nil }, func(t *testing.T, w wrapped) {
		peer := w.peer()
		peer.Send("abort")
		_, err := peer.Rest()
		testkit.RequireReset(t, err)
		assert.ErrorIs(t, w.cause(), endpoint.ErrAborted)
	})
}

func TestACloseBehindAWrapperLosesNoReplyToUnreadInput(t *testing.T) {
	reply := testkit.Pattern(2, 1<<20)
	behindEachWrapper(t, func(c *endpoint.Conn, _ []byte) error {
		defer c.Close()
		return c.Send(reply)
	}, func(t *testing.T, w wrapped) {
		peer := w.peer()
		poured := peer.Pour(testkit.Pattern(3, 8<<20))
		peer.ExpectBytes(reply)
		peer.ExpectEOF()
		require.NoError(t, <-poured)
		require.NoError(t, peer.Close())
		assert.NoError(t, w.cause())
	})
}

func TestALimitListenersLimitHolds(t *testing.T) {
	w := adoptWrapped(t, false, 1, echo, reactor.ConnectorConfig{})
	first, second := served(w.peer()), w.peer()
	second.Send("waiting")
	second.ExpectSilence(50 * time.Millisecond)
	first.Finish()
	second.Expect("waiting")
}

func TestATLSListenersHandshakeComesBeforeTheFirstCallback(t *testing.T) {
	w := adoptWrapped(t, true, 0, handling(func(c *endpoint.Conn, _ []byte) error {
		state, ok := c.TLSState()
		return c.Send(fmt.Append(nil, ok, state.ServerName, c.RemoteAddrPort()))
	}), reactor.ConnectorConfig{})
	peer := w.peer()
	peer.Send("who")
	peer.Expect(fmt.Sprint(true, "localhost", peer.LocalAddr()))
}

func TestATLSListenersFailedHandshakeIsErrTLS(t *testing.T) {
	testkit.NoLeaks(t)
	p := echo
	p.HandshakeTimeout = 200 * time.Millisecond
	w := adoptWrapped(t, true, 0, p, reactor.ConnectorConfig{})
	for _, hello := range []string{"this is not TLS\r\n", ""} {
		peer := dial(t, w.Addr())
		peer.Send(hello)
		assert.ErrorIs(t, w.cause(), endpoint.ErrTLS)
		_, _ = peer.Rest()
	}
}

func TestATLSListenersBusyReplyIsProtected(t *testing.T) {
	w := adoptWrapped(t, true, 0, echo, reactor.ConnectorConfig{MaxConns: 1, BusyReply: []byte("busy")})
	served(w.peer())
	refused := w.peer()
	refused.Expect("busy")
	refused.ExpectEOF()
}

// headerListener's connections know their peer only when its first byte has come.
type headerListener struct{ net.Listener }

type headerConn struct {
	net.Conn
	remote func() net.Addr
}

func (c headerConn) RemoteAddr() net.Addr { return c.remote() }

func withHeader(conn net.Conn) net.Conn {
	return headerConn{conn, sync.OnceValue(func() net.Addr {
		_, _ = conn.Read(make([]byte, 1))
		return conn.RemoteAddr()
	})}
}

func (l headerListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return withHeader(conn), err
}

func TestAConnectionThatWaitsForItsAddressHoldsUpNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, l := start(t, reactor.Config{Portable: true}), memnet.Listen()
		_, err := s.Adopt(headerListener{l}, echo)
		require.NoError(t, err)
		silent, other := dialMemory(t, l), dialMemory(t, l)
		other.Send("!")
		served(other).Finish()
		require.NoError(t, drain(s))
		silent.ExpectEOF()
	})
}

func TestHandshakeTimeoutBoundsTheWaitForAnAddress(t *testing.T) {
	for timeout, want := range map[time.Duration]time.Duration{0: 10 * time.Second, time.Second: time.Second} {
		synctest.Test(t, func(t *testing.T) {
			s, l, p := start(t, reactor.Config{Portable: true}), memnet.Listen(), echo
			p.HandshakeTimeout = timeout
			_, err := s.Adopt(headerListener{l}, p)
			require.NoError(t, err)
			began := time.Now()
			dialMemory(t, l).ExpectEOF()
			assert.Equal(t, want, time.Since(began))
			synctest.Wait()
			assert.Contains(t, s.log.String(), "HandshakeTimeout")
		})
	}
}

func TestAdoptConnStopsWaitingForAnAddress(t *testing.T) {
	for want, interrupt := range map[error]func(server, context.CancelFunc){
		context.Canceled:       func(_ server, cancel context.CancelFunc) { cancel() },
		net.ErrClosed:          func(s server, _ context.CancelFunc) { _ = s.Close() },
		os.ErrDeadlineExceeded: func(server, context.CancelFunc) {},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := start(t, reactor.Config{Portable: true})
			ours, theirs := net.Pipe()
			peer := testkit.NewPeer(t, theirs)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			adopted := testkit.Async(func() error {
				_, err := s.AdoptConn(ctx, withHeader(ours), echo)
				return err
			})
			synctest.Wait()
			interrupt(s, cancel)
			assert.ErrorIs(t, testkit.Receive(t, adopted, "AdoptConn"), want)
			peer.ExpectEOF()
		})
	}
}

// eagerListener reads a byte inside Accept, where its Close cannot interrupt it.
type eagerListener struct{ net.Listener }

func (l eagerListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		_, _ = conn.Read(make([]byte, 1))
	}
	return conn, err
}

func TestShutdownDoesNotWaitForAnAcceptThatCloseCannotInterrupt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, l := start(t, reactor.Config{Portable: true}), memnet.Listen()
		_, err := s.Adopt(eagerListener{l}, echo)
		require.NoError(t, err)
		late := dialMemory(t, l)
		assert.NoError(t, testkit.Receive(t, testkit.Async(func() error { return drain(s) }), "Shutdown"))
		late.Send("!")
		late.ExpectEOF()
	})
}

// crypto/tls gives close_notify five seconds, and a net.Pipe takes it only when the peer reads.
func TestAHalfCloseOfATLSConnReachesAPeerThatReadsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, cert := start(t, reactor.Config{Portable: true}), testkit.NewCertificate(t)
		ours, theirs := net.Pipe()
		peer := testkit.NewPeer(t, theirs)
		secured := testkit.Async(func() error { return peer.Handshake(cert.Client(), false) })
		config, received := cert.Server(), make(chan string, 1)
		config.SessionTicketsDisabled = true
		conn, err := s.AdoptConn(t.Context(), tls.Server(ours, config), handling(func(_ *endpoint.Conn, msg []byte) error {
			received <- string(msg)
			return nil
		}))
		require.NoError(t, errors.Join(err, <-secured))
		require.NoError(t, conn.CloseWrite())
		time.Sleep(20 * time.Second)
		peer.ExpectEOF()
		peer.Send("still open")
		assert.Equal(t, "still open", testkit.Receive(t, received, "the message"))
	})
}

func dialMemory(t *testing.T, l *memnet.Listener) *testkit.Peer {
	conn, err := l.Dial(t.Context())
	require.NoError(t, err)
	return testkit.NewPeer(t, conn)
}

// overPipe serves p on a net.Pipe, which has no buffer, no half-close and no reset.
func overPipe(t *testing.T, f endpoint.HandlerFunc, test func(*testing.T, server, *endpoint.Conn, *testkit.Peer, <-chan error)) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t, reactor.Config{Portable: true})
		ours, theirs := net.Pipe()
		p, causes := witnessing(f)
		conn, err := s.AdoptConn(t.Context(), ours, p)
		require.NoError(t, err)
		test(t, s, conn, testkit.NewPeer(t, theirs), causes)
	})
}

func TestAnAdoptedPipeIsServedUntilItsPeerCloses(t *testing.T) {
	overPipe(t, testkit.Echo, func(t *testing.T, s server, _ *endpoint.Conn, peer *testkit.Peer, causes <-chan error) {
		bulk := testkit.Pattern(4, 1<<20)
		poured := peer.Pour(bulk)
		peer.ExpectBytes(bulk)
		require.NoError(t, <-poured)
		assert.Equal(t, 1, s.Stats().Open)
		require.NoError(t, peer.Close())
		assert.NoError(t, <-causes)
	})
}

func TestShutdownEndsAnAdoptedPipeAfterItsOutput(t *testing.T) {
	overPipe(t, testkit.Echo, func(t *testing.T, s server, _ *endpoint.Conn, peer *testkit.Peer, causes <-chan error) {
		peer.Send("last")
		stopped := testkit.Async(func() error { return drain(s) })
		time.Sleep(5 * time.Second)
		peer.Expect("last")
		peer.ExpectEOF()
		assert.NoError(t, <-causes)
		assert.NoError(t, <-stopped)
	})
}

func TestOutputThatAPipesPeerLeftIsInTheCause(t *testing.T) {
	overPipe(t, testkit.Echo, func(t *testing.T, _ server, _ *endpoint.Conn, peer *testkit.Peer, causes <-chan error) {
		peer.Send("unread")
		synctest.Wait()
		require.NoError(t, peer.Close())
		assert.ErrorIs(t, <-causes, endpoint.ErrUndelivered)
	})
}

func TestCloseWriteWithNoHalfCloseClosesAndSaysSo(t *testing.T) {
	overPipe(t, testkit.Echo, func(t *testing.T, _ server, conn *endpoint.Conn, peer *testkit.Peer, causes <-chan error) {
		require.NoError(t, conn.Send([]byte("all")))
		require.NoError(t, conn.CloseWrite())
		peer.Expect("all")
		peer.ExpectEOF()
		assert.ErrorContains(t, <-causes, "no CloseWrite")
	})
}

func TestFlushWaitsUntilAPipesPeerHasRead(t *testing.T) {
	overPipe(t, testkit.Echo, func(t *testing.T, _ server, conn *endpoint.Conn, peer *testkit.Peer, _ <-chan error) {
		require.NoError(t, conn.Send([]byte("news")))
		flushed := testkit.Async(func() error { return conn.Flush(context.Background()) })
		synctest.Wait()
		require.Empty(t, flushed)
		peer.Expect("news")
		assert.NoError(t, <-flushed)
	})
}

func TestAdoptConnTakesAnyReadWriteCloser(t *testing.T) {
	testkit.NoLeaks(t)
	s := start(t, reactor.Config{})
	ours, theirs := net.Pipe()
	conn, err := s.AdoptConn(t.Context(), struct{ io.ReadWriteCloser }{ours}, echo)
	require.NoError(t, err)
	assert.Equal(t, "unknown", conn.RemoteAddr().String())
	peer := served(testkit.NewPeer(t, theirs))
	require.NoError(t, drain(s))
	peer.ExpectEOF()
}

func TestAFailedAdoptConnClosesTheConnection(t *testing.T) {
	testkit.NoLeaks(t)
	s := start(t, reactor.Config{})
	refused := func(p endpoint.Protocol) error {
		ours, theirs := net.Pipe()
		peer := testkit.NewPeer(t, theirs)
		_, err := s.AdoptConn(t.Context(), ours, p)
		peer.ExpectEOF()
		return err
	}
	assert.ErrorContains(t, refused(endpoint.Protocol{}), "Handler")
	require.NoError(t, drain(s))
	assert.ErrorIs(t, refused(echo), net.ErrClosed)
}
