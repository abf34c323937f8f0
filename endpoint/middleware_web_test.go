package endpoint_test

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

func TestMiddlewareSeesAllThatHTTPAndWebSocketSendOnASharedPort(t *testing.T) {
	page := strings.Repeat("page ", 40_000)
	each(t, func(t *testing.T, k Case) {
		var (
			upgrader      = websocket.Upgrader{Compress: true}
			room          websocket.Group
			open, written atomic.Int64
			cert          = testkit.NewCertificate(t)
		)
		mux := http.NewServeMux()
		mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, page) })
		mux.HandleFunc("/room", func(w http.ResponseWriter, _ *http.Request) {
			c, err := upgrader.UpgradeStd(w, websocket.HandlerFunc(func(_ *websocket.Conn, kind websocket.Kind, msg []byte) error {
				return room.Broadcast(kind, msg)
			}))
			if assert.NoError(t, err) {
				assert.NoError(t, room.Join(c))
			}
		})
		plain, secure := http1.Protocol(http1.Std(mux)), http1.Config{TLS: cert.Server()}.Protocol(http1.Std(mux))
		rig := k.Start(t, reactor.Config{}, endpoint.Protocol{
			Middleware: []endpoint.Middleware{func(_ *Conn, e Event) error {
				switch e.Kind {
				case endpoint.EventOpen:
					open.Add(1)
				case endpoint.EventClose:
					open.Add(-1)
				case endpoint.EventSend, endpoint.EventWrite:
					written.Add(int64(len(e.Msg)))
				default:
				}
				return e.Next()
			}},
			Open: func(c *Conn) (endpoint.Handler, error) {
				if first, _ := c.Peek(1); string(first) == "\x16" {
					return nil, c.Switch(secure)
				}
				return nil, c.Switch(plain)
			},
		})

		web := &http.Client{Transport: &http.Transport{TLSClientConfig: cert.Client(), ForceAttemptHTTP2: true}}
		for scheme, version := range map[string]int{"http://": 1, "https://": 2} {
			before := written.Load()
			response, err := web.Get(scheme + rig.Addr.String())
			require.NoError(t, err)
			drained(t, response.Body, []byte(page))
			require.NoError(t, response.Body.Close())
			assert.Equal(t, version, response.ProtoMajor)
			assert.Greater(t, written.Load()-before, int64(len(page)))
		}
		web.CloseIdleConnections()

		heard := make(chan string, 4)
		var member *websocket.Conn
		for scheme, dialer := range map[string]*websocket.Dialer{"ws://": {}, "wss://": {Compress: true, TLS: cert.Client()}} {
			var err error
			member, _, err = dialer.Dial(t.Context(), rig.Reactor, scheme+rig.Addr.String()+"/room", nil,
				websocket.HandlerFunc(func(_ *websocket.Conn, _ websocket.Kind, msg []byte) error { heard <- string(msg); return nil }))
			require.NoError(t, err)
		}
		testkit.Until(t, "both to join", func() bool { return room.Len() == 2 })
		before := written.Load()
		require.NoError(t, member.Send(websocket.Text, []byte(page)))
		for range 2 {
			assert.True(t, page == testkit.Receive(t, heard, "the broadcast"))
		}
		assert.Greater(t, written.Load()-before, int64(len(page)))
		require.NoError(t, rig.Shutdown())
		assert.Zero(t, open.Load())
	}, testkit.Accepted, testkit.Over(testkit.TCP))
}
