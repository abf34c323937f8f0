package websocket_test

import (
	"errors"
	"fmt"
	"io"
	"math"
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
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

const fragment = 64<<10 - 1 // of a streamed message

// taken is what OnStream read.
type taken struct {
	msg string
	err error
}

// serveStreams echoes messages of up to 100 bytes, and reports the larger ones.
func serveStreams(t *testing.T) (server, chan taken) {
	streams := make(chan taken, 16)
	return setup{onStream: func(_ *websocket.Conn, _ websocket.Kind, msg io.Reader) error {
		all, err := io.ReadAll(msg)
		streams <- taken{string(all), err}
		return nil // A bad message ends the connection all the same.
	}}.serve(t, &websocket.Upgrader{MaxMessage: 100, Compress: true}), streams
}

func TestMessageOverTheLimitIsStreamedHoweverItIsCut(t *testing.T) {
	s, streams := serveStreams(t)
	c := s.connect(t, deflate)
	for _, msg := range []string{filler(101), strings.Repeat("é海🚢", 500), fmt.Sprintf("%x", noise(50_000))} {
		for _, size := range []int{7, 60, 1 << 20} {
			for _, frames := range [][]byte{fragments(text, msg, size), fragments(compressed|text, pack(msg), size)} {
				c.chop(1+len(frames)/17, frames, frame(fin|text, filler(100)))
				require.True(t, taken{msg, nil} == receive(t, streams), "%d bytes in frames of %d", len(msg), size)
				c.expect(fin|text, filler(100))
			}
		}
	}
}

func TestStreamIsDeliveredWhileItArrivesAndAnswersPings(t *testing.T) {
	parts := make(chan string)
	c := setup{onStream: func(_ *websocket.Conn, _ websocket.Kind, msg io.Reader) error {
		for part := make([]byte, 200); ; parts <- string(part) {
			if _, err := io.ReadFull(msg, part); err != nil {
				return nil
			}
		}
	}}.serve(t, &websocket.Upgrader{MaxMessage: 100}).connect(t)
	c.write(frame(bin, filler(200)))
	assert.Equal(t, filler(200), receive(t, parts))
	c.write(frame(ping, "there?"), frame(pong, ""))
	c.expect(pong, "there?")
	c.write(frame(fin|continuation, noise(200)))
	assert.Equal(t, noise(200), receive(t, parts))
}

type pongsAndStreams struct {
	websocket.HandlerFunc
	events chan string
}

func (h pongsAndStreams) OnPong(_ *websocket.Conn, payload []byte) error {
	h.events <- "pong " + string(payload)
	return nil
}

func (h pongsAndStreams) OnStream(_ *websocket.Conn, _ websocket.Kind, msg io.Reader) error {
	n, err := io.Copy(io.Discard, msg)
	h.events <- fmt.Sprint("stream ", n)
	return err
}

func TestPongInsideAStreamFollowsIt(t *testing.T) {
	h := pongsAndStreams{echo, make(chan string, 2)}
	s := endpointtest.Start(t, http1.Protocol((&websocket.Upgrader{MaxMessage: 100}).Handler(h)))
	newClient(t, s.Dial(t)).upgrade().write(frame(bin, filler(200)), frame(pong, "here"), frame(fin|continuation, "!"))
	assert.Equal(t, "stream 201", receive(t, h.events))
	assert.Equal(t, "pong here", receive(t, h.events))
}

func TestBadStreamNeverLooksWhole(t *testing.T) {
	s, streams := serveStreams(t)
	begun, packed := frame(text, filler(200)), pack(noise(5000))
	for name, tc := range map[string]struct {
		sent  []byte
		fin   bool
		code  websocket.Code
		cause error
	}{
		"ends inside a frame":     {begun[:150], true, 1002, endpoint.ErrTruncated},
		"ends between frames":     {begun, true, 1002, endpoint.ErrTruncated},
		"ends while compressed":   {frame(compressed|bin, packed), true, 1002, endpoint.ErrTruncated},
		"stalls":                  {begun, false, 1008, endpoint.ErrFrameTimeout},
		"has a message inside":    {slices.Concat(begun, frame(fin|text, "")), false, 1002, websocket.ErrProtocol},
		"is not text":             {slices.Concat(begun, frame(continuation, "\xff")), false, 1007, websocket.ErrInvalidUTF8},
		"ends inside a character": {slices.Concat(begun, frame(fin|continuation, "\xc3")), false, 1007, websocket.ErrInvalidUTF8},
		"inflates to no text":     {frame(fin|compressed|text, packed), false, 1007, websocket.ErrInvalidUTF8},
		"does not inflate":        {frame(fin|compressed|bin, packed[:4000]), false, 1002, websocket.ErrProtocol},
	} {
		t.Run(name, func(t *testing.T) {
			c := s.connect(t, deflate)
			if errors.Is(tc.cause, endpoint.ErrFrameTimeout) {
				c.server.Endpoint().SetFrameTimeout(100 * time.Millisecond)
			}
			c.write(tc.sent)
			if tc.fin {
				require.NoError(t, c.conn.(*net.TCPConn).CloseWrite())
			}
			assert.ErrorIs(t, receive(t, streams).err, tc.cause)
			c.expectFailure(tc.code, tc.cause)
		})
	}

	c := s.connect(t)
	c.write(begun, frame(closeOp, status(4000, "")))
	assert.ErrorIs(t, receive(t, streams).err, io.ErrUnexpectedEOF)
	c.expectClose(4000)
}

func TestUnreadRestOfAStreamIsDropped(t *testing.T) {
	readers := make(chan io.Reader, 1)
	c := setup{onStream: func(_ *websocket.Conn, _ websocket.Kind, msg io.Reader) error {
		_, err := msg.Read(make([]byte, 10))
		readers <- msg
		return err
	}}.serve(t, &websocket.Upgrader{MaxMessage: 100, Compress: true}).connect(t, deflate)
	for _, frames := range [][]byte{
		frame(fin|bin, noise(100_000)),
		fragments(bin, noise(100_000), 70),
		fragments(compressed|bin, pack(noise(100_000)), 3000),
		slices.Concat(frame(text, strings.Repeat("海", 100)), frame(fin|continuation, "")),
	} {
		c.chop(1+len(frames)/100, frames, frame(fin|text, "next"))
		c.expect(fin|text, "next")
		_, err := receive(t, readers).Read(make([]byte, 1))
		assert.ErrorContains(t, err, "only until")
	}
}

func TestBadFrameThatTheInflaterReadAheadStillFails(t *testing.T) {
	c := setup{onStream: func(_ *websocket.Conn, _ websocket.Kind, msg io.Reader) error {
		_, _ = msg.Read(make([]byte, 10))
		return nil
	}}.serve(t, &websocket.Upgrader{MaxMessage: 100, Compress: true}).connect(t, deflate)
	c.write(frame(compressed|bin, pack(noise(5000))[:4000]), frame(fin|text, ""))
	c.expectFailure(websocket.ProtocolError, websocket.ErrProtocol)
}

func TestStreamCanBeRefusedWithAClosingHandshake(t *testing.T) {
	c := setup{onStream: func(c *websocket.Conn, _ websocket.Kind, _ io.Reader) error {
		return c.Close(websocket.MessageTooBig, "")
	}}.serve(t, &websocket.Upgrader{}).connect(t)
	c.write(fragments(bin, filler(3<<20), 1<<19))
	c.expectClose(websocket.MessageTooBig)
	c.answerClose(websocket.MessageTooBig)
}

func TestClosingHandshakeSurvivesACloseInsideAStreamsHeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := setup{fakeTime: true, onStream: func(_ *websocket.Conn, _ websocket.Kind, msg io.Reader) error {
			_, err := io.Copy(io.Discard, msg)
			return err
		}}.serve(t, &websocket.Upgrader{MaxMessage: 100}).connect(t)
		last := frame(fin|continuation, filler(200))
		c.write(frame(bin, filler(200)), last[:3])
		synctest.Wait()
		require.NoError(t, c.server.Close(websocket.NormalClosure, ""))
		c.expectClose(websocket.NormalClosure)
		c.write(last[3:])
		c.answerClose(websocket.NormalClosure)
	})
}

