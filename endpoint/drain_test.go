package endpoint_test

// What a Shutdown finishes, and whom it keeps open meanwhile.

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// beginShutdown returns once the Reactor has had a moment to close whatever it would.
func beginShutdown(t *testing.T, s *testkit.Server) (stopped <-chan error) {
	t.Helper()
	stopped = testkit.Async(s.Shutdown)
	stillWaiting(t, stopped)
	return stopped
}

func awaitReceived(t *testing.T, s *testkit.Server, bytes int) {
	t.Helper()
	testkit.Until(t, "the bytes to be read", func() bool { return s.Reactor.Stats().Received >= uint64(bytes) })
}

func TestShutdownFinishesALargeFrameThatHasBegunAndNoLaterOne(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: codec.LengthPrefix(4, backlog)}, Message: func(c *Conn, _ []byte) error {
			return say(c, "stored")
		}})
		peer, conn := s.Connect()
		peer.Send("\x00\x20\x00\x00")
		peer.SendBytes(bulk(64 * kiB))
		awaitReceived(t, s, 64*kiB)
		stopped := beginShutdown(t, s)
		testkit.Receive(t, conn.ShutdownStarted(), "the shutdown")
		peer.Send(string(bulk(backlog)[64*kiB:]) + "\x00\x00\x00\x05la")
		drained(t, peer, []byte("stored"))
		require.NoError(t, outcome(t, stopped))
		require.NoError(t, conn.Cause())
		assert.Equal(t, backlog, conn.Received())
	})
}

func TestShutdownFinishesATLSRecordThatHasBegun(t *testing.T) {
	for name, arrived := range map[string]int{"in its header": 2, "in its body": 9} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				s := k.Serve(t, Script{Protocol: lines, Message: testkit.Echo})
				peer, wire := tapped(t, s, tls.VersionTLS13, miB)
				peer.Exchange("first\n")
				before := int(s.Reactor.Stats().Received)
				peer.Send("last\n")
				record := wire.held
				wire.held = record[:arrived]
				require.NoError(t, wire.release())
				awaitReceived(t, s, before+arrived)
				stopped := beginShutdown(t, s)
				for _, piece := range [][]byte{record[arrived : arrived+8], record[arrived+8:]} {
					wire.held = piece
					require.NoError(t, wire.release())
					time.Sleep(moment)
				}
				drained(t, peer, []byte("last\n"))
				require.NoError(t, outcome(t, stopped))
			}, overTLS)
		})
	}
}

// late holds up a handshake's second flight until its gate opens.
type late struct {
	*Peer
	gate    *testkit.Gate
	waiting chan struct{}
	writes  int
}

func (l *late) Write(p []byte) (int, error) {
	l.writes++
	if l.writes == 2 {
		close(l.waiting)
		l.gate.Wait()
	}
	return l.Raw.Write(p)
}

func TestShutdownFinishesAHandshakeAndAnswersItsFirstRequest(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines, Message: testkit.Echo})
		wire := &late{Peer: s.Socket(), gate: testkit.NewGate(t), waiting: make(chan struct{})}
		client := tls.Client(wire, s.PeerTLS)
		asked := testkit.Async(func() error { _, err := io.WriteString(client, "request\n"); return err })
		testkit.Receive(t, wire.waiting, "the second flight")
		stopped := beginShutdown(t, s)
		wire.gate.Open()
		require.NoError(t, outcome(t, asked))
		drained(t, client, []byte("request\n"))
		require.NoError(t, outcome(t, stopped))
	}, overTLS, testkit.Accepted)
}

func TestShutdownDoesNotWaitOutTheHandshakeTimeoutOfASilentPeer(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: endpoint.Protocol{HandshakeTimeout: time.Hour}})
		peer := s.Socket()
		began := time.Now()
		require.NoError(t, s.Reactor.Shutdown(t.Context()))
		assert.Less(t, time.Since(began), 2*time.Second)
		peer.ExpectEOF()
	}, overTLS, testkit.Accepted)
}

