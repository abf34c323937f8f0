package websocket

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	coder "github.com/coder/websocket"
	gorilla "github.com/gorilla/websocket"
	"github.com/lxzan/gws"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

// compressible adds text that compresses only somewhat, and twice, which a peer with context takeover would notice.
func compressible() [][]byte {
	random, text := rand.New(rand.NewPCG(1, 2)), []byte(nil)
	for len(text) < 2<<20 {
		text = fmt.Appendf(text, `{"id":%d,"name":"crane %d"},`, random.IntN(1e6), random.IntN(100))
	}
	return append(messages(), text[:5000], text[:5000], text)
}

func receive[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("timed out")
	}
	return value
}

// streamingEcho sends a message over 1 MiB back in fragments. It reads all of it first, since these clients write before they read.
type streamingEcho struct{}

func (streamingEcho) OnMessage(c *websocket.Conn, kind websocket.Kind, msg []byte) error {
	return c.Send(kind, msg)
}

func (streamingEcho) OnStream(c *websocket.Conn, kind websocket.Kind, msg io.Reader) error {
	all, err := io.ReadAll(msg)
	if err != nil {
		return err
	}
	return c.SendStream(kind, func(w io.Writer) error { _, err := w.Write(all); return err })
}

// gwsRelay passes messages to a channel, or without one sends them back.
type gwsRelay struct {
	gws.BuiltinEventHandler
	to chan []byte
}

func (r gwsRelay) OnMessage(c *gws.Conn, m *gws.Message) {
	defer m.Close()
	if r.to != nil {
		r.to <- bytes.Clone(m.Bytes())
	} else {
		_ = c.WriteMessage(m.Opcode, m.Bytes())
	}
}

// gwsDeflate asks for context takeover, and for a window of that many bits.
func gwsDeflate(bits int) gws.PermessageDeflate {
	return gws.PermessageDeflate{
		Enabled: true, PoolSize: 1, ServerContextTakeover: true, ClientContextTakeover: true, ServerMaxWindowBits: bits, ClientMaxWindowBits: bits,
	}
}

func TestClientsCompressAndStreamWithOurServer(t *testing.T) {
	coderClient := func(mode coder.CompressionMode) func(*testing.T, string) func([]byte) []byte {
		return func(t *testing.T, url string) func([]byte) []byte {
			ctx, conn := dialCoder(t, url, &coder.DialOptions{CompressionMode: mode})
			return func(msg []byte) []byte {
				require.NoError(t, conn.Write(ctx, coder.MessageText, msg))
				_, got, err := conn.Read(ctx)
				require.NoError(t, err)
				return got
			}
		}
	}
	gwsClient := func(bits int) func(*testing.T, string) func([]byte) []byte {
		return func(t *testing.T, url string) func([]byte) []byte {
			relay := gwsRelay{to: make(chan []byte, 1)}
			conn, _, err := gws.NewClient(relay, &gws.ClientOption{Addr: url, PermessageDeflate: gwsDeflate(bits)})
			require.NoError(t, err)
			t.Cleanup(func() { conn.NetConn().Close() })
			go conn.ReadLoop()
			return func(msg []byte) []byte {
				require.NoError(t, conn.WriteMessage(gws.OpcodeText, msg))
				return receive(t, relay.to)
			}
		}
	}
	for name, dial := range map[string]func(t *testing.T, url string) (exchange func([]byte) []byte){
		"gorilla": func(t *testing.T, url string) func([]byte) []byte {
			conn := dialGorilla(t, gorilla.Dialer{EnableCompression: true}, url)
			return func(msg []byte) []byte {
				require.NoError(t, conn.WriteMessage(gorilla.TextMessage, msg))
				_, got, err := conn.ReadMessage()
				require.NoError(t, err)
				return got
			}
		},
		"coder":                   coderClient(coder.CompressionNoContextTakeover),
		"coder, context takeover": coderClient(coder.CompressionContextTakeover),
		"gws":                     gwsClient(15),
		"gws, small window":       gwsClient(9),
	} {
		t.Run(name, func(t *testing.T) {
			s := endpointtest.Start(t, http1.Protocol((&websocket.Upgrader{Compress: true}).Handler(streamingEcho{})))
			exchangeCompressed(t, s.Reactor, dial(t, "ws://"+s.Addr))
		})
	}
}

