package websocket_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

func switchTo(u *websocket.Upgrader, p endpoint.Protocol) http1.Handler {
	return http1.HandlerFunc(func(w *http1.Response, r *http1.Request) { _, _ = u.Switch(w, r, p) })
}

// carried is both sides of a connection that has been switched to another protocol.
type carried struct {
	*client
	rig    *testkit.Rig
	peer   *testkit.Peer
	server *endpoint.Conn
	cause  chan error
}

type carriedHandler struct {
	endpoint.Handler
	cause chan error
}

func (h carriedHandler) OnClose(_ *endpoint.Conn, cause error) { h.cause <- cause }

// connectCarried sends early together with the handshake. If p has no handler, it echoes.
func connectCarried(t *testing.T, k testkit.Case, u *websocket.Upgrader, p endpoint.Protocol, early ...[]byte) carried {
	h := carriedHandler{p.Handler, make(chan error, 1)}
	if h.Handler == nil {
		h.Handler = endpoint.HandlerFunc(testkit.Echo)
	}
	opened := make(chan *endpoint.Conn, 1)
	p.Handler = nil
	p.Open = func(c *endpoint.Conn) (endpoint.Handler, error) {
		opened <- c
		return h, nil
	}
	rig := k.Start(t, reactor.Config{}, http1.Protocol(switchTo(u, p)))
	peer := rig.Peer()
	c := newClient(t, peer)
	require.Equal(t, http.StatusSwitchingProtocols, c.request(handshake+"\r\n"+string(slices.Concat(early...))).StatusCode)
	return carried{c, rig, peer, receive(t, opened), h.cause}
}

// eachCarried runs over every transport, with and without TLS.
func eachCarried(t *testing.T, p endpoint.Protocol, test func(*testing.T, carried)) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) { test(t, connectCarried(t, k, new(websocket.Upgrader), p)) }, testkit.Accepted)
}

// expectStream reads binary messages until they have brought want.
func (c carried) expectStream(want string) {
	c.t.Helper()
	var got strings.Builder
	for got.Len() < len(want) {
		first, payload := c.read()
		require.EqualValues(c.t, fin|bin, first, "payload %.60q", payload)
		got.WriteString(payload)
	}
	require.True(c.t, want == got.String(), "want %.60q, got %.60q", want, got.String())
}

// expectEnding reads the close frame and the end of the stream, and returns the cause.
func (c carried) expectEnding(code websocket.Code) error {
	c.t.Helper()
	c.expectClose(code)
	c.expectEnd()
	return receive(c.t, c.cause)
}

var lines = endpoint.Protocol{Codec: codec.Lines(1000)}

func TestCarriedInputIgnoresMessageBoundaries(t *testing.T) {
	long := strings.Repeat("x", 300)
	frames := [][]byte{
		frame(fin|bin, "one\ntw"), frame(fin|bin, ""), frame(text, "o\n\xc3"), frame(pong, "unasked"),
		frame(fin|continuation, "\xa9\n"), frame(fin|bin, long+"\n"),
	}
	eachCarried(t, lines, func(_ *testing.T, c carried) {
		for _, size := range []int{1, 2, 3, 7, 1000} {
			c.chop(size, frames...)
			c.expectStream("one\ntwo\né\n" + long + "\n")
		}
	})
}

func TestFramesBehindTheHandshakeAreCarried(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		second := frame(fin|bin, "second\n")
		c := connectCarried(t, k, new(websocket.Upgrader), lines, frame(ping, "early"), frame(fin|bin, "first\n"), second[:8])
		c.expect(pong, "early")
		c.expectStream("first\n")
		c.write(second[8:])
		c.expectStream("second\n")
	}, testkit.Accepted)
}

func TestCarrierAnswersEachPing(t *testing.T) {
	eachCarried(t, lines, func(_ *testing.T, c carried) {
		for _, size := range []int{1, 100, 1000} {
			c.chop(size, frame(ping, ""), frame(ping, filler(125)), frame(ping, "third"))
			c.expect(pong, "")
			c.expect(pong, filler(125))
			c.expect(pong, "third")
		}
	})
}

func TestCarrierKeepsOnlyTheLatestPongForAPeerThatDoesNotRead(t *testing.T) {
	arrived := make(chan struct{}, 1)
	p := endpoint.Protocol{Handler: endpoint.HandlerFunc(func(*endpoint.Conn, []byte) error {
		arrived <- struct{}{}
		return nil
	})}
	eachCarried(t, p, func(t *testing.T, c carried) {
		c.write(bytes.Repeat(frame(ping, filler(125)), 20_000), frame(ping, "last"), frame(fin|bin, "x"))
		receive(t, arrived)
		assert.Less(t, c.server.Pending(), int64(300<<10))
		for payload := ""; payload != "last"; {
			_, payload = c.read()
		}
	})
}