func TestStreamedMessageNeedsLittleMemory(t *testing.T) {
	const size, piece = 32 << 20, 512 << 10
	for _, compress := range []bool{false, true} {
		s := setup{onStream: echoStream}.serve(t, &websocket.Upgrader{Compress: compress})
		least := int64(math.MaxInt64) // of some samples late in the message; the others may count garbage
		before, data := liveHeap(), []byte(noise(piece/2)+filler(piece/2))
		h := streamWatcher{watcher{websocket.HandlerFunc(echo), make(chan error, 1)}, func(c *websocket.Conn, _ websocket.Kind, msg io.Reader) error {
			got := make([]byte, piece)
			for i := range size / piece {
				if _, err := io.ReadFull(msg, got); err != nil || !slices.Equal(got, data) {
					return fmt.Errorf("piece %d differs: %w", i, err)
				}
				if i > size/piece/2 && i%4 == 0 {
					least = min(least, liveHeap()-before)
				}
			}
			if _, err := msg.Read(got); !errors.Is(err, io.EOF) {
				return fmt.Errorf("no end: %w", err)
			}
			return c.Close(websocket.NormalClosure, "")
		}}
		c, _, err := (&websocket.Dialer{Compress: true}).Dial(t.Context(), s.Reactor, "ws://"+s.Addr, nil, h)
		require.NoError(t, err)
		require.NoError(t, c.SendStream(websocket.Binary, func(w io.Writer) (err error) {
			for i := 0; i < size/piece && err == nil; i++ {
				_, err = w.Write(data)
			}
			return err
		}))
		require.NoError(t, receive(t, h.cause))
		assert.Less(t, least, int64(size/4))
	}
}