// exchangeCompressed has every message echoed, and checks by r's counts that both sides compressed.
func exchangeCompressed(t *testing.T, r *reactor.Reactor, exchange func([]byte) []byte) {
	var total uint64
	for _, msg := range compressible() {
		require.True(t, bytes.Equal(msg, exchange(msg)), "%d bytes", len(msg))
		total += uint64(len(msg))
	}
	assert.Less(t, r.Stats().Sent, total/4)
	assert.Less(t, r.Stats().Received, total/4)
}

// inbox is our client's handler.
type inbox struct {
	messages chan []byte
	cause    chan error
}

func (in inbox) OnClose(_ *websocket.Conn, cause error) { in.cause <- cause }

func (in inbox) OnMessage(_ *websocket.Conn, _ websocket.Kind, msg []byte) error {
	in.messages <- bytes.Clone(msg)
	return nil
}

func (in inbox) OnStream(_ *websocket.Conn, _ websocket.Kind, msg io.Reader) error {
	all, err := io.ReadAll(msg)
	in.messages <- all
	return err
}

func gorillaServer(w http.ResponseWriter, r *http.Request) {
	conn, err := (&gorilla.Upgrader{EnableCompression: true}).Upgrade(w, r, nil)
	if err != nil {
		return
	}
	defer conn.Close()
	for {
		kind, msg, err := conn.ReadMessage()
		if err != nil || conn.WriteMessage(kind, msg) != nil {
			return
		}
	}
}

func coderServer(w http.ResponseWriter, r *http.Request) {
	conn, err := coder.Accept(w, r, &coder.AcceptOptions{CompressionMode: coder.CompressionContextTakeover})
	if err != nil {
		return
	}
	defer func() { _ = conn.CloseNow() }()
	conn.SetReadLimit(-1)
	for {
		kind, msg, err := conn.Read(r.Context())
		if err != nil || conn.Write(r.Context(), kind, msg) != nil {
			return
		}
	}
}

func gwsServer(bits int) http.HandlerFunc {
	upgrader := gws.NewUpgrader(gwsRelay{}, &gws.ServerOption{PermessageDeflate: gwsDeflate(bits)})
	return func(w http.ResponseWriter, r *http.Request) {
		if conn, err := upgrader.Upgrade(w, r); err == nil {
			conn.ReadLoop()
		}
	}
}

// unasked hides our request for no context takeover from a server, as if it disregarded that.
func unasked(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Sec-WebSocket-Extensions", "permessage-deflate; client_max_window_bits")
		next(w, r)
	}
}

func TestOurClientCompressesAndStreamsWithOtherServers(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"gorilla": gorillaServer, "coder": coderServer, "gws": gwsServer(15), "gws, small window": gwsServer(9),
		"coder, context takeover": unasked(coderServer), "gws, context takeover": unasked(gwsServer(12)),
	} {
		for scheme, start := range map[string]func(http.Handler) *httptest.Server{"ws": httptest.NewServer, "wss": httptest.NewTLSServer} {
			t.Run(name+"/"+scheme, func(t *testing.T) {
				server := start(handler)
				defer server.Close()
				r, err := reactor.New(reactor.Config{})
				require.NoError(t, err)
				defer r.Close()

				trust := server.Client().Transport.(*http.Transport).TLSClientConfig
				dialer, in := websocket.Dialer{Compress: true, TLS: trust}, inbox{make(chan []byte, 1), make(chan error, 1)}
				c, _, err := dialer.Dial(t.Context(), r, scheme+"://"+server.Listener.Addr().String(), nil, in)
				require.NoError(t, err)
				require.NoError(t, c.Ping(nil))
				exchangeCompressed(t, r, func(msg []byte) []byte {
					require.NoError(t, c.SendStream(websocket.Text, func(w io.Writer) error { _, err := w.Write(msg); return err }))
					return receive(t, in.messages)
				})
				require.NoError(t, c.Close(4000, "done"))
				assert.NoError(t, receive(t, in.cause))
			})
		}
	}
}