func TestShutdownWaitsASecondForANewPeerToSpeak(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines, Message: testkit.Echo})
		peer := s.Socket()
		stopped := beginShutdown(t, s)
		time.Sleep(900 * time.Millisecond)
		require.NoError(t, peer.Handshake(s.PeerTLS, false))
		peer.Send("request\n")
		drained(t, peer, []byte("request\n"))
		require.NoError(t, outcome(t, stopped))
	}, overTLS)
}

func TestFrameThatOutlastsAShutdownIsResetAndCounted(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines, Message: testkit.Echo})
		idle, _ := s.Connect()
		stalled, conn := s.Connect()
		stalled.Send("whole\nnever whole")
		stalled.Expect("whole\n")
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		stopped := testkit.Async(func() error { return s.Reactor.Shutdown(ctx) })
		idle.ExpectEOF() // It waits for three quarters of the time only.
		require.NoError(t, idle.Raw.Close())
		require.ErrorContains(t, outcome(t, stopped), "aborted 1 connection")
		expectCut(t, k, stalled)
		require.ErrorIs(t, conn.Cause(), endpoint.ErrAborted)
	})
}

func TestShutdownKeepsIdleConnectionsForWhateverMayStillWriteToThem(t *testing.T) {
	for name, start := range map[string]func(c *Conn, publish func() error) error{
		"a handler": func(_ *Conn, publish func() error) error { return publish() },
		"Do":        func(c *Conn, publish func() error) error { return c.Do(publish) },
		"Go":        func(c *Conn, publish func() error) error { return c.Go(publish) },
		"a reserved reply": func(c *Conn, publish func() error) error {
			reply := c.Reserve()
			go func() { _ = errors.Join(publish(), reply.Write()) }()
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				var room endpoint.Group
				gate := testkit.NewGate(t)
				s := k.Serve(t, Script{Protocol: lines, Open: room.Join, Message: func(c *Conn, _ []byte) error {
					return start(c, func() error { gate.Wait(); return room.Broadcast([]byte("news")) })
				}})
				subscriber, _ := s.Connect()
				block(s.Connect())
				stopped := beginShutdown(t, s)
				subscriber.ExpectSilence(moment)
				gate.Open()
				drained(t, subscriber, []byte("news\n"))
				require.NoError(t, outcome(t, stopped))
			})
		})
	}
}

func TestShutdownKeepsIdleConnectionsForAnOnCloseThatIsRunning(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var room endpoint.Group
		gate := testkit.NewGate(t)
		s := k.Serve(t, Script{Open: room.Join, Close: func(*Conn, error) { gate.Wait(); _ = room.Broadcast([]byte("left")) }})
		subscriber, _ := s.Connect()
		leaver, conn := s.Connect()
		leaver.Finish()
		conn.Await("close")
		stopped := beginShutdown(t, s)
		subscriber.ExpectSilence(moment)
		gate.Open()
		drained(t, subscriber, []byte("left"))
		require.NoError(t, outcome(t, stopped))
	})
}

func TestShutdownKeepsIdleConnectionsForTheWorkOfAPipedOne(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, client, backend, ends := piped(t, k)
		monitor, conn := s.Connect()
		gate := testkit.NewGate(t)
		require.NoError(t, ends[0].Go(func() error { gate.Wait(); return say(conn.Conn, "news") }))
		stopped := beginShutdown(t, s)
		monitor.ExpectSilence(moment)
		gate.Open()
		drained(t, monitor, []byte("news"))
		client.HalfClose()
		backend.Finish()
		require.NoError(t, outcome(t, stopped))
	})
}

