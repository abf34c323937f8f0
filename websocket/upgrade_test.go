package websocket_test

import (
	"crypto/tls"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

// onBothFaces runs test against a native handler and an http.Handler. Each sets
// a cookie, upgrades, sends the subprotocol as its greeting, and echoes.
func onBothFaces(t *testing.T, u *websocket.Upgrader, test func(*testing.T, *endpointtest.Server)) {
	greet := func(c *websocket.Conn, err error) {
		if err != nil {
			assert.ErrorIs(t, err, websocket.ErrHandshake)
			return
		}
		_ = c.Send(websocket.Text, []byte(c.Subprotocol()))
	}
	for name, h := range map[string]http1.Handler{
		"native": http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
			w.AddHeader("Set-Cookie", "seen=1")
			greet(u.Upgrade(w, r, websocket.HandlerFunc(echo)))
		}),
		"std": http1.Std(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Set-Cookie", "seen=1")
			greet(u.UpgradeStd(w, websocket.HandlerFunc(echo)))
		})),
	} {
		t.Run(name, func(t *testing.T) { test(t, endpointtest.Start(t, http1.Protocol(h))) })
	}
}

func TestUpgradeKeepsFramesSentWithTheHandshake(t *testing.T) {
	onBothFaces(t, &websocket.Upgrader{}, func(t *testing.T, s *endpointtest.Server) {
		c := newClient(t, s.Dial(t))
		response := c.request(handshake + "Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n" + string(frame(fin|text, "early")))
		require.Equal(t, http.StatusSwitchingProtocols, response.StatusCode)
		response.Header.Del("Date")
		assert.Equal(t, http.Header{
			"Upgrade":              {"websocket"},
			"Connection":           {"Upgrade"},
			"Sec-Websocket-Accept": {"s3pPLMBiTxaQ9kYGzzhZRbK+xOo="},
			"Set-Cookie":           {"seen=1"},
		}, response.Header)
		c.expect(fin|text, "")
		c.expect(fin|text, "early")
	})
}

func TestHandshakeChecks(t *testing.T) {
	const key = "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
	swap := func(from, to string) string { return strings.Replace(handshake, from, to, 1) }
	origin := func(value string) string { return handshake + "Origin: " + value + "\r\n" }
	cases := []struct {
		name, head string
		status     int
		says       string
	}{
		{"any letter case", swap("Upgrade: websocket\r\nConnection: Upgrade", "UPGRADE: WebSocket\r\nconnection: upgrade"), 101, ""},
		{"token in a list", swap("Connection: Upgrade", "Connection: keep-alive,\tUpgrade"), 101, ""},
		{"token on a second line", swap("Connection:", "Connection: keep-alive\r\nConnection:"), 101, ""},
		{"same origin", origin("https://Server.Test"), 101, ""},
		{"allowed origin", origin("https://friend.test"), 101, ""},
		{"POST", swap("GET", "POST"), 405, "GET"},
		{"HTTP/1.0", swap("HTTP/1.1", "HTTP/1.0"), 400, "HTTP/1.1"},
		{"plain request", "GET / HTTP/1.1\r\nHost: server.test\r\n", 426, "Upgrade"},
		{"another upgrade", swap("websocket", "websockets"), 426, "Upgrade"},
		{"no connection token", swap("Connection: Upgrade", "Connection: no-upgrade"), 400, "Connection"},
		{"old version", swap("Version: 13", "Version: 8"), 426, "13"},
		{"a body", handshake + "Content-Length: 1000000\r\n", 400, "body"},
		{"no key", swap(key, ""), 400, "Key"},
		{"two keys", handshake + key, 400, "Key"},
		{"short key", swap("dGhlIHNhbXBsZSBub25jZQ==", "c2hvcnQ="), 400, "Key"},
		{"key not base64", swap("dGhl", "!!!!"), 400, "Key"},
		{"other site", origin("https://other.test"), 403, "Origin"},
		{"other port", origin("http://server.test:81"), 403, "Origin"},
		{"host as a prefix", origin("http://server.test.other.test"), 403, "Origin"},
		{"host as a user name", origin("http://server.test@other.test"), 403, "Origin"},
		{"opaque origin", origin("null"), 403, "Origin"},
		{"second origin", origin("http://server.test\r\nOrigin: http://other.test"), 403, "Origin"},
	}
	u := &websocket.Upgrader{AllowOrigin: func(origin string) bool { return origin == "https://friend.test" }}
	onBothFaces(t, u, func(t *testing.T, s *endpointtest.Server) {
		for _, tc := range cases {
			response := newClient(t, s.Dial(t)).request(tc.head + "\r\n")
			require.Equal(t, tc.status, response.StatusCode, tc.name)
			body, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			assert.Contains(t, string(body), tc.says, tc.name)
			if tc.status == http.StatusUpgradeRequired {
				assert.Equal(t, "13", response.Header.Get("Sec-WebSocket-Version"), tc.name)
			}
		}
	})
}

