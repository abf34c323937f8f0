package endpoint_test

// Nobody's waiting stops the server, and a peer that says nothing is found.

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestDefaultMaxIsNotBelowTheConnectionLimit(t *testing.T) {
	const mostDescriptors = 1 << 30 // Linux allows no more.
	assert.GreaterOrEqual(t, tcp.Serve(t, Script{}).Reactor.Stats().Pool.Max, mostDescriptors)
}

func TestDialedConnectionIsServedWhileEveryWorkerWaitsForIt(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var backend atomic.Pointer[Conn]
		answers := make(chan string, 1)
		s := k.Serve(t, Script{Config: oneWorker, Protocol: lines, Message: func(c *Conn, msg []byte) error {
			if err := backend.Load().Send(msg); err != nil {
				return err
			}
			select {
			case answer := <-answers:
				return c.Send([]byte(answer))
			case <-t.Context().Done():
				return nil
			}
		}})
		far := tcp.Serve(t, Script{Message: testkit.Echo})
		dialed, err := s.Reactor.Dial(t.Context(), "tcp", far.Addr.String(), endpoint.Protocol{
			Codec: lines.Codec, Handler: endpoint.HandlerFunc(func(_ *Conn, msg []byte) error { answers <- string(msg); return nil }),
		})
		require.NoError(t, err)
		backend.Store(dialed)
		s.Peer().Exchange("there and back\n")
	}, testkit.Accepted)
}

func TestHandlerLeavesItsPlaceWhileItsHelperWaitsToWrite(t *testing.T) {
	for name, wait := range map[string]func(*Conn) error{
		"Write": func(c *Conn) error { return say(c, "last") },
		"Flush": func(c *Conn) error { return errors.Join(c.Flush(context.Background()), say(c, "last")) },
	} {
		for when, early := range map[string]bool{"from the callback on": false, "since before it": true} {
			t.Run(name+" "+when, func(t *testing.T) {
				each(t, func(t *testing.T, k Case) {
					helpers := make(chan (<-chan error), 1)
					help := func(c *Conn) { helpers <- testkit.Async(func() error { return wait(c) }) }
					s := k.Serve(t, Script{Config: oneWorker, Protocol: lines, Message: func(c *Conn, msg []byte) error {
						if string(msg) != "block" {
							return c.Send(msg)
						} else if !early {
							help(c)
						}
						return <-<-helpers
					}})
					stalled, conn := s.Connect()
					other, _ := s.Connect()
					jam(t, conn)
					if early {
						help(conn.Conn)
						testkit.Until(t, "the helper to wait", func() bool { return endpoint.IsWaitedFor(conn.Conn) })
					}
					block(stalled, conn)
					other.Exchange("served\n")
					stalled.ExpectBytes(bulk(backlog))
					stalled.Expect("last")
				}, testkit.Accepted)
			})
		}
	}
}

func TestPongNeitherWaitsBehindOthersOutputNorStopsTheReading(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		const pings = 20
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, _ []byte) error { return say(c, "pong") }}).Connect()
		jam(t, conn)
		written := testkit.Async(func() error { return say(conn.Conn, "bulk") })
		testkit.Until(t, "the writer to wait", func() bool { return endpoint.WaitingWriters(conn.Conn) == 1 })
		for i := range pings {
			peer.Send("ping\n")
			testkit.Until(t, "the ping", func() bool { return conn.Received() == 4*(i+1) })
		}
		settle(t, conn)
		peer.ExpectBytes(bulk(backlog))
		for range pings {
			peer.Expect("pong")
		}
		peer.Expect("bulk")
		require.NoError(t, outcome(t, written))
	})
}

func TestSilentPeerIsFoundWhileWePushToIt(t *testing.T) {
	for name, push := range map[string]func(c *Conn){
		"a goroutine": func(c *Conn) {
			go func() {
				for say(c, "news") == nil {
					time.Sleep(time.Millisecond)
				}
			}()
		},
		"a timer": func(c *Conn) {
			var again func() error
			again = func() error { c.AfterFunc(time.Millisecond, again); return say(c, "news") }
			c.AfterFunc(0, again)
		},
		"tasks without a pause": func(c *Conn) {
			var again func() error
			again = func() error {
				if c.Context().Err() != nil || testkit.Ready(c.PeerDone()) {
					return nil
				}
				return errors.Join(say(c, "news"), c.Do(again))
			}
			_ = c.Do(again)
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				peer, conn := k.Serve(t, Script{}).Connect()
				began := time.Now()
				conn.SetSilenceTimeout(brief)
				push(conn.Conn)
				go func() { _, _ = io.Copy(io.Discard, peer) }()
				testkit.Receive(t, conn.PeerDone(), "the timeout")
				assert.GreaterOrEqual(t, time.Since(began), brief)
				require.ErrorIs(t, conn.Cause(), endpoint.ErrSilenceTimeout)
			})
		})
	}
}