func TestCloseFrameEndsCarriedInputAfterTheReplies(t *testing.T) {
	eachCarried(t, lines, func(t *testing.T, c carried) {
		c.write(frame(fin|bin, "one\nlast\n"), frame(closeOp, status(4000, "done")), frame(fin|bin, "ignored\n"))
		c.expectStream("one\nlast\n")
		assert.NoError(t, c.expectEnding(4000))
	})
}

func TestPeerMayLeaveWithoutWaitingForOurCloseFrame(t *testing.T) {
	eachCarried(t, lines, func(t *testing.T, c carried) {
		c.write(frame(fin|bin, "one\n"))
		c.expectStream("one\n")
		// A Unix socket says only that something was left unread, which might have been a reply.
		// So there the frame must not arrive before the peer has left.
		if unix, ok := c.peer.Raw.(*net.UnixConn); ok {
			require.NoError(t, unix.CloseRead())
		}
		c.write(frame(closeOp, status(1000, "")))
		require.NoError(t, c.conn.Close())
		assert.NoError(t, receive(t, c.cause))
	})
}

func TestCarriedRepliesOfGoAndBroadcastsAreFramed(t *testing.T) {
	p := endpoint.Protocol{Codec: lines.Codec, Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, msg []byte) error {
		return c.Go(func() error { return c.Send(msg) })
	})}
	eachCarried(t, p, func(t *testing.T, c carried) {
		var g endpoint.Group
		require.NoError(t, g.Join(c.server))
		require.NoError(t, g.Broadcast([]byte("news")))
		c.write(frame(fin|bin, "asked\n"), frame(closeOp, status(1000, "")))
		c.expectStream("news\nasked\n")
		assert.NoError(t, c.expectEnding(websocket.NormalClosure))
	})
}

func TestCarriedCloseSendsACloseFrameAfterTheOutput(t *testing.T) {
	eachCarried(t, lines, func(t *testing.T, c carried) {
		bulk := noise(1 << 20)
		_, err := c.server.WriteString(bulk)
		require.NoError(t, err)
		require.NoError(t, c.server.Close())
		c.expectStream(bulk)
		assert.NoError(t, c.expectEnding(websocket.NormalClosure))
	})
}

func TestCarriedInputGoesOnAfterCloseWrite(t *testing.T) {
	got := make(chan string, 64)
	p := endpoint.Protocol{Codec: lines.Codec, Handler: endpoint.HandlerFunc(func(_ *endpoint.Conn, msg []byte) error {
		got <- string(msg)
		return nil
	})}
	eachCarried(t, p, func(t *testing.T, c carried) {
		require.NoError(t, c.server.CloseWrite())
		c.expectClose(websocket.NormalClosure)
		c.write(frame(ping, ""), frame(fin|bin, "late\n"), frame(closeOp, ""))
		assert.Equal(t, "late", receive(t, got))
		c.expectEnd()
		assert.NoError(t, receive(t, c.cause))
	})
}

func TestShutdownLetsACarriedFrameFinishAndSaysGoingAway(t *testing.T) {
	eachCarried(t, lines, func(t *testing.T, c carried) {
		both := frame(fin|bin, "one\ntwo\n")
		c.write(both[:len(both)-2])
		c.expectStream("one\n")
		done := testkit.Async(c.rig.Shutdown)
		<-c.server.ShutdownStarted()
		c.write(both[len(both)-2:])
		c.expectStream("two\n")
		assert.NoError(t, c.expectEnding(websocket.GoingAway))
		assert.NoError(t, receive(t, done))
	})
}

func TestShutdownGoesOnOnceAFrameWithNoInputIsWhole(t *testing.T) {
	for name, frames := range map[string][]byte{
		"control frame":  slices.Concat(frame(fin|bin, "one\n"), frame(pong, "unasked")),
		"empty message":  slices.Concat(frame(fin|bin, "one\n"), frame(fin|bin, "")),
		"empty fragment": slices.Concat(frame(bin, "one\n"), frame(fin|continuation, "")),
	} {
		t.Run(name, func(t *testing.T) {
			testkit.InFakeTime(t, func(t *testing.T, k testkit.Case) {
				c := connectCarried(t, k, new(websocket.Upgrader), lines)
				c.write(frames[:len(frames)-2])
				c.expectStream("one\n")
				done := testkit.Async(c.rig.Shutdown)
				time.Sleep(100 * time.Millisecond) // The shutdown has reached the connection by then.
				began := time.Now()
				c.write(frames[len(frames)-2:])
				c.expectClose(websocket.GoingAway)
				assert.Less(t, time.Since(began), 100*time.Millisecond)
				c.expectEnd()
				assert.NoError(t, receive(t, done))
			}, testkit.Accepted)
		})
	}
}