func TestShutdownKeepsAcceptedConnectionsForADialedOnesCallback(t *testing.T) {
	for name, start := range map[string]func(*Conn, func() error) error{"Do": (*Conn).Do, "Go": (*Conn).Go} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				s, gate := k.Serve(t, Script{}), testkit.NewGate(t)
				subscriber, conn := s.Connect()
				feed, err := s.Reactor.Dial(t.Context(), "tcp", tcp.Serve(t, Script{}).Addr.String(), endpoint.Protocol{})
				require.NoError(t, err)
				running := make(chan struct{})
				require.NoError(t, start(feed, func() error { close(running); gate.Wait(); return say(conn.Conn, "news") }))
				testkit.Receive(t, running, "the callback")
				stopped := beginShutdown(t, s)
				subscriber.ExpectSilence(moment)
				gate.Open()
				drained(t, subscriber, []byte("news"))
				require.NoError(t, outcome(t, stopped))
			}, testkit.Accepted)
		})
	}
}

func TestShutdownKeepsAcceptedConnectionsForAllOfADialedOnesTasks(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, gate := k.Serve(t, Script{}), testkit.NewGate(t)
		subscriber, conn := s.Connect()
		feed, err := s.Reactor.Dial(t.Context(), "tcp", tcp.Serve(t, Script{}).Addr.String(), endpoint.Protocol{})
		require.NoError(t, err)
		for range 1000 { // more than one turn runs
			require.NoError(t, feed.Do(func() error { gate.Wait(); return nil }))
		}
		require.NoError(t, feed.Do(func() error { time.Sleep(moment); return say(conn.Conn, "news") }))
		stopped := beginShutdown(t, s)
		testkit.Receive(t, feed.ShutdownStarted(), "the shutdown")
		gate.Open()
		drained(t, subscriber, []byte("news"))
		require.NoError(t, outcome(t, stopped))
	}, testkit.Accepted)
}

func TestShutdownKeepsAcceptedConnectionsForADialedOnesSlowCallThoughLaterOnesEnd(t *testing.T) {
	s, gate := tcp.Serve(t, Script{}), testkit.NewGate(t)
	subscriber, conn := s.Connect()
	feed, err := s.Reactor.Dial(t.Context(), "tcp", tcp.Serve(t, Script{}).Addr.String(), endpoint.Protocol{})
	require.NoError(t, err)
	require.NoError(t, feed.Go(func() error { gate.Wait(); return say(conn.Conn, "news") }))
	stopped := beginShutdown(t, s)
	require.NoError(t, feed.Go(func() error { return nil }))
	subscriber.ExpectSilence(moment)
	gate.Open()
	drained(t, subscriber, []byte("news"))
	require.NoError(t, outcome(t, stopped))
}

func TestShutdownKeepsAcceptedConnectionsForADialedOnesFrameThatHasBegun(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, upstream := k.Serve(t, Script{}), tcp.Serve(t, Script{})
		subscriber, conn := s.Connect()
		relay := endpoint.HandlerFunc(func(_ *Conn, msg []byte) error { return conn.Send(msg) })
		_, err := s.Reactor.Dial(t.Context(), "tcp", upstream.Addr.String(), endpoint.Protocol{Codec: lines.Codec, Handler: relay})
		require.NoError(t, err)
		feed := upstream.Next()
		require.NoError(t, say(feed.Conn, "first\nsec"))
		subscriber.Expect("first")
		stopped := beginShutdown(t, s)
		subscriber.ExpectSilence(moment)
		require.NoError(t, say(feed.Conn, "ond\n"))
		drained(t, subscriber, []byte("second"))
		require.NoError(t, outcome(t, stopped))
	}, testkit.Accepted)
}

func TestShutdownDeliversWhatHadArrivedOnceAPauseEnds(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error { c.PauseReading(); return c.Send(msg) }})
		peer, conn := s.Connect()
		peer.Send("first\nsecond\n")
		peer.Expect("first\n")
		stopped := beginShutdown(t, s)
		conn.ResumeReading()
		drained(t, peer, []byte("second\n"))
		require.NoError(t, outcome(t, stopped))
	})
}

