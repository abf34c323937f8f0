package endpoint_test

// How a Pipe ends: always, and in the way that its streams did.

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

var tcp = Case{Transport: testkit.TCP}

// fillTowards has from send until the output of the end that leads away from it is at its limit.
func fillTowards(t *testing.T, from *Peer, sink *Session) (sent <-chan error) {
	t.Helper()
	sent = from.Pour(bulk(4 * backlog))
	testkit.Until(t, "the limit", func() bool { return sink.Pending() >= 64*kiB })
	return sent
}

// expectCut reads to the end of the stream, and requires a reset where the transport has one.
func expectCut(t *testing.T, k Case, peer *Peer) []byte {
	t.Helper()
	rest, err := peer.Rest()
	if k.Transport == testkit.TCP || k.Transport == testkit.TLS {
		testkit.RequireReset(t, err)
	}
	return rest
}

// bareFIN half-closes a TLS peer with no close_notify.
func bareFIN(t *testing.T, peer *Peer) {
	t.Helper()
	require.NoError(t, peer.Raw.(*net.TCPConn).CloseWrite())
}

func TestPipeEndsWhenBothPeersLeaveDuringAStall(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, client, backend, ends := piped(t, k)
		sent := fillTowards(t, client, ends[1])
		client.Reset()
		backend.Send("too slow")
		require.NoError(t, backend.Raw.Close())
		require.Error(t, ends[1].Cause())
		_, _ = ends[0].Cause(), outcome(t, sent)
		require.NoError(t, s.Shutdown())
	}, testkit.Resets)
}

func TestResetPassesThroughAPipeThatIsFullBothWays(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		_, client, backend, ends := piped(t, k)
		ends[0].SetWriteTimeout(-1)
		ends[1].SetWriteTimeout(-1)
		up, down := fillTowards(t, client, ends[1]), fillTowards(t, backend, ends[0])
		client.Reset()
		require.ErrorIs(t, ends[0].Cause(), endpoint.ErrUndelivered)
		require.ErrorIs(t, ends[1].Cause(), endpoint.ErrUndelivered)
		_, _ = outcome(t, up), outcome(t, down)
	}, testkit.Resets)
}

func TestStreamThatWasCutBeforeThePipeIsPassedOnAsCut(t *testing.T) {
	for name, sent := range map[string]string{"after some bytes": "busy\n", "with none": ""} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				s := k.Serve(t, Script{})
				client, front := s.Connect()
				listener, err := net.Listen("tcp", "127.0.0.1:0")
				require.NoError(t, err)
				defer listener.Close()
				back, err := s.Reactor.Dial(t.Context(), "tcp", listener.Addr().String(), endpoint.Protocol{})
				require.NoError(t, err)
				far, err := listener.Accept()
				require.NoError(t, err)
				backend := testkit.NewPeer(t, far)
				backend.Send(sent)
				backend.Reset()
				require.ErrorIs(t, cancelled(t, back), syscall.ECONNRESET)

				_ = endpoint.Pipe(front.Conn, back) // It fails if there was nothing to keep.
				assert.Equal(t, sent, string(expectCut(t, k, client)))
			}, testkit.Resets)
		})
	}
}

func TestEveryFailureOfOneEndOfAPipeResetsBothPeers(t *testing.T) {
	for name, fail := range map[string]func(*Session){
		"idleness": func(c *Session) { c.SetIdleTimeout(tick) },
		"silence":  func(c *Session) { c.SetSilenceTimeout(tick) },
		"an error": func(c *Session) { _ = c.Do(func() error { return errBoom }) },
		"a panic":  func(c *Session) { _ = c.Go(func() error { panic(errBoom) }) },
		"a cause":  func(c *Session) { c.CloseWithCause(endpoint.ReasonTimeout, errBoom) },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				_, client, backend, ends := piped(t, k)
				client.Send("the beginning")
				backend.Expect("the beginning")
				backend.Send("half a reply")
				client.Expect("half a reply")
				fail(ends[0])
				assert.Empty(t, expectCut(t, k, backend))
				assert.Empty(t, expectCut(t, k, client))
				require.Error(t, ends[0].Cause())
			})
		})
	}
}

func TestClosingOneEndOfAQuietPipeClosesTheOtherCleanly(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		_, client, backend, ends := piped(t, k)
		require.NoError(t, ends[0].Close())
		client.ExpectEOF()
		backend.ExpectEOF()
		require.NoError(t, ends[1].Cause())
	})
}

// leaveUnread has input arrive that conn does not pass on.
func leaveUnread(t *testing.T, from *Peer, conn *Session) {
	t.Helper()
	conn.PauseReading()
	from.Send("the rest")
	testkit.Until(t, "the input", func() bool {
		arrived := make(chan int, 1)
		require.NoError(t, conn.Do(func() error { arrived <- kit.Available(conn.Conn); return nil }))
		return testkit.Receive(t, arrived, "the task") > 0
	})
}

// lateReader is a connection whose reader is behind.
type lateReader struct {
	net.Conn
	gate *testkit.Gate
}

