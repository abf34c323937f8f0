package websocket_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/websocket"
)

func TestPeersCloseIsAnsweredWithItsCode(t *testing.T) {
	s := serve(t, &websocket.Upgrader{}, echo)
	for _, code := range []websocket.Code{1000, 1001, 1002, 1003, 1007, 1008, 1009, 1010, 1011, 1012, 1013, 1014, 3000, 3999, 4000, 4999} {
		c := s.connect(t)
		c.write(frame(closeOp, status(code, filler(123))))
		c.expectClose(code)
		c.expectEnd()
		require.NoError(t, c.ended())
		gotCode, reason := c.server.CloseStatus()
		assert.Equal(t, code, gotCode)
		assert.Equal(t, filler(123), reason)
	}
}

func TestRepliesPrecedeTheCloseAndNothingFollowsIt(t *testing.T) {
	c := connectEcho(t)
	c.write(frame(fin|text, filler(256<<10)), frame(closeOp, ""), frame(ping, ""), frame(fin|text, "late"), frame(closeOp, ""), []byte("junk"))
	c.expect(fin|text, filler(256<<10))
	c.expect(closeOp, "")
	c.expectEnd()
	require.NoError(t, c.ended())
	code, _ := c.server.CloseStatus()
	assert.Equal(t, websocket.NoStatus, code)
}

func TestBadCloseFrame(t *testing.T) {
	s := serve(t, &websocket.Upgrader{}, echo)
	payloads := []string{"\x03"}
	for _, code := range []websocket.Code{0, 999, 1004, 1005, 1006, 1015, 1016, 1100, 2000, 2999, 5000, 65535} {
		payloads = append(payloads, status(code, ""))
		assert.ErrorContains(t, s.connect(t).server.Close(code, ""), fmt.Sprint(code), "nor may we send it")
	}
	for _, payload := range payloads {
		c := s.connect(t)
		c.write(frame(closeOp, payload))
		c.expectFailure(websocket.ProtocolError, websocket.ErrProtocol)
	}

	c := s.connect(t)
	c.write(frame(closeOp, status(1000, "\xed\xa0\x80")))
	c.expectFailure(websocket.InvalidPayload, websocket.ErrInvalidUTF8)
}

func TestCloseWaitsForThePeersAnswerAndDeliversNothing(t *testing.T) {
	var delivered atomic.Int32
	c := serve(t, &websocket.Upgrader{}, func(c *websocket.Conn, kind websocket.Kind, msg []byte) error {
		delivered.Add(1)
		assert.NoError(t, c.Close(4000, strings.Repeat("é", 100)))
		assert.NoError(t, c.Close(4001, "again"))
		assert.ErrorIs(t, c.Ping(nil), net.ErrClosed)
		return c.Send(kind, msg) // fails, which is no reason to cut the handshake short
	}).connect(t)

	c.write(frame(fin|text, "quit"), frame(fin|text, "too late"))
	assert.Equal(t, strings.Repeat("é", 61), c.expectClose(4000), "cut between characters")
	c.write(fragments(text, "still too late", 3), frame(ping, ""))
	c.answerClose(4002)
	code, _ := c.server.CloseStatus()
	assert.EqualValues(t, 4002, code)
	assert.EqualValues(t, 1, delivered.Load())
}

func TestUnansweredCloseTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := setup{fakeTime: true}.serve(t, &websocket.Upgrader{}).connect(t)
		require.NoError(t, c.server.Close(websocket.NormalClosure, ""))
		c.expectFailure(websocket.NormalClosure, websocket.ErrCloseTimeout)
	})
}

func TestEndWithoutCloseFrameIsAbnormal(t *testing.T) {
	s := serve(t, &websocket.Upgrader{}, echo)
	c := s.connect(t)
	c.write(frame(fin|text, "answered"))
	require.NoError(t, c.conn.(*net.TCPConn).CloseWrite())
	c.expect(fin|text, "answered")
	c.expectFailure(websocket.ProtocolError, websocket.ErrNoCloseFrame)

	c = s.connect(t)
	require.NoError(t, c.conn.(*net.TCPConn).SetLinger(0))
	require.NoError(t, c.conn.Close())
	require.Error(t, c.ended())
	code, _ := c.server.CloseStatus()
	assert.Equal(t, websocket.AbnormalClosure, code)
	assert.ErrorIs(t, c.server.Send(websocket.Text, nil), net.ErrClosed)
}

