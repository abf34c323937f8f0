package websocket_test

import (
	"fmt"
	"io"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/memnet"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

type logLines chan string

func (l logLines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

// obedient does what a message says, and has no OnClose.
type obedient struct{}

func (obedient) OnMessage(c *websocket.Conn, _ websocket.Kind, msg []byte) error {
	switch string(msg) {
	case "close":
		return c.Close(websocket.NormalClosure, "")
	case "refuse":
		return endpoint.ErrBadMessage
	}
	return assert.AnError
}

type obedientStreams struct{ obedient }

func (obedientStreams) OnStream(_ *websocket.Conn, _ websocket.Kind, msg io.Reader) error {
	_, err := io.Copy(io.Discard, msg)
	return err
}

func TestEveryEndIsCountedAndLoggedAsWhatItIs(t *testing.T) {
	const soon = 50 * time.Millisecond
	streamed := frame(text, filler(200))
	for name, tc := range map[string]struct {
		sent         []byte
		fin, streams bool
		ping, stall  time.Duration
		reason       endpoint.Reason
		says         string
	}{
		"peer's close":     {sent: frame(closeOp, ""), reason: endpoint.ReasonOrderly},
		"bad text":         {sent: frame(fin|text, "\xff"), reason: endpoint.ReasonBadInput, says: "UTF-8"},
		"bad frame":        {sent: frame(fin|3, ""), reason: endpoint.ReasonBadInput, says: "protocol error"},
		"bad close frame":  {sent: frame(closeOp, "\x03"), reason: endpoint.ReasonBadInput, says: "half a status"},
		"bad compression":  {sent: frame(fin|compressed|bin, "\x07"), reason: endpoint.ReasonBadInput, says: "compressed"},
		"bad message":      {sent: frame(fin|text, "refuse"), reason: endpoint.ReasonBadInput, says: "bad message"},
		"too big":          {sent: streamed, reason: endpoint.ReasonBadInput, says: "too big"},
		"bad stream":       {sent: slices.Concat(streamed, frame(0, "\xff")), streams: true, reason: endpoint.ReasonBadInput, says: "UTF-8"},
		"cut message":      {sent: frame(text, "a"), fin: true, reason: endpoint.ReasonBadInput, says: "ended inside"},
		"no close frame":   {fin: true, reason: endpoint.ReasonPeerLost, says: "without a close frame"},
		"stalled message":  {sent: frame(text, "a"), stall: 4 * soon, reason: endpoint.ReasonTimeout, says: "stalled"},
		"stalled stream":   {sent: streamed, streams: true, stall: 4 * soon, reason: endpoint.ReasonTimeout, says: "stalled"},
		"unanswered close": {sent: frame(fin|text, "close"), reason: endpoint.ReasonTimeout, says: "close frame"},
		"unanswered ping":  {ping: soon, reason: endpoint.ReasonIdle, says: "ping"},
		"callback's error": {sent: frame(fin|text, "fail"), reason: endpoint.ReasonHandler, says: assert.AnError.Error()},
	} {
		runInFakeTime(t, name, func(t *testing.T) {
			var h websocket.Handler = obedient{}
			if tc.streams {
				h = obedientStreams{}
			}
			log := make(logLines, 16)
			r := newReactor(t, reactor.Config{Portable: true, Logger: slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
			u := &websocket.Upgrader{Compress: true, MaxMessage: 100, PingInterval: tc.ping, CloseTimeout: soon}
			s := listen(t, r, http1.Config{StallTimeout: tc.stall}.Protocol(u.Handler(h)), true)
			c := newClient(t, s.Dial(t)).upgrade(deflate)
			c.write(tc.sent)
			if tc.fin {
				require.NoError(t, c.conn.(*memnet.Conn).CloseWrite())
			}
			_, err := io.ReadAll(c.in)
			require.NoError(t, err)
			require.NoError(t, c.conn.Close())
			require.Eventually(t, func() bool { return r.Stats().Open == 0 }, patience, time.Millisecond)
			assert.EqualValues(t, 1, r.Stats().Closed[tc.reason], r.Stats().Closed)
			if tc.says != "" {
				assert.Contains(t, receive(t, log), tc.says)
			}
			assert.Empty(t, log)
		})
	}
}

func TestBadFrameWaitsForRepliesThatAreBeingMade(t *testing.T) {
	s := serve(t, &websocket.Upgrader{}, func(c *websocket.Conn, kind websocket.Kind, _ []byte) error {
		return c.Endpoint().Go(func() error {
			<-c.Endpoint().PeerDone()
			return c.Send(kind, []byte("reply"))
		})
	})
	for _, bad := range [][]byte{frame(fin|text, "\xff"), frame(closeOp, status(1000, "\xff"))} {
		c := s.connect(t)
		c.write(frame(fin|text, "request"), bad)
		c.expect(fin|text, "reply")
		c.expectFailure(websocket.InvalidPayload, websocket.ErrInvalidUTF8)
	}
}

func TestBadMessageWaitsForRepliesThatAreBeingMade(t *testing.T) {
	refusal := fmt.Errorf("%w: not JSON", endpoint.ErrBadMessage)
	s := setup{
		onMessage: func(c *websocket.Conn, kind websocket.Kind, msg []byte) error {
			if string(msg) != "request" {
				return refusal
			}
			return c.Endpoint().Go(func() error {
				<-c.Endpoint().PeerDone()
				return c.Send(kind, []byte("reply"))
			})
		},
		onStream: func(*websocket.Conn, websocket.Kind, io.Reader) error { return refusal },
	}.serve(t, &websocket.Upgrader{MaxMessage: 100})
	for _, bad := range []string{"short", filler(200)} {
		c := s.connect(t)
		c.write(frame(fin|text, "request"), frame(fin|text, bad), frame(fin|text, "request"))
		c.expect(fin|text, "reply")
		assert.Empty(t, c.expectFailure(websocket.InvalidPayload, refusal), "the error's text is not for the peer")
	}
}

func TestBadFrameWaitsForASendThatIsWaitingForRoom(t *testing.T) {
	c := connectEcho(t)
	big, waiting := fillOutput(t, c)
	c.write(frame(fin|text, "\xff"))
	receive(t, c.server.Endpoint().PeerDone())
	require.Eventually(t, func() bool { return c.server.Closing() }, patience, time.Millisecond)
	c.expect(fin|bin, big)
	require.NoError(t, receive(t, waiting))
	c.expect(fin|text, "waiting")
	c.expectFailure(websocket.InvalidPayload, websocket.ErrInvalidUTF8)
}

func TestCloseFrameThatMiddlewareRefusesEndsTheConnection(t *testing.T) {
	s := setup{onWrite: func(endpoint.Event) error { return assert.AnError }}.serve(t, &websocket.Upgrader{})
	for name, end := range map[string]func(c session){
		"our close":        func(c session) { require.NoError(t, c.server.Close(websocket.NormalClosure, "")) },
		"the peer's close": func(c session) { c.write(frame(closeOp, status(1000, ""))) },
		"a bad frame":      func(c session) { c.write(frame(fin|text, "\xff")) },
	} {
		t.Run(name, func(t *testing.T) {
			c := s.connect(t)
			end(c)
			c.expectEnd()
			assert.Error(t, c.ended())
		})
	}
}

func TestMessagesThatMiddlewareRefusesBehindAStreamAreNotLostInSilence(t *testing.T) {
	c := setup{onWrite: func(e endpoint.Event) error {
		if e.Msg[0] == fin|text {
			return assert.AnError
		}
		return e.Next()
	}}.serve(t, &websocket.Upgrader{}).connect(t)
	finish := pausedStream(t, c)
	require.NoError(t, c.server.Send(websocket.Text, []byte("accepted")))
	require.NoError(t, finish())
	c.expect(fin|continuation, "!")
	c.expectEnd()
	cause := c.ended()
	assert.ErrorIs(t, cause, endpoint.ErrUndelivered)
	assert.ErrorIs(t, cause, assert.AnError)
}