func TestCarriedStreamThatEndsWithoutACloseFrame(t *testing.T) {
	for name, tc := range map[string]struct {
		tail  []byte
		code  websocket.Code
		cause error
	}{
		"between frames":   {nil, websocket.NormalClosure, nil},
		"in a header":      {frame(fin|bin, "two\n")[:3], websocket.ProtocolError, endpoint.ErrTruncated},
		"in a payload":     {frame(fin|bin, "two\n")[:8], websocket.ProtocolError, endpoint.ErrTruncated},
		"in a message":     {frame(bin, ""), websocket.ProtocolError, endpoint.ErrTruncated},
		"in a codec frame": {frame(fin|bin, "tw"), websocket.ProtocolError, endpoint.ErrTruncated},
	} {
		t.Run(name, func(t *testing.T) {
			eachCarried(t, lines, func(t *testing.T, c carried) {
				c.write(frame(fin|bin, "one\n"), tc.tail)
				c.peer.HalfClose()
				c.expectStream("one\n")
				assert.ErrorIs(t, c.expectEnding(tc.code), tc.cause)
			})
		})
	}
}

func TestBadCarrierFrameClosesAfterEarlierReplies(t *testing.T) {
	for why, tc := range map[string]struct {
		bad  []byte
		code websocket.Code
	}{
		"must mask":          {[]byte{fin | bin, 0}, websocket.ProtocolError},
		"reserved bit":       {frame(fin|compressed|bin, "x"), websocket.ProtocolError},
		"continuation of no": {frame(fin|continuation, "x"), websocket.ProtocolError},
		"more than 125":      {frame(ping, filler(126)), websocket.ProtocolError},
		"half a status":      {frame(closeOp, "x"), websocket.ProtocolError},
		"not valid UTF-8":    {frame(fin|text, "\xff\n"), websocket.InvalidPayload},
		"inside a character": {frame(fin|text, "\xc3"), websocket.InvalidPayload},
	} {
		t.Run(why, func(t *testing.T) {
			eachCarried(t, lines, func(t *testing.T, c carried) {
				c.write(frame(fin|bin, "one\n"), tc.bad, frame(fin|bin, "two\n"))
				c.expectStream("one\n")
				assert.ErrorContains(t, c.expectEnding(tc.code), why)
			})
		})
	}
}

func TestCarriedProtocolHasItsOwnTimeouts(t *testing.T) {
	testkit.InFakeTime(t, func(t *testing.T, k testkit.Case) {
		c := connectCarried(t, k, new(websocket.Upgrader), endpoint.Protocol{FrameTimeout: time.Second})
		c.write(frame(fin|bin, "stalled")[:3])
		assert.ErrorIs(t, c.expectEnding(websocket.PolicyViolation), endpoint.ErrFrameTimeout)
		c = connectCarried(t, k, new(websocket.Upgrader), endpoint.Protocol{IdleTimeout: time.Second})
		assert.ErrorIs(t, c.expectEnding(websocket.GoingAway), endpoint.ErrIdleTimeout)
	}, testkit.Accepted)
}

func TestCarriedOutputHasBackPressure(t *testing.T) {
	eachCarried(t, endpoint.Protocol{}, func(t *testing.T, c carried) {
		piece, taken := noise(10_000), 0
		for ; c.server.TrySend([]byte(piece)) == nil; taken++ {
			require.Less(t, taken, 10_000)
		}
		assert.Less(t, c.server.Pending(), int64(100<<10))
		flushed := testkit.Async(func() error { return c.server.Flush(t.Context()) })
		c.expectStream(strings.Repeat(piece, taken))
		assert.NoError(t, receive(t, flushed))
	})
}

func TestCarriedHandlerCanPeekReadAndSendFile(t *testing.T) {
	body, path := noise(300_000), filepath.Join(testkit.TempDir(t), "file")
	require.NoError(t, os.WriteFile(path, []byte(body), 0o600))
	p := endpoint.Protocol{Codec: lines.Codec, Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, _ []byte) error {
		head, err := c.Peek(10)
		if err != nil || string(head) != body[:10] {
			return errors.Join(errors.New("wrong head"), err)
		}
		if _, err := io.CopyN(c, c, int64(len(body))); err != nil {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		return c.SendFile(file, 0, int64(len(body)))
	})}
	eachCarried(t, p, func(t *testing.T, c carried) {
		poured := c.peer.Pour(slices.Concat(frame(fin|bin, "put\n"+body[:3]), fragments(bin, body[3:], 70_000)))
		c.expectStream(body + body)
		assert.NoError(t, receive(t, poured))
		assert.Greater(t, c.server.Received(), uint64(len(body)))
		assert.Greater(t, c.server.Sent(), uint64(2*len(body)))
	})
}