func TestFailingHandlerClosesWithInternalError(t *testing.T) {
	secret := errors.New("the password is wrong")
	s := serve(t, &websocket.Upgrader{}, func(_ *websocket.Conn, _ websocket.Kind, msg []byte) error {
		if string(msg) == "panic" {
			panic("on purpose")
		}
		return secret
	})
	for msg, cause := range map[string]error{"panic": endpoint.ErrPanic, "error": secret} {
		c := s.connect(t)
		c.write(frame(fin|text, msg))
		assert.Empty(t, c.expectFailure(websocket.InternalError, cause))
	}
}

func TestNoFrameFollowsOurCloseFrame(t *testing.T) {
	s := serve(t, &websocket.Upgrader{}, echo)
	for round := range 60 {
		c := s.connect(t)
		var group websocket.Group
		require.NoError(t, group.Join(c.server))

		var accepted atomic.Int64
		var senders sync.WaitGroup
		for range 2 {
			senders.Go(func() {
				for i := 0; i < 2000 && c.server.Send(websocket.Text, []byte("sent")) == nil; i++ {
					accepted.Add(1)
					runtime.Gosched()
				}
			})
		}
		senders.Go(func() {
			for i := 0; i < 2000 && group.Len() > 0; i++ {
				assert.NoError(t, group.Broadcast(websocket.Binary, []byte("broadcast")))
				runtime.Gosched()
			}
		})

		var received int64
		for first, n := byte(0), 0; first != closeOp; n++ {
			if first, _ = c.read(); first == fin|text {
				received++
			}
			if n == round {
				switch round % 3 {
				case 0:
					senders.Go(func() { assert.NoError(t, c.server.Close(websocket.NormalClosure, "")) })
				case 1:
					c.write(frame(closeOp, ""))
				case 2:
					c.write(frame(fin|text, "\xff"))
				}
			}
		}
		senders.Wait()
		c.write(frame(closeOp, ""))
		c.expectEnd()
		require.Equal(t, accepted.Load(), received, "every accepted message precedes the close frame")
	}
}

// fillOutput sends more than the sockets hold, and then has a Send of "waiting" wait for room.
func fillOutput(t *testing.T, c session) (big string, result <-chan error) {
	big = filler(16 << 20)
	require.NoError(t, c.server.Send(websocket.Binary, []byte(big)))
	waiting := make(chan error, 1)
	go func() { waiting <- c.server.Send(websocket.Text, []byte("waiting")) }()
	require.Eventually(t, func() bool { return c.server.Writers() == 1 }, patience, time.Millisecond)
	return big, waiting
}

func TestCloseFrameFollowsASendThatIsWaitingForRoom(t *testing.T) {
	c := connectEcho(t)
	big, waiting := fillOutput(t, c)

	// The turn must get through the peer's close although the sender cannot go on.
	c.write(frame(closeOp, status(1000, "")))
	require.NoError(t, c.conn.(*net.TCPConn).CloseWrite())
	require.Eventually(t, func() bool { code, _ := c.server.CloseStatus(); return code == 1000 }, patience, time.Millisecond)

	c.expect(fin|bin, big)
	require.NoError(t, receive(t, waiting))
	c.expect(fin|text, "waiting")
	c.expectClose(websocket.NormalClosure)
	c.expectEnd()
	require.NoError(t, c.ended())
}

func shutDown(s *endpointtest.Server) <-chan error {
	done := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		done <- s.Reactor.Shutdown(ctx)
	}()
	return done
}

func TestShutdownAnswersWhatArrivedThenSaysGoingAway(t *testing.T) {
	s := serve(t, &websocket.Upgrader{}, echo)
	c := s.connect(t)
	c.write(frame(fin|text, "one"), frame(fin|text, "two"))
	c.expect(fin|text, "one")
	done := shutDown(s.Server)
	c.expect(fin|text, "two")
	c.expectClose(websocket.GoingAway)
	c.answerClose(websocket.GoingAway)
	require.NoError(t, receive(t, done))
}

func TestShutdownWaitsForRepliesThatAreBeingMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started := make(chan struct{})
		s := setup{fakeTime: true, onMessage: func(c *websocket.Conn, kind websocket.Kind, _ []byte) error {
			return c.Endpoint().Go(func() error {
				close(started)
				<-c.Endpoint().ShutdownStarted()
				time.Sleep(time.Second) // for a close frame that does not wait
				return c.Send(kind, []byte("reply"))
			})
		}}.serve(t, &websocket.Upgrader{})
		c := s.connect(t)
		c.write(frame(fin|text, "request"))
		receive(t, started)
		done := shutDown(s.Server)
		c.expect(fin|text, "reply")
		c.expectClose(websocket.GoingAway)
		c.answerClose(websocket.GoingAway)
		require.NoError(t, receive(t, done))
	})
}

