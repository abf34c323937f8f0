package websocket_test

import (
	"bufio"
	"compress/flate"
	"context"
	"crypto/sha1"
	"crypto/tls"
	"encoding/base64"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

// inbox is a client's handler.
type inbox struct {
	messages chan string
	cause    chan error
}

func newInbox() inbox { return inbox{make(chan string, 64), make(chan error, 1)} }

func (in inbox) OnClose(_ *websocket.Conn, cause error) { in.cause <- cause }
func (in inbox) OnMessage(_ *websocket.Conn, _ websocket.Kind, msg []byte) error {
	in.messages <- string(msg)
	return nil
}

const switching = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: {accept}\r\n"

// scripted is a server's side of one connection.
type scripted struct {
	net.Conn
	request *http.Request
}

// script answers one request with response, in which {accept} stands for the proof of its key.
func script(t testing.TB, response string) (addr string, accepted <-chan scripted) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	conns := make(chan scripted, 1)
	t.Cleanup(func() { l.Close() })
	go func() {
		conn, err := l.Accept()
		if err != nil {
			return
		}
		context.AfterFunc(t.Context(), func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(patience))
		request, err := http.ReadRequest(bufio.NewReader(conn))
		if err == nil {
			sum := sha1.Sum([]byte(request.Header.Get("Sec-WebSocket-Key") + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
			_, _ = io.WriteString(conn, strings.ReplaceAll(response, "{accept}", base64.StdEncoding.EncodeToString(sum[:])))
		}
		conns <- scripted{conn, request}
	}()
	return l.Addr().String(), conns
}

// read returns a frame that the client sent, unmasked.
func (s scripted) read(t *testing.T) (ws.Header, string) {
	h, err := ws.ReadHeader(s)
	require.NoError(t, err)
	require.True(t, h.Masked)
	payload, err := io.ReadAll(io.LimitReader(s, h.Length))
	require.NoError(t, err)
	ws.Cipher(payload, h.Mask, 0)
	return h, string(payload)
}

// serverFrame is frame without the mask.
func serverFrame(first byte, payload string) string {
	return string([]byte{first}) + string(ws.MustCompileFrame(ws.NewBinaryFrame([]byte(payload)))[1:])
}

func TestClientAndServerTalk(t *testing.T) {
	cert := testkit.NewCertificate(t, "127.0.0.1")
	trust := cert.Client()
	trust.ServerName, trust.NextProtos = "", []string{"h2"}
	for scheme, cfg := range map[string]http1.Config{"ws": {}, "WSS": {TLS: cert.Server()}} {
		for _, compress := range []bool{false, true} {
			s := setup{http: cfg}.serve(t, &websocket.Upgrader{Compress: true, Subprotocols: []string{"v2", "v1"}})
			d, in := &websocket.Dialer{Compress: compress, Subprotocols: []string{"v0", "v1"}, TLS: trust}, newInbox()
			ctx, cancel := context.WithCancel(t.Context())
			c, response, err := d.Dial(ctx, newReactor(t, reactor.Config{}), scheme+"://"+s.Addr, nil, in)
			cancel() // It bounds only the handshake.
			require.NoError(t, err)
			assert.Equal(t, 101, response.StatusCode)
			assert.Equal(t, "v1", c.Subprotocol())
			assert.Equal(t, compress, c.Compressed())

			for _, size := range []int{0, 125, 126, 65535, 65536, 1 << 20} {
				msg := []byte(filler(size))
				require.NoError(t, c.Send(websocket.Text, msg))
				require.True(t, string(msg) == filler(size), "the caller's slice is not masked")
				require.True(t, receive(t, in.messages) == filler(size))
			}
			require.NoError(t, c.Close(4000, "done"))
			require.NoError(t, receive(t, in.cause))
			other := receive(t, s.accepted)
			require.NoError(t, receive(t, other.cause))
			code, reason := other.server.CloseStatus()
			assert.Equal(t, status(4000, "done"), status(code, reason))
		}
	}
}

func TestHandlerMayDialThoughItIsThePoolsOnlyWorker(t *testing.T) {
	backend, in := serve(t, &websocket.Upgrader{}, echo), newInbox()
	reactors := make(chan *reactor.Reactor, 1)
	front := setup{reactor: reactor.Config{Pool: pool.Config{Max: 1}}, onMessage: func(_ *websocket.Conn, kind websocket.Kind, msg []byte) error {
		c, _, err := new(websocket.Dialer).Dial(t.Context(), <-reactors, "ws://"+backend.Addr, nil, in)
		if err != nil {
			return err
		}
		return c.Send(kind, msg)
	}}.serve(t, &websocket.Upgrader{})
	reactors <- front.Reactor
	front.connect(t).write(frame(fin|text, "relayed"))
	assert.Equal(t, "relayed", receive(t, in.messages))
}

func TestHandlerHasCallbacksExactlyIfDialSucceeds(t *testing.T) {
	s := endpointtest.Start(t, http1.Protocol(new(websocket.Upgrader).Handler(websocket.HandlerFunc(echo))))
	r, d := newReactor(t, reactor.Config{}), new(websocket.Dialer)
	var failed []inbox
	for i := range 300 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*5*time.Microsecond)
		in := newInbox()
		if c, _, err := d.Dial(ctx, r, "ws://"+s.Addr, nil, in); err != nil {
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			failed = append(failed, in)
		} else {
			require.NoError(t, c.Close(websocket.NormalClosure, ""))
			_ = receive(t, in.cause)
		}
		cancel()
	}
	require.NoError(t, r.Shutdown(t.Context()))
	for _, in := range failed {
		assert.Empty(t, in.cause)
	}
}