func TestTextOutputNeverSplitsACharacterBetweenMessages(t *testing.T) {
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		c := connectCarried(t, k, &websocket.Upgrader{TextOutput: true}, endpoint.Protocol{})
		c.write(frame(fin|bin, "caf\xc3"))
		c.expect(text, "caf\xc3")
		c.write(frame(fin|bin, "\xa9"))
		c.expect(fin|continuation, "\xa9")
		c.write(frame(fin|bin, "tea"))
		c.expect(fin|text, "tea")
		c.write(frame(fin|bin, "\xff"))
		assert.ErrorIs(t, receive(t, c.cause), websocket.ErrInvalidUTF8)
	}, testkit.Accepted)
}

func TestCarriedConnectionRefusesDetachAndStartTLS(t *testing.T) {
	eachCarried(t, lines, func(t *testing.T, c carried) {
		require.NoError(t, c.server.Do(func() error {
			_, err := c.server.Detach()
			assert.ErrorIs(t, err, errors.ErrUnsupported)
			assert.ErrorContains(t, c.server.StartTLS(new(tls.Config)), "TLS")
			return c.server.Send([]byte("still here"))
		}))
		c.expectStream("still here\n")
	})
}

func TestSwitchToAFaultyProtocolClosesWithTheError(t *testing.T) {
	failed := make(chan error, 1)
	s := endpointtest.Start(t, http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		_, err := new(websocket.Upgrader).Switch(w, r, endpoint.Protocol{})
		failed <- err
	})))
	c := newClient(t, s.Dial(t)).upgrade()
	c.expectClose(websocket.InternalError)
	c.expectEnd()
	assert.ErrorContains(t, receive(t, failed), "Protocol.Handler")
}

func TestDialedProtocolReachesATCPServerThroughWSSAndPipe(t *testing.T) {
	backend := endpointtest.Start(t, endpoint.Protocol{Handler: endpoint.HandlerFunc(testkit.Echo)})
	r, accepted := newReactor(t, reactor.Config{}), make(chan *endpoint.Conn, 1)
	bridge := endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		accepted <- c
		other, err := r.Dial(c.Context(), "tcp", backend.Addr, endpoint.Protocol{})
		if err != nil {
			return nil, err
		}
		return nil, endpoint.Pipe(c, other)
	}}
	serverTLS, clientTLS := endpointtest.TLS(t)
	upgrader := websocket.Upgrader{Subprotocols: []string{"mqtt"}, Compress: true}
	connector, err := r.Listen("tcp", "127.0.0.1:0", http1.Config{TLS: serverTLS}.Protocol(switchTo(&upgrader, bridge)))
	require.NoError(t, err)
	url := "wss://" + connector.Addr().String()

	var got bytes.Buffer
	h := carriedHandler{endpoint.HandlerFunc(func(_ *endpoint.Conn, msg []byte) error {
		_, err := got.Write(msg)
		return err
	}), make(chan error, 1)}
	dialer := websocket.Dialer{Subprotocols: []string{"stomp", "mqtt"}, Compress: true, TLS: clientTLS}
	_, response, err := dialer.DialProtocol(t.Context(), r, url, http.Header{"Origin": {"https://other.test"}}, endpoint.Protocol{Handler: h})
	require.ErrorIs(t, err, websocket.ErrHandshake)
	assert.Equal(t, http.StatusForbidden, response.StatusCode)

	c, response, err := dialer.DialProtocol(t.Context(), r, url, nil, endpoint.Protocol{Handler: h})
	require.NoError(t, err)
	assert.Equal(t, "mqtt", response.Header.Get("Sec-WebSocket-Protocol"))
	assert.Empty(t, response.Header.Get("Sec-WebSocket-Extensions"))
	server := receive(t, accepted)
	assert.Equal(t, c.LocalAddr().String(), server.RemoteAddr().String())
	for _, end := range []*endpoint.Conn{c, server} {
		state, _ := end.TLSState()
		assert.True(t, state.HandshakeComplete)
	}
	bulk := noise(4 << 20)
	_, err = c.WriteString(bulk)
	require.NoError(t, err)
	require.NoError(t, c.CloseWrite())
	require.NoError(t, receive(t, h.cause))
	assert.True(t, bulk == got.String(), "got %d bytes", got.Len())
}

func TestDialProtocolReturnsTheErrorOfOpen(t *testing.T) {
	s := endpointtest.Start(t, http1.Protocol(switchTo(new(websocket.Upgrader), endpoint.Protocol{Handler: endpoint.HandlerFunc(testkit.Echo)})))
	p := endpoint.Protocol{Open: func(*endpoint.Conn) (endpoint.Handler, error) { return nil, os.ErrPermission }}
	_, _, err := new(websocket.Dialer).DialProtocol(t.Context(), s.Reactor, "ws://"+s.Addr, nil, p)
	assert.ErrorIs(t, err, os.ErrPermission)
}
