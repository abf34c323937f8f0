package stress

// Random honest loads, which the standard library serves whole. So must wharf, under a limit that
// is smaller than some of the messages.

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

var honestSeed = flag.Uint64("honest.seed", 1, "chooses the honest loads")

const (
	honestLimit   = 1 << 20
	honestLargest = 3 * honestLimit / 2
	honestClients = 10
)

var honestBytes = testkit.Pattern(2, honestLargest+256)

// answer is the service. A request begins with the size of its reply, and how long that takes to
// make. The reply depends on every byte of the request.
func answer(request []byte) (reply []byte, takes time.Duration) {
	reply = honestBytes[crc32.ChecksumIEEE(request)%256:][:binary.BigEndian.Uint32(request)]
	return reply, time.Duration(binary.BigEndian.Uint64(request[4:]))
}

func work(request []byte) []byte {
	reply, takes := answer(request)
	time.Sleep(takes)
	return reply
}

// An honestClient is one client's plan.
type honestClient struct {
	start    time.Duration
	bursts   [][][]byte // the requests of a burst are in flight together
	up, down pace
}

// A pace moves bytes in pieces, and pauses after some of them.
type pace struct {
	piece, left int
	longest     time.Duration
	random      rand.PCG
}

// drawClients makes no pause longer than longest.
func drawClients(seed uint64, longest time.Duration) (clients []honestClient) {
	random := rand.New(rand.NewPCG(*honestSeed, seed))
	size := func() int { return random.IntN([]int{100, 20 << 10, 200 << 10, honestLargest}[random.IntN(4)]) }
	delay := func() time.Duration { return time.Duration(random.Int64N(int64(longest))) }
	drawPace := func() pace {
		return pace{piece: 16 << 10 << random.IntN(7), longest: delay() + 1, random: *rand.NewPCG(random.Uint64(), 0)}
	}
	for range honestClients {
		c := honestClient{start: delay(), up: drawPace(), down: drawPace()}
		for range 1 + random.IntN(2) {
			var burst [][]byte
			for range 1 + random.IntN(4) {
				request := binary.BigEndian.AppendUint32(nil, uint32(size()))
				request = binary.BigEndian.AppendUint64(request, uint64(delay()))
				burst = append(burst, append(request, honestBytes[:size()]...))
			}
			c.bursts = append(c.bursts, burst)
		}
		clients = append(clients, c)
	}
	return clients
}

func (p *pace) move(b []byte, call func([]byte) (int, error)) (int, error) {
	if p.left == 0 {
		p.left = p.piece
		if draw := p.random.Uint64(); draw%4 == 0 {
			time.Sleep(time.Duration(draw>>2) % p.longest)
		}
	}
	n, err := call(b[:min(len(b), p.left)])
	p.left -= n
	return n, err
}

type pacedConn struct {
	net.Conn
	up, down pace
}

func (c *pacedConn) Read(b []byte) (int, error) { return c.down.move(b, c.Conn.Read) }

func (c *pacedConn) Write(b []byte) (sent int, err error) {
	for n := 0; sent < len(b) && err == nil; sent += n {
		n, err = c.up.move(b[sent:], c.Conn.Write)
	}
	return sent, err
}

func checkReply(request, reply []byte, err error) error {
	if want, _ := answer(request); err == nil && !bytes.Equal(want, reply) {
		return fmt.Errorf("the reply of %d bytes is not the %d that were due: %.60q", len(reply), len(want), reply)
	}
	return err
}

// A dialect is one protocol: its two servers, and its client.
type dialect struct {
	wharf    endpoint.Protocol
	alpn     []string
	standard func(net.Listener)
	client   func(conn net.Conn, bursts [][][]byte) error
}

// messages is how one end of a connection sends and receives whole messages.
type messages struct {
	send    func([]byte) error
	receive func() ([]byte, error)
}

func framesOn(c net.Conn) messages {
	return messages{
		send: func(msg []byte) error {
			_, err := c.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(msg))), msg...))
			return err
		},
		receive: func() ([]byte, error) {
			var size uint32
			if err := binary.Read(c, binary.BigEndian, &size); err != nil {
				return nil, err
			}
			msg := make([]byte, size)
			_, err := io.ReadFull(c, msg)
			return msg, err
		},
	}
}

func webSocketOn(c net.Conn, side ws.State) messages {
	return messages{
		send: func(msg []byte) error {
			w := wsutil.NewWriterSize(c, side, ws.OpBinary, 100<<10)
			for fragment := range slices.Chunk(msg, 64<<10) {
				if _, err := w.Write(fragment); err != nil {
					return err
				}
			}
			return w.Flush()
		},
		receive: func() ([]byte, error) {
			msg, _, err := wsutil.ReadData(c, side)
			return msg, err
		},
	}
}

func (m messages) serve() {
	request, err := m.receive()
	for err == nil && m.send(work(request)) == nil {
		request, err = m.receive()
	}
}

func (m messages) ask(bursts [][][]byte) error {
	for _, burst := range bursts {
		sent := testkit.Async(func() (err error) {
			for _, request := range burst {
				err = errors.Join(err, m.send(request))
			}
			return err
		})
		for _, request := range burst {
			reply, err := m.receive()
			if err = checkReply(request, reply, err); err != nil {
				return err
			}
		}
		if err := <-sent; err != nil {
			return err
		}
	}
	return nil
}

func serveEach(serve func(net.Conn)) func(net.Listener) {
	return func(l net.Listener) {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			go func() {
				defer c.Close()
				serve(c)
			}()
		}
	}
}