func TestOriginAndHostMaySpellTheDefaultPortDifferently(t *testing.T) {
	s := serve(t, &websocket.Upgrader{}, echo)
	for pair, status := range map[[2]string]int{
		{"https://shop.test", "shop.test:443"}:  101,
		{"https://shop.test:443", "shop.test"}:  101,
		{"HTTP://SHOP.test", "shop.test:80"}:    101,
		{"ws://shop.test", "shop.test:80"}:      101,
		{"wss://[::1]", "[::1]:443"}:            101,
		{"https://shop.test", "shop.test:"}:     101,
		{"http://shop.test:81", "shop.test:81"}: 101,
		{"https://shop.test", "shop.test:8443"}: 403,
		{"https://shop.test", "shop.test:80"}:   403,
		{"http://shop.test", "shop.test:443"}:   403,
		{"http://shop.test:443", "shop.test"}:   403,
		{"app://shop.test", "shop.test:80"}:     403,
	} {
		head := strings.Replace(handshake, "server.test", pair[1], 1) + "Origin: " + pair[0] + "\r\n\r\n"
		assert.Equal(t, status, newClient(t, s.Dial(t)).request(head).StatusCode, pair)
	}
}

type (
	wrongClose  struct{ websocket.HandlerFunc }
	wrongStream struct{ websocket.HandlerFunc }
	pointerPong struct{ websocket.HandlerFunc }
)

func (wrongClose) OnClose(*endpoint.Conn, error)              {}
func (wrongStream) OnStream(*websocket.Conn, io.Reader) error { return nil }
func (*pointerPong) OnPong(*websocket.Conn, []byte) error     { return nil }

func TestCallbackThatWouldNeverBeCalledIsAnError(t *testing.T) {
	for says, h := range map[string]websocket.Handler{
		"OnClose": wrongClose{echo}, "OnStream": wrongStream{echo}, "OnPong": pointerPong{echo}, "nil": nil,
	} {
		log := make(logLines, 16)
		r := newReactor(t, reactor.Config{Logger: slog.New(slog.NewTextHandler(log, nil))})
		connector, err := r.Listen("tcp", "127.0.0.1:0", http1.Protocol(new(websocket.Upgrader).Handler(h)))
		require.NoError(t, err)
		s := endpointtest.Server{Addr: connector.Addr().String()}
		c := newClient(t, s.Dial(t))
		assert.Equal(t, http.StatusInternalServerError, c.request(handshake+"\r\n").StatusCode)
		require.NoError(t, c.conn.Close())
		assert.Contains(t, receive(t, log), says)

		_, _, err = new(websocket.Dialer).Dial(t.Context(), r, "ws://"+s.Addr, nil, h)
		assert.ErrorContains(t, err, says)
	}
}

func TestOtherOriginsAreRefusedByDefault(t *testing.T) {
	onBothFaces(t, &websocket.Upgrader{}, func(t *testing.T, s *endpointtest.Server) {
		response := newClient(t, s.Dial(t)).request(handshake + "Origin: https://friend.test\r\n\r\n")
		assert.Equal(t, http.StatusForbidden, response.StatusCode)
	})
}

func TestServersPreferenceChoosesTheSubprotocol(t *testing.T) {
	onBothFaces(t, &websocket.Upgrader{Subprotocols: []string{"v2", "v1"}}, func(t *testing.T, s *endpointtest.Server) {
		for offer, want := range map[string]string{
			"v1, v2": "v2", "v0,v1": "v1", "v1\r\nSec-WebSocket-Protocol: v2": "v2", "V1, v22": "",
		} {
			c := newClient(t, s.Dial(t))
			response := c.request(handshake + "Sec-WebSocket-Protocol: " + offer + "\r\n\r\n")
			assert.Equal(t, want, response.Header.Get("Sec-WebSocket-Protocol"))
			c.expect(fin|text, want)
		}
	})
}

func TestUpgradeStdUnderAnotherServerSaysSo(t *testing.T) {
	w := httptest.NewRecorder()
	_, err := new(websocket.Upgrader).UpgradeStd(w, websocket.HandlerFunc(echo))
	assert.ErrorContains(t, err, "http1.Std")
	assert.Equal(t, http.StatusInternalServerError, w.Code)
}

func TestIdleTimeoutOfHTTPEndsAtTheUpgrade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := http1.Protocol(new(websocket.Upgrader).Handler(websocket.HandlerFunc(echo)))
		p.IdleTimeout = 200 * time.Millisecond
		s := endpointtest.Start(t, p)
		c := newClient(t, s.Dial(t)).upgrade()
		_, err := io.ReadAll(s.Dial(t)) // a younger HTTP connection times out
		require.NoError(t, err)
		c.write(frame(fin|text, "still here"))
		c.expect(fin|text, "still here")
	})
}

func TestOverTLS(t *testing.T) {
	certified := httptest.NewTLSServer(nil) // for its certificate
	certified.Close()
	p := http1.Protocol(new(websocket.Upgrader).Handler(websocket.HandlerFunc(echo)))
	p.TLS = &tls.Config{Certificates: certified.TLS.Certificates}
	roots := certified.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs

	conn := tls.Client(endpointtest.Start(t, p).Dial(t), &tls.Config{RootCAs: roots, ServerName: "127.0.0.1"})
	c := newClient(t, conn).upgrade()
	c.write(fragments(text, filler(100_000), 40_000), frame(closeOp, ""))
	c.expect(fin|text, filler(100_000))
	c.expect(closeOp, "")
	c.expectEnd()
}
