package websocket

import (
	"bytes"
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	coder "github.com/coder/websocket"
	gorilla "github.com/gorilla/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/interop/internal/harness"
	"github.com/wharf/wharf/websocket"
)

const patience = time.Minute

// messages crosses each length encoding, and the sizes at which the clients begin to fragment.
func messages() (all [][]byte) {
	for _, n := range []int{0, 1, 125, 126, 4097, 65535, 65536, 3 << 20} {
		all = append(all, []byte(strings.Repeat("海", n/3)+strings.Repeat("a", n%3)))
	}
	return all
}

func dialGorilla(t *testing.T, dialer gorilla.Dialer, url string) *gorilla.Conn {
	t.Helper()
	conn, _, err := dialer.DialContext(t.Context(), url, nil)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.NetConn().SetDeadline(time.Now().Add(patience)))
	return conn
}

func dialCoder(t *testing.T, url string, options *coder.DialOptions) (context.Context, *coder.Conn) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	conn, _, err := coder.Dial(ctx, url, options)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	conn.SetReadLimit(-1)
	return ctx, conn
}

func TestWsecho(t *testing.T) {
	server := harness.Example(t, "wsecho")
	url := "ws://" + server.Addr + "/any/path?q=1"

	t.Run("gorilla", func(t *testing.T) {
		conn := dialGorilla(t, gorilla.Dialer{EnableCompression: true}, url)
		var pong string
		conn.SetPongHandler(func(payload string) error { pong = payload; return nil })
		require.NoError(t, conn.WriteMessage(gorilla.PingMessage, []byte("there?")))
		for _, kind := range []int{gorilla.TextMessage, gorilla.BinaryMessage} {
			for _, msg := range messages() {
				require.NoError(t, conn.WriteMessage(kind, msg))
				gotKind, got, err := conn.ReadMessage()
				require.NoError(t, err)
				require.True(t, gotKind == kind && bytes.Equal(got, msg), "%d bytes", len(msg))
			}
		}
		assert.Equal(t, "there?", pong)

		require.NoError(t, conn.WriteMessage(gorilla.CloseMessage, gorilla.FormatCloseMessage(4321, "done")))
		_, _, err := conn.ReadMessage()
		assert.True(t, gorilla.IsCloseError(err, 4321), err)
	})

	t.Run("coder", func(t *testing.T) {
		ctx, conn := dialCoder(t, url, &coder.DialOptions{CompressionMode: coder.CompressionContextTakeover})
		for _, kind := range []coder.MessageType{coder.MessageText, coder.MessageBinary} {
			for _, msg := range messages() {
				require.NoError(t, conn.Write(ctx, kind, msg))
				gotKind, got, err := conn.Read(ctx)
				require.NoError(t, err)
				require.True(t, gotKind == kind && bytes.Equal(got, msg), "%d bytes", len(msg))
			}
		}
		require.NoError(t, conn.Ping(conn.CloseRead(ctx)))
		require.NoError(t, conn.Close(coder.StatusNormalClosure, "done"))
	})

	t.Run("SIGTERM says going away", func(t *testing.T) {
		g := dialGorilla(t, gorilla.Dialer{}, url)
		ctx, c := dialCoder(t, url, nil)
		gorillaErr, coderErr := make(chan error, 1), make(chan error, 1)
		go func() { _, _, err := g.ReadMessage(); g.Close(); gorillaErr <- err }()
		go func() { _, _, err := c.Read(ctx); coderErr <- err }()
		server.Stop(t)
		assert.True(t, gorilla.IsCloseError(<-gorillaErr, gorilla.CloseGoingAway))
		assert.Equal(t, coder.StatusGoingAway, coder.CloseStatus(<-coderErr))
	})
}

func TestBothClientsInOneGroup(t *testing.T) {
	upgrader := &websocket.Upgrader{Subprotocols: []string{"v2", "v1"}, MaxMessage: 100}
	var group websocket.Group
	relay := websocket.HandlerFunc(func(_ *websocket.Conn, kind websocket.Kind, msg []byte) error {
		return group.Broadcast(kind, msg)
	})
	s := endpointtest.Start(t, http1.Protocol(http1.Std(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if c, err := upgrader.UpgradeStd(w, relay); err == nil {
			assert.NoError(t, group.Join(c))
		}
	}))))
	url := "ws://" + s.Addr

	g := dialGorilla(t, gorilla.Dialer{Subprotocols: []string{"v1", "v2"}}, url)
	ctx, c := dialCoder(t, url, &coder.DialOptions{Subprotocols: []string{"v1"}})
	assert.Equal(t, "v2", g.Subprotocol())
	assert.Equal(t, "v1", c.Subprotocol())
	require.Eventually(t, func() bool { return group.Len() == 2 }, patience, time.Millisecond)

	require.NoError(t, g.WriteMessage(gorilla.TextMessage, []byte("to all")))
	_, got, err := c.Read(ctx)
	require.NoError(t, err)
	assert.Equal(t, "to all", string(got))
	_, got, err = g.ReadMessage()
	require.NoError(t, err)
	assert.Equal(t, "to all", string(got))

	require.NoError(t, c.Write(ctx, coder.MessageBinary, make([]byte, 101)))
	_, _, err = c.Read(ctx)
	assert.Equal(t, coder.StatusMessageTooBig, coder.CloseStatus(err))

	_, response, err := new(gorilla.Dialer).Dial(url, http.Header{"Origin": {"https://other.test"}})
	require.ErrorIs(t, err, gorilla.ErrBadHandshake)
	assert.Equal(t, http.StatusForbidden, response.StatusCode)
}