func httpDialect(version int) dialect {
	var protocols http.Protocols
	protocols.SetHTTP1(version == 1)
	protocols.SetUnencryptedHTTP2(version == 2)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if request, err := io.ReadAll(r.Body); err == nil {
			_, _ = w.Write(work(request))
		}
	})
	return dialect{
		wharf:    http1.Protocol(http1.Std(handler)),
		alpn:     map[int][]string{2: {"h2"}}[version],
		standard: func(l net.Listener) { _ = (&http.Server{Handler: handler, Protocols: &protocols}).Serve(l) },
		client: func(conn net.Conn, bursts [][][]byte) (err error) {
			transport := &http.Transport{Protocols: &protocols, DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
			client, err := transport.NewClientConn(context.Background(), "http", "wharf:80")
			if err != nil {
				return err
			}
			defer client.Close()
			for _, burst := range bursts {
				var results []<-chan error
				for _, request := range burst {
					results = append(results, testkit.Async(func() error { return post(client, request) }))
				}
				for _, result := range results {
					err = errors.Join(err, <-result)
				}
			}
			return err
		},
	}
}

func post(client http.RoundTripper, request []byte) error {
	req, err := http.NewRequest(http.MethodPost, "http://wharf/", bytes.NewReader(request))
	if err != nil {
		return err
	}
	res, err := client.RoundTrip(req)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	reply, err := io.ReadAll(res.Body)
	return checkReply(request, reply, err)
}

func dialects() map[string]dialect {
	upgrader := &websocket.Upgrader{MaxMessage: 2 * honestLargest}
	return map[string]dialect{
		"frames": {
			wharf: endpoint.Protocol{Codec: codec.LengthPrefix(4, 2*honestLargest), Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, msg []byte) error {
				return c.Send(work(msg))
			})},
			standard: serveEach(func(c net.Conn) { framesOn(c).serve() }),
			client:   func(c net.Conn, bursts [][][]byte) error { return framesOn(c).ask(bursts) },
		},
		"HTTP1": httpDialect(1),
		"HTTP2": httpDialect(2),
		"WebSocket": {
			wharf: http1.Protocol(upgrader.Handler(websocket.HandlerFunc(func(c *websocket.Conn, kind websocket.Kind, msg []byte) error {
				return c.Send(kind, work(msg))
			}))),
			standard: serveEach(func(c net.Conn) {
				if _, err := ws.Upgrade(c); err == nil {
					webSocketOn(c, ws.StateServerSide).serve()
				}
			}),
			client: func(c net.Conn, bursts [][][]byte) error {
				if _, _, err := (ws.Dialer{}).Upgrade(c, &url.URL{Scheme: "ws", Host: "wharf", Path: "/"}); err != nil {
					return err
				}
				return webSocketOn(c, ws.StateClientSide).ask(bursts)
			},
		},
	}
}

// load runs the clients together, each on a connection from dial.
func (d dialect) load(t *testing.T, clients []honestClient, patience time.Duration, dial func() net.Conn) {
	var running sync.WaitGroup
	defer running.Wait()
	for i, c := range clients {
		conn := dial()
		require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
		running.Go(func() {
			defer conn.Close()
			time.Sleep(c.start)
			assert.NoError(t, d.client(&pacedConn{conn, c.up, c.down}, c.bursts), "client %d", i)
		})
	}
}

func (d dialect) loadWharf(t *testing.T, k testkit.Case, clients []honestClient, patience time.Duration) {
	rig := k.Start(t, reactor.Config{MaxBuffered: honestLimit}, d.wharf)
	if k.Transport == testkit.TLS {
		rig.PeerTLS.NextProtos = d.alpn
	}
	d.load(t, clients, patience, func() net.Conn { return rig.Peer() })
	require.Zero(t, rig.Reactor.Stats().Closed[endpoint.ReasonMemory], rig.Log)
	testkit.Until(t, "the memory to come back", func() bool { return rig.Reactor.Stats().Buffered == 0 })
}

func TestHonestLoadsThatTheStandardLibraryServesWholeAreServedWhole(t *testing.T) {
	for name, d := range dialects() {
		t.Run(name, func(t *testing.T) {
			clients := drawClients(uint64(crc32.ChecksumIEEE([]byte(name))), 20*time.Millisecond)
			t.Run("standard", func(t *testing.T) {
				l, err := net.Listen("tcp", "127.0.0.1:0")
				require.NoError(t, err)
				defer l.Close()
				go d.standard(l)
				d.load(t, clients, 4*testkit.Patience, func() net.Conn {
					conn, err := net.Dial("tcp", l.Addr().String())
					require.NoError(t, err)
					return conn
				})
			})
			testkit.Each(t, func(t *testing.T, k testkit.Case) { d.loadWharf(t, k, clients, 4*testkit.Patience) },
				testkit.Accepted, testkit.Over(testkit.TCP, testkit.TLS))
		})
	}
}

func TestHonestClientsThatPauseForASecondAreServedWhole(t *testing.T) {
	all := dialects()
	delete(all, "HTTP2") // Go's client would pause while it holds a mutex, and that stops the fake clock.
	for name, d := range all {
		t.Run(name, func(t *testing.T) {
			var seed uint64
			testkit.InFakeTime(t, func(t *testing.T, k testkit.Case) {
				seed++
				d.loadWharf(t, k, drawClients(seed, time.Second), time.Hour)
			})
		})
	}
}