func TestClientChecksTheCertificate(t *testing.T) {
	s := setup{http: http1.Config{TLS: testkit.NewCertificate(t, "127.0.0.1").Server()}}.serve(t, &websocket.Upgrader{})
	_, _, err := new(websocket.Dialer).Dial(t.Context(), s.Reactor, "wss://"+s.Addr, nil, newInbox())
	assert.ErrorAs(t, err, new(*tls.CertificateVerificationError))
}

func TestRequestHasTheURLAndTheCallersHeaders(t *testing.T) {
	addr, accepted := script(t, switching+"Set-Cookie: seen=1\r\n\r\n")
	header := http.Header{"origin": {"https://shop.test"}, "Host": {"shop.test"}}
	_, response, err := new(websocket.Dialer).Dial(t.Context(), newReactor(t, reactor.Config{}), " ws://ann:p%40ss@"+addr+"/a b?q=x y#top\n", header, newInbox())
	require.NoError(t, err)
	assert.Equal(t, "seen=1", response.Header.Get("Set-Cookie"))
	request := receive(t, accepted).request
	user, password, _ := request.BasicAuth()
	assert.Equal(t, []string{"/a%20b?q=x%20y", "shop.test", "https://shop.test", "ann", "p@ss"},
		[]string{request.RequestURI, request.Host, request.Header.Get("Origin"), user, password})
	assert.NotContains(t, request.Header, "Sec-Websocket-Extensions")
	assert.Len(t, header, 2, "the caller's map is not changed")
}