func TestSendStreamOfEverySize(t *testing.T) {
	s := serve(t, &websocket.Upgrader{Compress: true}, echo)
	for _, c := range []session{s.connect(t), s.connect(t, deflate), s.connect(t, deflate+"; server_max_window_bits=9")} {
		for _, size := range []int{0, 1, fragment, fragment + 1, 2 * fragment, 5*fragment + 7} {
			for _, piece := range []int{1000, fragment, 1 << 20} {
				msg := strings.Repeat("海", size/3) + filler(size%3)
				require.NoError(t, c.server.SendStream(websocket.Text, func(w io.Writer) error {
					for p := range slices.Chunk([]byte(msg), piece) {
						if n, err := w.Write(p); n != len(p) {
							return fmt.Errorf("wrote %d: %w", n, err)
						}
					}
					return nil
				}))
				c.expectMessage(text, msg)
			}
		}
	}
}

// pausedStream begins a message, and sends its last byte when finish is called.
func pausedStream(t *testing.T, c session) (finish func() error) {
	resume, result := make(chan struct{}), make(chan error, 1)
	go func() {
		result <- c.server.SendStream(websocket.Binary, func(w io.Writer) error {
			_, err := w.Write([]byte(filler(fragment) + "!"))
			<-resume
			return err
		})
	}()
	finish = sync.OnceValue(func() error { close(resume); return receive(t, result) })
	t.Cleanup(func() { _ = finish() })
	c.expect(bin, filler(fragment))
	return finish
}

func TestOtherMessagesFollowAStreamButPongsPass(t *testing.T) {
	var g websocket.Group
	c := members(t, &g, 1)[0]
	finish := pausedStream(t, c)
	require.NoError(t, c.server.Send(websocket.Text, []byte("sent")))
	require.NoError(t, g.Broadcast(websocket.Text, []byte("broadcast")))
	c.write(frame(fin|text, "echoed"), frame(ping, "1"))
	c.expect(pong, "1")

	require.NoError(t, c.server.Close(websocket.NormalClosure, ""))
	assert.ErrorIs(t, c.server.SendStream(websocket.Text, func(io.Writer) error { return nil }), net.ErrClosed)
	c.write(frame(ping, "2"))
	c.expect(pong, "2")
	require.NoError(t, finish())
	c.expect(fin|continuation, "!")
	for _, msg := range []string{"sent", "broadcast", "echoed"} {
		c.expect(fin|text, msg)
	}
	c.expectClose(websocket.NormalClosure)
	c.answerClose(websocket.NormalClosure)
}

func TestPeersCloseCutsAStreamAndWhatWaitsForIt(t *testing.T) {
	c := connectEcho(t)
	finish := pausedStream(t, c)
	require.NoError(t, c.server.Send(websocket.Binary, make([]byte, 64<<10))) // fills the backlog
	waiting := make(chan error)
	go func() { waiting <- c.server.Send(websocket.Text, nil) }()

	c.write(frame(closeOp, status(1000, "")))
	c.expectFailure(websocket.NormalClosure, endpoint.ErrUndelivered)
	assert.ErrorIs(t, receive(t, waiting), net.ErrClosed)
	assert.ErrorIs(t, finish(), net.ErrClosed)
}

func TestCauseOfACutStreamSaysEachThingOnce(t *testing.T) {
	c := connectEcho(t)
	pausedStream(t, c)
	c.server.Endpoint().Abort(assert.AnError)
	cause := c.ended()
	require.ErrorIs(t, cause, endpoint.ErrUndelivered)
	assert.Equal(t, 1, strings.Count(cause.Error(), assert.AnError.Error()), cause)
}

func TestHandlerThatWaitsBehindAStreamFreesItsPlaceInThePool(t *testing.T) {
	entered := make(chan struct{}, 2)
	s := setup{reactor: reactor.Config{Pool: pool.Config{Max: 1}}, onMessage: func(c *websocket.Conn, kind websocket.Kind, msg []byte) error {
		entered <- struct{}{}
		return c.Send(kind, msg)
	}}.serve(t, &websocket.Upgrader{})
	c, other := s.connect(t), s.connect(t)
	pausedStream(t, c)
	require.NoError(t, c.server.Send(websocket.Binary, make([]byte, 64<<10))) // fills the backlog
	c.write(frame(fin|text, "waits"))
	receive(t, entered)
	other.write(frame(fin|text, "served"))
	other.expect(fin|text, "served")
}