func TestShutdownDeliversWhatANewPeerSentBehindAPause(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines, Message: testkit.Echo, Open: func(c *Conn) error { c.PauseReading(); return nil }})
		peer := s.Socket()
		stopped := beginShutdown(t, s)
		require.NoError(t, peer.Handshake(s.PeerTLS, false))
		peer.Send("request\n")
		peer.ExpectSilence(7 * time.Second) // longer than a silent peer is given
		s.Next().ResumeReading()
		drained(t, peer, []byte("request\n"))
		require.NoError(t, outcome(t, stopped))
	}, overTLS)
}

func TestShutdownDeliversWhatHadArrivedThoughPeekWaitsForMore(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) (err error) {
			if string(msg) == "peek" {
				_, err = c.Peek(len("one\ntwo\n"))
			}
			return errors.Join(err, c.Send(msg))
		}})
		peer, _ := s.Connect()
		peer.Send("peek\none\ntw")
		stopped := beginShutdown(t, s)
		peer.Send("o\n")
		drained(t, peer, []byte("peek\none\ntwo\n"))
		require.NoError(t, outcome(t, stopped))
	})
}

func TestShutdownFromAnyCallbackBeginsItAndReturns(t *testing.T) {
	for name, start := range map[string]func(c *Conn, stop func() error) error{
		"OnMessage": func(_ *Conn, stop func() error) error { return stop() },
		"Go":        (*Conn).Go,
		"a timer":   func(c *Conn, stop func() error) error { c.AfterFunc(0, stop); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				for _, config := range []reactor.Config{{}, oneWorker} {
					var r atomic.Pointer[reactor.Reactor]
					s := k.Serve(t, Script{Config: config, Message: func(c *Conn, _ []byte) error {
						return start(c, func() error {
							assert.ErrorContains(t, r.Load().Shutdown(c.Context()), "cannot wait")
							return say(c, "stopping")
						})
					}})
					r.Store(s.Reactor)
					bystander, _ := s.Connect()
					admin, conn := s.Connect()
					admin.Send("stop")
					drained(t, admin, []byte("stopping"))
					bystander.ExpectEOF()
					require.NoError(t, conn.Cause())
				}
			})
		})
	}
}

// setAfterOpen waits for Open to return, since the handler that it returns would replace h.
func setAfterOpen(t *testing.T, conn *Session, h endpoint.Handler) {
	t.Helper()
	set := make(chan error, 1)
	require.NoError(t, conn.Do(func() error { set <- conn.SetHandler(h); return nil }))
	require.NoError(t, outcome(t, set))
}

// draining has OnDrain, and closes there.
type draining struct{ endpoint.HandlerFunc }

func (draining) OnDrain(c *Conn) error { return errors.Join(say(c, "draining"), c.Close()) }

func TestOnDrainDoesNotWaitForOtherConnections(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		s := k.Serve(t, Script{Protocol: lines, Message: blockOn(gate)})
		block(s.Connect())
		peer, conn := s.Connect()
		setAfterOpen(t, conn, draining{testkit.Echo})
		stopped := testkit.Async(s.Shutdown)
		began := time.Now()
		drained(t, peer, []byte("draining"))
		assert.Less(t, time.Since(began), testkit.Patience/2)
		gate.Open()
		require.NoError(t, outcome(t, stopped))
	}, testkit.Accepted)
}

func TestCallbackThatStreamsUntilTheShutdownDoesNotHoldItUp(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error { <-c.ShutdownStarted(); return say(c, "bye") }})
		peer, conn := s.Connect()
		block(peer, conn)
		began := time.Now()
		stopped := testkit.Async(s.Shutdown)
		drained(t, peer, []byte("bye"))
		require.NoError(t, outcome(t, stopped))
		assert.Less(t, time.Since(began), testkit.Patience/2)
	})
}

