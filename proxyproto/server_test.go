package proxyproto_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/proxyproto"
	"github.com/wharf/wharf/reactor"
)

func trust(prefix string) proxyproto.Preamble {
	return proxyproto.Preamble{Trusted: []netip.Prefix{netip.MustParsePrefix(prefix)}}
}

// whoAmI answers each line with the addresses that Open saw, and the line.
func whoAmI() endpoint.Protocol {
	return endpoint.Protocol{Codec: codec.Lines(200), Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		seen := fmt.Sprint(c.RemoteAddr(), c.LocalAddr())
		return endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error {
			return c.Send(fmt.Appendf(nil, "%s %s", seen, line))
		}), nil
	}}
}

func connect(t *testing.T, network string, preamble proxyproto.Preamble, p endpoint.Protocol) net.Conn {
	return connectWith(t, network, reactor.ConnectorConfig{Preamble: preamble}, p)
}

func connectWith(t *testing.T, network string, cfg reactor.ConnectorConfig, p endpoint.Protocol) net.Conn {
	r, err := reactor.New(reactor.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { r.Close() })
	addr := "127.0.0.1:0"
	if network == "unix" {
		addr = testkit.SocketPath(t)
	}
	connector, err := r.ListenWith(network, addr, p, cfg)
	require.NoError(t, err)
	conn, err := net.Dial(network, connector.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	return conn
}

func exchange(t *testing.T, conn net.Conn, request string) string {
	_, err := io.WriteString(conn, request)
	require.NoError(t, err)
	reply, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	return reply
}

func TestOpenSeesTheAddressesFromTheHeader(t *testing.T) {
	for header, want := range validHeaders() {
		conn := connect(t, "tcp", trust("127.0.0.0/8"), whoAmI())
		if want == socketsOwn {
			want = fmt.Sprint(conn.LocalAddr(), conn.RemoteAddr())
		}
		assert.Equal(t, want+" hi\n", exchange(t, conn, header+"hi\n"), "%.60q", header)
	}
}

func TestTheHeaderOutlivesLaterInputAndASwitchOfProtocol(t *testing.T) {
	echoHeader := endpoint.Protocol{Codec: codec.Lines(200), Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, _ []byte) error {
		return c.Send(fmt.Appendf(nil, "%x %v", c.Preamble(), c.RemoteAddr()))
	})}
	p := endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) { return nil, c.Switch(echoHeader) }}
	header := v2(0x21, 0x11, ipv4Block+"\x01\x00\x02h2")
	conn, want := connect(t, "tcp", trust("127.0.0.0/8"), p), fmt.Sprintf("%x 192.0.2.1:4660\n", header)
	assert.Equal(t, want, exchange(t, conn, header+"hi\n"))
	assert.Equal(t, want, exchange(t, conn, padded("", 100)+"\n"))

	direct := connectWith(t, "tcp", reactor.ConnectorConfig{Preamble: trust("192.0.2.0/24"), AllowDirect: true}, p)
	assert.Equal(t, fmt.Sprintln("", direct.LocalAddr()), exchange(t, direct, v1Header))
}

func TestAHeaderMayArriveAByteAtATime(t *testing.T) {
	for _, header := range []string{v1Header, v2(0x21, 0x11, ipv4Block)} {
		conn := connect(t, "tcp", trust("127.0.0.1/32"), whoAmI())
		for _, b := range []byte(header) {
			_, err := conn.Write([]byte{b})
			require.NoError(t, err)
			time.Sleep(time.Millisecond) // so that the bytes are read apart
		}
		assert.Equal(t, ipv4Wanted+" hi\n", exchange(t, conn, "hi\n"))
	}
}

// prefixed sends a header in the same segment as the first write.
type prefixed struct {
	net.Conn
	header []byte
}

func (p *prefixed) Write(b []byte) (int, error) {
	_, err := p.Conn.Write(append(p.header, b...))
	p.header = nil
	return len(b), err
}

func TestTLSFollowsTheHeader(t *testing.T) {
	certs := httptest.NewTLSServer(nil) // only for its certificate, and a client that trusts it
	certs.Close()
	client := certs.Client().Transport.(*http.Transport).TLSClientConfig
	client.ServerName = "127.0.0.1"
	p := whoAmI()
	p.TLS = &tls.Config{Certificates: certs.TLS.Certificates}
	for _, header := range []string{v1Header, v2(0x21, 0x11, ipv4Block)} {
		conn := tls.Client(&prefixed{connect(t, "tcp", trust("127.0.0.0/8"), p), []byte(header)}, client)
		assert.Equal(t, ipv4Wanted+" hi\n", exchange(t, conn, "hi\n"))
	}
}

func TestAnUntrustedPeerIsRefused(t *testing.T) {
	conn := connect(t, "tcp", trust("192.0.2.0/24"), whoAmI())
	_, _ = io.WriteString(conn, v1Header+"hi\n")
	replies, err := io.ReadAll(conn)
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	assert.Empty(t, replies)
}

func TestADirectClientKeepsItsAddressWhereMixingIsAskedFor(t *testing.T) {
	conn := connectWith(t, "tcp", reactor.ConnectorConfig{Preamble: trust("192.0.2.0/24"), AllowDirect: true}, whoAmI())
	want := fmt.Sprintln(conn.LocalAddr(), conn.RemoteAddr(), v1Header[:len(v1Header)-2])
	assert.Equal(t, want, exchange(t, conn, v1Header))
}

func TestATrustedPeerWithoutAHeaderNeverReachesOpen(t *testing.T) {
	for name, input := range map[string]string{"other input": "hi\n", "silence": "", "half a header": v1Header[:20]} {
		t.Run(name, func(t *testing.T) {
			conn := connect(t, "tcp", trust("127.0.0.0/8"), endpoint.Protocol{
				HandshakeTimeout: 50 * time.Millisecond,
				Open: func(*endpoint.Conn) (endpoint.Handler, error) {
					t.Error("Open was called")
					return nil, assert.AnError
				},
			})
			fmt.Fprint(conn, input)
			_, err := conn.Read(make([]byte, 1))
			require.Error(t, err)
			assert.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the server closes the connection")
		})
	}
}

func TestASourceOverItsLimitIsRefusedAndNotCountedAsAccepted(t *testing.T) {
	r, err := reactor.New(reactor.Config{})
	require.NoError(t, err)
	defer r.Close()
	connector, err := r.ListenWith("tcp", "127.0.0.1:0", whoAmI(),
		reactor.ConnectorConfig{Preamble: trust("127.0.0.0/8"), MaxConnsPerSource: 1, BusyReply: []byte("busy\n")})
	require.NoError(t, err)
	from := func(source string) string {
		conn, err := net.Dial("tcp", connector.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		require.NoError(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
		return exchange(t, conn, "PROXY TCP4 "+source+" 192.0.2.9 1000 80\r\nhi\n")
	}
	assert.Equal(t, "192.0.2.1:1000 192.0.2.9:80 hi\n", from("192.0.2.1"))
	assert.Equal(t, "busy\n", from("192.0.2.1"))
	assert.Equal(t, "192.0.2.2:1000 192.0.2.9:80 hi\n", from("192.0.2.2"))
	stats := connector.Stats()
	assert.Equal(t, []uint64{2, 1}, []uint64{stats.Accepted, stats.Refused})
}