func TestSilenceIsNotCountedWhileThePeerSpeaksOrCannotBeHeard(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		s := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: lines.Codec, SilenceTimeout: roomy}, Message: blockOn(gate)})
		_, paused := s.Connect()
		paused.PauseReading()
		peer, blocked := s.Connect()
		block(peer, blocked)
		talker, talking := s.Connect()
		keepUp(func() { talker.Send("x") })
		gate.Open()
		paused.ResumeReading()
		peer.Expect("block\n")
		peer.ExpectSilence(moment)
		for _, conn := range []*Session{paused, blocked, talking} {
			require.NoError(t, conn.Context().Err())
		}
		for _, conn := range []*Session{paused, blocked, talking} {
			require.ErrorIs(t, conn.Cause(), endpoint.ErrSilenceTimeout)
		}
	})
}

// pinger answers silence with a ping.
type pinger struct{ endpoint.HandlerFunc }

func (pinger) OnSilence(c *Conn) error { return say(c, "ping") }

func TestOnSilenceReplacesTheCloseAndRepeats(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		began := time.Now()
		peer := k.Start(t, reactor.Config{}, endpoint.Protocol{SilenceTimeout: brief, Handler: pinger{testkit.Echo}}).Peer()
		peer.Expect("pingpingping")
		assert.GreaterOrEqual(t, time.Since(began), 3*brief)
	})
}

func TestWorkStartedWithGoNeverWaitsForAPlaceUnderMax(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		const calls = 20
		gate := testkit.NewGate(t)
		s := k.Serve(t, Script{Config: oneWorker, Protocol: lines, Message: blockOn(gate)})
		peer, conn := s.Connect()
		block(peer, conn)
		var running atomic.Int32
		for range calls {
			require.NoError(t, conn.Go(func() error { running.Add(1); gate.Wait(); return nil }))
		}
		testkit.Until(t, "all the calls to run at once", func() bool { return running.Load() == calls })
	})
}

// roomWatcher closes its channel at the first OnWritable.
type roomWatcher struct {
	endpoint.HandlerFunc
	called chan struct{}
}

func (w roomWatcher) OnWritable(*Conn) error { close(w.called); return nil }

func TestOnWritableIsCalledWhileTasksKeepComing(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		refused, called := make(chan struct{}), make(chan struct{})
		peer := k.Start(t, reactor.Config{}, endpoint.Protocol{Handler: roomWatcher{func(c *Conn, _ []byte) error {
			defer close(refused)
			for chunk := make([]byte, 64<<10); c.TryWrite(chunk) == nil; {
				continue
			}
			var again func() error
			again = func() error {
				time.Sleep(time.Millisecond)
				if testkit.Ready(called) {
					return nil
				}
				return c.Do(again)
			}
			return c.Do(again)
		}, called}}).Peer()
		peer.Send("x")
		testkit.Receive(t, refused, "a refusal")
		go func() { _, _ = io.Copy(io.Discard, peer) }()
		testkit.Receive(t, called, "OnWritable")
	})
}

func TestSilentPeerIsFoundInReadWhileWePushToIt(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Message: func(c *Conn, _ []byte) error {
			go func() {
				for say(c, "news") == nil {
					time.Sleep(time.Millisecond)
				}
			}()
			c.SetSilenceTimeout(brief)
			_, err := c.ReadByte()
			return err
		}}).Connect()
		peer.Send("x")
		go func() { _, _ = io.Copy(io.Discard, peer) }()
		require.ErrorIs(t, conn.Cause(), endpoint.ErrSilenceTimeout)
	})
}

func TestFlushReturnsWhileBroadcastsKeepComing(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{}).Connect()
		defer peer.Reset()
		var group endpoint.Group
		require.NoError(t, group.Join(conn.Conn))
		chunk := make([]byte, 32<<10)
		for conn.Pending() < 1<<20 {
			require.NoError(t, group.Broadcast(chunk))
		}
		ctx, cancel := context.WithTimeout(t.Context(), testkit.Patience)
		defer cancel()
		flushed := testkit.Async(func() error { return conn.Flush(ctx) })
		for len(flushed) == 0 { // The member stays equally far behind.
			require.NoError(t, group.Broadcast(chunk))
			peer.Take(len(chunk))
		}
		require.NoError(t, <-flushed)
	})
}

func TestSilentPeerIsFoundWhenATimersPushesFillItsSocket(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		_, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{WriteTimeout: -1}}).Connect()
		jam(t, conn)
		conn.AfterFunc(0, func() error {
			conn.SetSilenceTimeout(brief)
			for news := bulk(2 * kiB); conn.Writev(news) == nil; {
				continue
			}
			return nil
		})
		require.ErrorIs(t, conn.Cause(), endpoint.ErrSilenceTimeout)
	})
}