func TestOnShutdownMayStopTheWorkThatHoldsUpTheShutdown(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		told := testkit.NewGate(t)
		s := k.Serve(t, Script{Shutdown: func(*Conn) error { told.Open(); return nil }})
		peer, conn := s.Connect()
		require.NoError(t, conn.Go(func() error { told.Wait(); return errors.Join(say(conn.Conn, "bye"), conn.Close()) }))
		began := time.Now()
		stopped := testkit.Async(s.Shutdown)
		drained(t, peer, []byte("bye"))
		require.NoError(t, outcome(t, stopped))
		assert.Less(t, time.Since(began), testkit.Patience/2)
	})
}

func TestOnCloseFollowsWorkThatOutlivesItsReactor(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, gate := k.Serve(t, Script{}), testkit.NewGate(t)
		_, conn := s.Connect()
		require.NoError(t, conn.Go(func() error { gate.Wait(); return nil }))
		require.NoError(t, s.Reactor.Close())
		require.False(t, conn.Closed())
		gate.Open()
		require.ErrorIs(t, conn.Cause(), endpoint.ErrAborted)
	})
}

func TestShutdownDoesNotWaitOutAPauseForTheEndOfTheStreamAlone(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{})
		peer, conn := s.Connect()
		conn.PauseReading()
		peer.HalfClose()
		if k.Transport == testkit.TLS {
			time.Sleep(moment) // Nothing shows a close_notify that has not been read.
		} else {
			testkit.Receive(t, conn.PeerDone(), "the FIN")
		}
		require.NoError(t, s.Shutdown())
		peer.ExpectEOF()
	})
}

func TestShutdownCountsOutputThatATimeoutDrops(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: endpoint.Protocol{WriteTimeout: time.Second}})
		_, earlier := s.Connect()
		require.NoError(t, earlier.Send(bulk(backlog)))
		require.ErrorIs(t, earlier.Cause(), endpoint.ErrUndelivered)
		_, stalled := s.Connect()
		require.NoError(t, stalled.Send(bulk(backlog)))
		err := s.Shutdown()
		require.ErrorIs(t, err, endpoint.ErrUndelivered)
		require.ErrorContains(t, err, " 1 connection")
	})
}

func TestShutdownDoesNotCountAPeersOwnReset(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{})
		peer, conn := s.Connect()
		require.NoError(t, conn.Send(bulk(backlog)))
		stopped := beginShutdown(t, s)
		peer.Reset()
		require.NoError(t, outcome(t, stopped))
		require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
	})
}

func TestConnectorShutdownKeepsItsConnectionsForADialedOnesCallback(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, gate := k.Serve(t, Script{}), testkit.NewGate(t)
		subscriber, conn := s.Connect()
		feed, err := s.Reactor.Dial(t.Context(), "tcp", tcp.Serve(t, Script{}).Addr.String(), endpoint.Protocol{})
		require.NoError(t, err)
		require.NoError(t, feed.Do(func() error { gate.Wait(); return say(conn.Conn, "news") }))
		stopped := testkit.Async(func() error { return s.Connector.Shutdown(t.Context()) })
		testkit.Receive(t, conn.ShutdownStarted(), "the shutdown")
		subscriber.ExpectSilence(moment)
		gate.Open()
		drained(t, subscriber, []byte("news"))
		require.NoError(t, outcome(t, stopped))
		assert.False(t, feed.ShuttingDown())
		assert.NoError(t, say(feed, "still open"))
	}, testkit.Accepted)
}

func TestShutdownDoesNotWaitForWorkThatKeepsComing(t *testing.T) {
	query := func() error { time.Sleep(300 * time.Millisecond); return nil }
	for name, start := range map[string]func(*Conn) error{
		"timers":                   func(*Conn) error { return query() },
		"timers that call Go":      func(c *Conn) error { return c.Go(query) },
		"timers that call Do":      func(c *Conn) error { return c.Do(func() error { time.Sleep(90 * time.Millisecond); return nil }) },
		"other goroutines' Go too": func(c *Conn) error { go func() { _ = c.Go(query) }(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				s := k.Serve(t, Script{Open: func(c *Conn) error {
					var refresh func() error
					refresh = func() error {
						c.AfterFunc(100*time.Millisecond, refresh)
						return start(c)
					}
					return c.Do(refresh)
				}})
				for range 5 {
					peer := s.Peer()
					go func() { _, _ = io.Copy(io.Discard, peer) }()
					time.Sleep(30 * time.Millisecond)
				}
				time.Sleep(time.Second)
				began := time.Now()
				require.NoError(t, s.Reactor.Shutdown(t.Context()))
				assert.Less(t, time.Since(began), 3*time.Second)
			})
		})
	}
}