func (c lateReader) Read(p []byte) (int, error) { c.gate.Wait(); return c.Conn.Read(p) }

func TestClosingAWrappedEndOfAPipeOverInputInItsSocketResetsTheOther(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, gate := k.Serve(t, Script{}), testkit.NewGate(t)
		backend, back := s.Connect()
		upstream := tcp.Serve(t, Script{Open: func(c *Conn) error { return say(c, "the rest") }})
		raw, err := net.Dial("tcp", upstream.Addr.String())
		require.NoError(t, err)
		_, err = raw.Read(make([]byte, 1)) // The other bytes have arrived with it.
		require.NoError(t, err)
		front, err := s.Reactor.AdoptConn(t.Context(), lateReader{raw, gate}, endpoint.Protocol{Handler: endpoint.HandlerFunc(testkit.Echo)})
		require.NoError(t, err)
		require.NoError(t, endpoint.Pipe(front, back.Conn))
		require.NoError(t, front.Close())
		gate.Open()
		expectCut(t, k, backend)
	}, testkit.Linux)
}

func TestClosingOneEndOfAPipeOverUnreadInputResetsTheOther(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		_, client, backend, ends := piped(t, k)
		leaveUnread(t, client, ends[0])
		require.NoError(t, ends[0].Close())
		expectCut(t, k, backend)
	})
}

func TestClosingOneEndOfAPipeOverTheOthersUnreadInputResetsItsOwnPeer(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		_, client, backend, ends := piped(t, k)
		leaveUnread(t, backend, ends[1])
		require.NoError(t, ends[0].Close())
		expectCut(t, k, client)
	})
}

func TestTLSRecordThatIsCutShortResetsTheOtherEndOfAPipe(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{})
		client, wire := tapped(t, s, tls.VersionTLS13, miB)
		backend, back := tcp.Serve(t, Script{}).Connect()
		require.NoError(t, wire.release())
		require.NoError(t, endpoint.Pipe(s.Next().Conn, back.Conn))
		client.Send("whole")
		client.Send("cut")
		wire.held = wire.held[:len(wire.held)-1]
		require.NoError(t, wire.release())
		bareFIN(t, client)
		assert.Equal(t, "whole", string(expectCut(t, tcp, backend)))
	}, overTLS)
}

func TestTLSPeersFINBetweenRecordsIsAHalfClose(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: blockOn(gate)}).Connect()
		block(peer, conn)
		bareFIN(t, peer)
		testkit.Receive(t, conn.PeerDone(), "the FIN")
		gate.Open()
		drained(t, peer, []byte("block\n"))
		require.NoError(t, conn.Cause())
	}, overTLS)
}

func TestPipePassesOnATLSPeersFINAndItsReply(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		client, front := k.Serve(t, Script{}).Connect()
		backend, back := tcp.Serve(t, Script{}).Connect()
		require.NoError(t, endpoint.Pipe(front.Conn, back.Conn))
		client.Send("request")
		bareFIN(t, client)
		drained(t, backend, []byte("request"))
		backend.Send("reply")
		require.NoError(t, backend.Close())
		drained(t, client, []byte("reply"))
		require.NoError(t, front.Cause())
		require.NoError(t, back.Cause())
	}, overTLS)
}

func TestPipeSendsCloseNotifyOnlyIfItGotOne(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{})
		for _, notify := range []bool{true, false} {
			client, front := s.Connect()
			backend, wire := tapped(t, s, tls.VersionTLS13, miB)
			require.NoError(t, wire.release())
			require.NoError(t, endpoint.Pipe(front.Conn, s.Next().Conn))
			client.Send("request")
			if notify {
				client.HalfClose()
			} else {
				bareFIN(t, client)
			}
			drained(t, backend, []byte("request"))
			assert.Equal(t, !notify, wire.sawEOF, "crypto/tls reads as far as FIN only without close_notify")
		}
	}, overTLS)
}

func TestPipeInventsNoCloseNotifyForAConnectionWithTLSOfItsOwn(t *testing.T) {
	s, cert := Case{Transport: testkit.TLS}.Serve(t, Script{}), testkit.NewCertificate(t)
	backend, back := s.Connect()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	joined := make(chan struct{})
	_, err = s.Reactor.Adopt(tls.NewListener(l, cert.Server()), endpoint.Protocol{Open: func(c *Conn) (endpoint.Handler, error) {
		defer close(joined)
		return nil, endpoint.Pipe(c, back.Conn)
	}})
	require.NoError(t, err)
	raw, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	client, wire := testkit.NewPeer(t, raw), &tap{Conn: raw, piece: miB}
	client.Conn = wire
	require.NoError(t, client.Handshake(cert.Client(), false))
	require.NoError(t, wire.release())
	testkit.Receive(t, joined, "the Pipe")
	backend.Send("reply")
	bareFIN(t, backend)
	drained(t, client, []byte("reply"))
	assert.True(t, wire.sawEOF, "crypto/tls reads as far as FIN only without close_notify")
}