func TestShutdownLetsAHalfArrivedMessageFinish(t *testing.T) {
	small, large := filler(90), noise(5000)
	inFragments := fragments(text, small, 30)
	for name, tc := range map[string]struct {
		frames []byte
		cut    int
		want   string
	}{
		"inside a header":       {frame(fin|text, small), 1, small},
		"inside a frame":        {frame(fin|text, small), 50, small},
		"between fragments":     {inFragments, 36, small},
		"inside a fragment":     {inFragments, 50, small},
		"with a ping to come":   {slices.Concat(inFragments[:36], frame(ping, ""), inFragments[36:]), 36, small},
		"inside a ping":         {slices.Concat(inFragments[:36], frame(ping, ""), inFragments[36:]), 38, small},
		"compressed":            {fragments(compressed|text, pack(small), 10), 16, small},
		"about to be streamed":  {fragments(bin, large, 60), 66, large},
		"while it is streaming": {fragments(bin, large, 60), 660, large},
	} {
		runInFakeTime(t, name, func(t *testing.T) {
			s := setup{fakeTime: true, onStream: echoStream}.serve(t, &websocket.Upgrader{Compress: true, MaxMessage: 100})
			c := s.connect(t, deflate)
			c.write(frame(fin|text, "before"), tc.frames[:tc.cut])
			c.expect(fin|text, "before")
			done := shutDown(s.Server)
			receive(t, c.server.Endpoint().ShutdownStarted())
			for piece := range slices.Chunk(tc.frames[tc.cut:], 1+len(tc.frames)/6) {
				time.Sleep(100 * time.Millisecond) // for a shutdown that does not wait
				c.write(piece)
			}
			op, msg := c.readMessage()
			if op|fin == pong {
				_, msg = c.readMessage()
			}
			require.True(t, tc.want == msg, "%.60q", msg)
			c.expectClose(websocket.GoingAway)
			c.answerClose(websocket.GoingAway)
			require.NoError(t, receive(t, done))
		})
	}
}

func TestShutdownLetsAStreamedMessageGoOut(t *testing.T) {
	s := serve(t, &websocket.Upgrader{}, echo)
	c := s.connect(t)
	finish, done := pausedStream(t, c), shutDown(s.Server)
	require.Eventually(t, c.server.Closing, patience, time.Millisecond)
	require.NoError(t, finish())
	c.expect(fin|continuation, "!")
	c.expectClose(websocket.GoingAway)
	c.answerClose(websocket.GoingAway)
	require.NoError(t, receive(t, done))
}

func TestUpgradeDuringShutdownIsClosedToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var u websocket.Upgrader
		entered, proceed := make(chan struct{}), make(chan struct{})
		s := endpointtest.Start(t, http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
			close(entered)
			<-proceed
			_, _ = u.Upgrade(w, r, websocket.HandlerFunc(echo))
		})))
		idle, c := s.Dial(t), newClient(t, s.Dial(t))
		c.write([]byte(handshake + "\r\n"))
		receive(t, entered)
		done := shutDown(s)
		_, err := idle.Read(make([]byte, 1)) // ends once the shutdown has begun
		require.Error(t, err)
		require.NoError(t, idle.Close())
		close(proceed)

		require.Equal(t, 101, c.request("").StatusCode)
		c.expectClose(websocket.GoingAway)
		c.write(frame(closeOp, ""))
		c.expectEnd()
		require.NoError(t, receive(t, done))
	})
}

// talkative has the optional callbacks that may send.
type talkative struct{}

func (talkative) OnMessage(c *websocket.Conn, _ websocket.Kind, msg []byte) error { return c.Ping(msg) }
func (talkative) OnPong(c *websocket.Conn, payload []byte) error {
	return c.Send(websocket.Binary, payload)
}
func (talkative) OnShutdown(c *websocket.Conn) error { return c.Close(websocket.ServiceRestart, "") }

func TestPongAndShutdownCallbacks(t *testing.T) {
	s := endpointtest.Start(t, http1.Protocol(new(websocket.Upgrader).Handler(talkative{})))
	c := newClient(t, s.Dial(t)).upgrade()
	c.write(frame(fin|text, "there?"))
	c.expect(ping, "there?")
	c.write(frame(pong, "here"))
	c.expect(fin|bin, "here")

	done := shutDown(s)
	c.expectClose(websocket.ServiceRestart)
	c.write(frame(closeOp, ""))
	c.expectEnd()
	require.NoError(t, receive(t, done))
}