func TestMemberThatStreamsTooLongIsDropped(t *testing.T) {
	g := websocket.Group{Limit: 10_000}
	c := members(t, &g, 1)[0]
	pausedStream(t, c)
	for range 20 {
		require.NoError(t, g.Broadcast(websocket.Binary, make([]byte, 1000)))
	}
	assert.ErrorIs(t, c.ended(), endpoint.ErrSlowMember)
}

func TestFailedStreamClosesOnlyIfItHadBegun(t *testing.T) {
	s := serve(t, &websocket.Upgrader{}, echo)
	for cause, end := range map[error]func(io.Writer) error{
		assert.AnError:           func(io.Writer) error { return assert.AnError },
		websocket.ErrInvalidUTF8: func(w io.Writer) error { _, _ = w.Write([]byte("\xc3")); return nil },
	} {
		c := s.connect(t)
		send := func(size int) error {
			return c.server.SendStream(websocket.Text, func(w io.Writer) error {
				_, _ = io.WriteString(w, filler(size))
				return end(w)
			})
		}
		assert.ErrorIs(t, send(100), cause)
		assert.ErrorIs(t, send(fragment+1), cause)
		c.expect(text, filler(fragment))
		c.expectClose(websocket.InternalError)
		c.expectEnd()
		got := c.ended()
		assert.ErrorIs(t, got, cause)
		assert.ErrorIs(t, got, endpoint.ErrUndelivered)
	}

	c := s.connect(t)
	var kept io.Writer
	assert.Panics(t, func() {
		_ = c.server.SendStream(websocket.Text, func(w io.Writer) error {
			kept = w
			_, _ = io.WriteString(w, filler(fragment+1))
			panic("on purpose")
		})
	})
	c.expect(text, filler(fragment))
	c.expectClose(websocket.InternalError)
	_, err := kept.Write([]byte("late"))
	assert.ErrorContains(t, err, "only until")
}

func TestStreamsSendsAndBroadcastsNeverMix(t *testing.T) {
	s := serve(t, &websocket.Upgrader{Compress: true}, echo)
	for round := range 12 {
		c := s.connect(t, []string{deflate}[:round%2]...)
		var g websocket.Group
		require.NoError(t, g.Join(c.server))

		// Each sender numbers its messages, and goes round the three ways to send one.
		var accepted, received [4]int
		var closing atomic.Bool
		message := func(sender, i int) string { return fmt.Sprint(sender, " ", i, " ", filler(i%3*40_000)) }
		var senders sync.WaitGroup
		for sender := range accepted {
			senders.Go(func() {
				for i := 0; i < 60; i++ {
					var err error
					msg := []byte(message(sender, i))
					switch i % 3 {
					case 0:
						err = g.Broadcast(websocket.Text, msg)
						if closing.Load() {
							return // c may have left before this one, or after it
						}
					case 1:
						err = c.server.Send(websocket.Text, msg)
					case 2:
						err = c.server.SendStream(websocket.Text, func(w io.Writer) error { _, err := w.Write(msg); runtime.Gosched(); return err })
					}
					if err != nil {
						assert.ErrorIs(t, err, net.ErrClosed)
						return
					}
					accepted[sender]++
				}
			})
		}
		for n := 0; ; n++ {
			if n == 15*round {
				closing.Store(true)
				senders.Go(func() { assert.NoError(t, c.server.Close(websocket.NormalClosure, "")) })
			}
			op, msg := c.readMessage()
			if op|fin == closeOp {
				break
			}
			sender := int(msg[0] - '0')
			require.True(t, msg == message(sender, received[sender]), "%.20q after %v", msg, received)
			received[sender]++
		}
		c.answerClose(websocket.NormalClosure)
		senders.Wait()
		for sender := range accepted {
			assert.GreaterOrEqual(t, received[sender], accepted[sender])
		}
	}
}

func TestSendThatWouldWaitForItsOwnStreamFailsAndTheStreamGoesOn(t *testing.T) {
	c, big := connectEcho(t), filler(100_000)
	writeBig := func(w io.Writer) error {
		_, err := io.WriteString(w, big)
		return err
	}
	returned := make(chan error, 1)
	go func() {
		returned <- c.server.SendStream(websocket.Text, func(w io.Writer) error {
			assert.NoError(t, writeBig(w))
			assert.NoError(t, c.server.Send(websocket.Binary, []byte(big)), "the backlog has room")
			assert.ErrorContains(t, c.server.Send(websocket.Binary, nil), "would wait for that function")
			assert.ErrorContains(t, c.server.SendStream(websocket.Binary, writeBig), "would wait for that function")
			return writeBig(w)
		})
	}()
	c.expectMessage(text, big+big)
	c.expectMessage(bin, big)
	require.NoError(t, receive(t, returned))
}