func TestPipeFlowsThroughAShutdownUntilItsPeersEndIt(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Shutdown: stay})
		client, front := s.Connect()
		backend, back := s.Connect()
		require.NoError(t, endpoint.Pipe(front.Conn, back.Conn))
		stopped := testkit.Async(s.Shutdown)
		front.Await("shutdown")
		back.Await("shutdown")
		echoBulk(t, client, backend)
		stillWaiting(t, stopped)
		client.HalfClose()
		backend.ExpectEOF()
		backend.HalfClose()
		client.ExpectEOF()
		require.NoError(t, outcome(t, stopped))
		assert.Equal(t, []string{"open", "shutdown", "close"}, front.Events())
	})
}

func TestPipeThatOutlastsAShutdownIsResetAndCounted(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, client, backend, _ := piped(t, k)
		ctx, cancel := context.WithTimeout(t.Context(), brief)
		defer cancel()
		// The Pipe passes the first reset on, and the other end may be gone before the shutdown reaches it.
		require.Regexp(t, `aborted [12] connection`, s.Reactor.Shutdown(ctx))
		expectCut(t, k, client)
		expectCut(t, k, backend)
	})
}

func TestStreamsThatOnShutdownClosesDoNotLookWhole(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Shutdown: shut})
		client, front := s.Connect()
		backend, back := tcp.Serve(t, Script{}).Connect()
		require.NoError(t, endpoint.Pipe(front.Conn, back.Conn))
		client.Send("the first half")
		backend.Expect("the first half")
		backend.Send("half a reply")
		client.Expect("half a reply")
		require.NoError(t, s.Shutdown())
		expectCut(t, tcp, backend)
		expectCut(t, k, client)
	})
}

// farewell ends its connection's output when the server shuts down.
type farewell struct{ endpoint.Handler }

func (farewell) OnShutdown(c *Conn) error {
	if !c.ShuttingDown() {
		return errBoom
	}
	return c.CloseWrite()
}

func TestOnShutdownReachesTheDialedEndOfAPipe(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, far := k.Serve(t, Script{}), tcp.Serve(t, Script{Message: testkit.Echo})
		client, front := s.Connect()
		back, err := s.Reactor.Dial(t.Context(), "tcp", far.Addr.String(), endpoint.Protocol{Handler: farewell{}})
		require.NoError(t, err)
		require.NoError(t, endpoint.Pipe(front.Conn, back))
		client.Exchange("through")
		stopped := testkit.Async(s.Shutdown)
		client.ExpectEOF()
		client.Finish()
		require.NoError(t, outcome(t, stopped))
	})
}

func TestConnectionInAPipeRefusesASecond(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: reactor.Config{SelectSets: 2}})
		client, front := s.Connect()
		_, back := s.Connect()
		intruder, third := s.Connect()
		require.NoError(t, endpoint.Pipe(front.Conn, back.Conn))
		third.SetCodec(lines.Codec)
		before := third.Conn.Received()
		intruder.Send("not for the client")
		testkit.Until(t, "the input", func() bool { return third.Conn.Received() > before })
		require.ErrorContains(t, endpoint.Pipe(third.Conn, front.Conn), "in a Pipe already")
		got, _ := io.ReadAll(client)
		assert.Empty(t, got)
		_, _, _ = front.Cause(), back.Cause(), third.Cause()
	})
}

func TestConnectorShutdownReachesTheDialedEndsOfItsOwnPipesAlone(t *testing.T) {
	s, far := tcp.Serve(t, Script{}), tcp.Serve(t, Script{Message: testkit.Echo})
	join := func(front *Conn) error {
		back, err := s.Reactor.Dial(t.Context(), "tcp", far.Addr.String(), endpoint.Protocol{Handler: farewell{}})
		if err != nil {
			return err
		}
		return endpoint.Pipe(front, back)
	}
	other, err := s.Reactor.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{Open: func(c *Conn) (endpoint.Handler, error) { return nil, join(c) }})
	require.NoError(t, err)
	raw, err := net.Dial("tcp", other.Addr().String())
	require.NoError(t, err)
	bystander := testkit.NewPeer(t, raw)
	bystander.Exchange("before")
	client, front := s.Connect()
	require.NoError(t, join(front.Conn))
	client.Exchange("through")

	stopped := testkit.Async(func() error { return s.Connector.Shutdown(t.Context()) })
	client.ExpectEOF()
	client.Finish()
	require.NoError(t, outcome(t, stopped))
	bystander.Exchange("after")
}

// The worker that passed the last bytes on may still be in its turn when their reader has them.
func TestClosingAPipeJustAfterItsLastBytesArrivedIsClean(t *testing.T) {
	s := tcp.Serve(t, Script{})
	for i := range 200 {
		client, front := s.Connect()
		backend, back := s.Connect()
		require.NoError(t, endpoint.Pipe(front.Conn, back.Conn))
		backend.Send("last")
		client.Expect("last")
		require.NoError(t, []*Session{front, back}[i%2].Close())
		drained(t, client, nil)
		drained(t, backend, nil)
		client.Close()
		backend.Close()
	}
}