func TestShutdownWaitsForWhatBegunWorkStartsOnOtherConnections(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s, gate := k.Serve(t, Script{}), testkit.NewGate(t)
		var conns []*Session
		for range 3 {
			_, conn := s.Connect()
			conns = append(conns, conn)
		}
		subscriber, last := s.Connect()
		slowly := func(next func() error) func() error {
			return func() error { time.Sleep(time.Second); return next() }
		}
		publish := slowly(func() error { return say(last.Conn, "news") })
		relay := slowly(func() error { return conns[2].Go(publish) })
		require.NoError(t, conns[0].Go(func() error { gate.Wait(); return conns[1].Do(relay) }))
		stopped := beginShutdown(t, s)
		gate.Open()
		drained(t, subscriber, []byte("news"))
		require.NoError(t, outcome(t, stopped))
	})
}

func TestShutdownTellsWorkThatWaitsForInputThatNoMoreWillCome(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		rig := k.Start(t, reactor.Config{}, collecting)
		peer := rig.Peer()
		peer.Send("a\nb\n")
		testkit.Until(t, "the messages", func() bool {
			conns := rig.Reactor.Conns()
			return len(conns) == 1 && conns[0].State == "waiting for work started with Go" && rig.Reactor.Stats().Received >= 4
		})
		time.Sleep(moment)
		stopped := testkit.Async(rig.Shutdown)
		drained(t, peer, []byte("ab\n"))
		require.NoError(t, outcome(t, stopped))
	})
}

// twoSteps has both callbacks for a shutdown, and passes its messages on.
type twoSteps struct{ messages chan<- string }

func (h twoSteps) OnMessage(_ *Conn, msg []byte) error { h.messages <- string(msg); return nil }
func (twoSteps) OnDrain(c *Conn) error                 { return say(c, "draining") }
func (twoSteps) OnShutdown(c *Conn) error              { return errors.Join(say(c, "closing"), c.Close()) }

func TestHandlerWithOnDrainAndOnShutdownIsReadWhileOthersFinish(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		messages, waits := make(chan string, 1), make(chan struct{})
		s := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error {
			close(waits)
			return say(c, <-messages)
		}})
		agent, conn := s.Connect()
		setAfterOpen(t, conn, twoSteps{messages})
		caller, _ := s.Connect()
		caller.Send("ask the agent\n")
		testkit.Receive(t, waits, "the handler")
		stopped := beginShutdown(t, s)
		agent.Expect("draining")
		agent.Send("answer\n")
		drained(t, caller, []byte("answer"))
		drained(t, agent, []byte("closing"))
		require.NoError(t, outcome(t, stopped))
	})
}

func TestMiddlewareSeesBothStepsOfAShutdown(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		var seen atomic.Int32
		count := func(_ *Conn, e endpoint.Event) error {
			if e.Kind == endpoint.EventShutdown {
				seen.Add(1)
			}
			return e.Next()
		}
		s := k.Serve(t, Script{Protocol: endpoint.Protocol{Middleware: []endpoint.Middleware{count}}})
		peer, conn := s.Connect()
		setAfterOpen(t, conn, twoSteps{})
		stopped := testkit.Async(s.Shutdown)
		drained(t, peer, []byte("drainingclosing"))
		require.NoError(t, outcome(t, stopped))
		assert.EqualValues(t, 2, seen.Load())
	})
}