func TestDialRefusesWhatWouldCorruptTheRequest(t *testing.T) {
	addr, _ := script(t, switching+"\r\n")
	r, url := newReactor(t, reactor.Config{}), "ws://"+addr
	for says, tc := range map[string]struct {
		url         string
		header      http.Header
		subprotocol string
	}{
		"ws:// or wss://":   {url: "ftp://" + addr},
		"and a host":        {url: "ws:///path"},
		"control character": {url: url + "/?secret\r\nX: y"},
		"X-Note":            {url: url, header: http.Header{"X-Note": {"secret\r\nX: y"}}},
		"bad name":          {url: url, header: http.Header{"bad name": {"a"}}},
		"Dialer's to set":   {url: url, header: http.Header{"Sec-WebSocket-Extensions": {"x"}}},
		"Host":              {url: url, header: http.Header{"Host": {"a b"}}},
		"subprotocol":       {url: url, subprotocol: "v1,v2"},
	} {
		d := websocket.Dialer{Subprotocols: strings.Fields(tc.subprotocol)}
		_, _, err := d.Dial(t.Context(), r, tc.url, tc.header, newInbox())
		require.ErrorContains(t, err, says)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestDialRefusesABadResponse(t *testing.T) {
	r := newReactor(t, reactor.Config{})
	swap := func(from, to string) string { return strings.Replace(switching, from, to, 1) + "\r\n" }
	extension := func(value string) string { return switching + "Sec-WebSocket-Extensions: " + value + "\r\n\r\n" }
	for response, says := range map[string]string{
		swap("websocket", "h2c"):                                  "Upgrade",
		swap("Connection: Upgrade", "Connection: close"):          "Connection",
		swap("{accept}", "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="):          "Accept",
		swap("101", "1x1"):                                        "malformed",
		switching + "Sec-WebSocket-Protocol: v9\r\n\r\n":          "v9",
		extension("x-other"):                                      "x-other",
		extension(deflate + ", " + deflate):                       deflate,
		extension(deflate + "; client_max_window_bits"):           deflate,
		extension(deflate + "; server_max_window_bits=7"):         deflate,
		"SSH-2.0-OpenSSH\r\n":                                     "not HTTP",
		switching + strings.Repeat("X: y\r\n", 1<<18):             "head is over",
		strings.Repeat("HTTP/1.1 103 Early Hints\r\n\r\n", 1<<16): "head is over",
	} {
		addr, _ := script(t, response)
		in := newInbox()
		_, _, err := (&websocket.Dialer{Compress: true}).Dial(t.Context(), r, "ws://"+addr, nil, in)
		assert.ErrorIs(t, err, websocket.ErrHandshake)
		assert.ErrorContains(t, err, says)
		assert.Empty(t, in.cause)
	}

	addr, _ := script(t, extension(deflate))
	_, _, err := new(websocket.Dialer).Dial(t.Context(), r, "ws://"+addr, nil, newInbox())
	assert.ErrorContains(t, err, "did not offer")
}

func TestRefusalComesWithItsStatusHeadersAndBody(t *testing.T) {
	t.Parallel()
	r := newReactor(t, reactor.Config{})
	for rest, want := range map[string]string{
		"Content-Length: 5\r\n\r\nlater":                            "later",
		"Transfer-Encoding: chunked\r\n\r\n5\r\nlater\r\n0\r\n\r\n": "later",
		"\r\nnever ends":        "never ends",
		"\r\n" + filler(10_000): filler(4096),
	} {
		addr, _ := script(t, "HTTP/1.1 429 Too Many Requests\r\nRetry-After: 3\r\n"+rest)
		_, response, err := new(websocket.Dialer).Dial(t.Context(), r, "ws://"+addr, nil, newInbox())
		require.ErrorIs(t, err, websocket.ErrHandshake)
		assert.ErrorContains(t, err, "429")
		assert.Equal(t, "3", response.Header.Get("Retry-After"))
		body, _ := io.ReadAll(response.Body)
		assert.Equal(t, want, string(body))
	}
}

func TestDialGivesUpOnASilentServer(t *testing.T) {
	addr, accepted := script(t, "HTTP/1.1 101")
	d := websocket.Dialer{HandshakeTimeout: 300 * time.Millisecond}
	_, _, err := d.Dial(t.Context(), newReactor(t, reactor.Config{}), "ws://"+addr, nil, newInbox())
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	_, err = receive(t, accepted).Read(make([]byte, 1))
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the socket is closed")
}

func TestFramesThatComeWithTheResponseAreKept(t *testing.T) {
	head := "HTTP/1.1 100 Continue\r\n\r\n" + strings.NewReplacer("\r\n", "\n", "websocket", "WebSocket").Replace(switching) + "\n"
	addr, accepted := script(t, head+serverFrame(fin|text, "early")+serverFrame(ping, "?")+serverFrame(closeOp, status(4000, "")))
	in := newInbox()
	_, _, err := new(websocket.Dialer).Dial(t.Context(), newReactor(t, reactor.Config{}), "ws://"+addr, nil, in)
	require.NoError(t, err)
	assert.Equal(t, "early", receive(t, in.messages))
	s := receive(t, accepted)
	first, payload := s.read(t)
	assert.Equal(t, "?", payload)
	second, payload := s.read(t)
	assert.Equal(t, status(4000, ""), payload)
	assert.NotEqual(t, first.Mask, second.Mask)
	assert.NoError(t, receive(t, in.cause))
}

func TestClientRefusesAMaskedFrame(t *testing.T) {
	addr, accepted := script(t, switching+"\r\n"+string(frame(fin|text, "masked")))
	in := newInbox()
	_, _, err := new(websocket.Dialer).Dial(t.Context(), newReactor(t, reactor.Config{}), "ws://"+addr, nil, in)
	require.NoError(t, err)
	_, payload := receive(t, accepted).read(t)
	assert.Equal(t, status(1002, ""), payload[:2])
	assert.ErrorIs(t, receive(t, in.cause), websocket.ErrProtocol)
}

// peeker reads only the start of a stream.
type peeker struct{ inbox }

func (p peeker) OnStream(_ *websocket.Conn, _ websocket.Kind, msg io.Reader) error {
	start := make([]byte, 10)
	_, err := io.ReadFull(msg, start)
	p.messages <- string(start)
	return err
}

func TestClientFollowsAServerThatKeepsItsContext(t *testing.T) {
	large := noise(100_000)
	messages := []string{large[:900], large[:900], large, large[len(large)-1000:], "", large[len(large)-20_000:][:1000]}
	var packed strings.Builder
	w, _ := flate.NewWriter(&packed, flate.BestCompression)
	response := switching + "Sec-WebSocket-Extensions: " + deflate + "; client_max_window_bits=9\r\n\r\n"
	for _, msg := range messages {
		packed.Reset()
		_, _ = io.WriteString(w, msg)
		require.NoError(t, w.Flush())
		response += serverFrame(fin|compressed|bin, packed.String()[:packed.Len()-4]) + serverFrame(fin|text, "plain")
	}
	addr, accepted := script(t, response)
	in := peeker{newInbox()}
	c, _, err := (&websocket.Dialer{Compress: true, MaxMessage: 1000}).Dial(t.Context(), newReactor(t, reactor.Config{}), "ws://"+addr, nil, in)
	require.NoError(t, err)
	messages[2] = large[:10]
	for i, msg := range messages {
		require.True(t, msg == receive(t, in.messages), i)
		require.Equal(t, "plain", receive(t, in.messages))
	}

	beyondWindow := strings.Repeat(noise(513), 4)
	require.NoError(t, c.Send(websocket.Binary, []byte(beyondWindow)))
	_, payload := receive(t, accepted).read(t)
	assert.True(t, payload == beyondWindow)
}

func TestClientsInAGroupMaskEachBroadcast(t *testing.T) {
	s := serve(t, &websocket.Upgrader{Compress: true}, echo)
	var g websocket.Group
	d, inboxes := &websocket.Dialer{Compress: true}, []inbox{newInbox(), newInbox()}
	for _, in := range inboxes {
		c, _, err := d.Dial(t.Context(), s.Reactor, "ws://"+s.Addr, nil, in)
		require.NoError(t, err)
		require.NoError(t, g.Join(c))
		receive(t, s.accepted)
	}
	raw := s.connect(t, deflate)
	require.NoError(t, g.Join(raw.server))
	for _, msg := range []string{"small", filler(100_000)} {
		require.NoError(t, g.Broadcast(websocket.Text, []byte(msg)))
		raw.expectMessage(text, msg)
		for _, in := range inboxes {
			assert.True(t, msg == receive(t, in.messages))
		}
	}
}

func TestClientPingsAndSaysGoingAway(t *testing.T) {
	addr, accepted := script(t, switching+"\r\n")
	in, r := newInbox(), newReactor(t, reactor.Config{})
	_, _, err := (&websocket.Dialer{PingInterval: 50 * time.Millisecond}).Dial(t.Context(), r, "ws://"+addr, nil, in)
	require.NoError(t, err)
	h, _ := receive(t, accepted).read(t)
	assert.Equal(t, ws.OpPing, h.OpCode)
	assert.ErrorIs(t, receive(t, in.cause), endpoint.ErrSilenceTimeout)

	s := serve(t, &websocket.Upgrader{}, echo)
	_, _, err = new(websocket.Dialer).Dial(t.Context(), r, "ws://"+s.Addr, nil, in)
	require.NoError(t, err)
	require.NoError(t, r.Shutdown(t.Context()))
	assert.NoError(t, receive(t, in.cause))
	code, _ := receive(t, s.accepted).server.CloseStatus()
	assert.Equal(t, websocket.GoingAway, code)
}
