package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/metrics"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

var (
	// twice answers with twice the bytes, which tells the two directions apart.
	twice = endpoint.Protocol{Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, msg []byte) error {
		if string(msg) == "fail" {
			return errors.New("as asked")
		}
		return c.Writev(msg, msg)
	})}
	halve = datagram.Protocol{MaxSize: 8, Handler: datagram.HandlerFunc(func(p *datagram.Packet) error {
		return p.Reply(p.Data[:len(p.Data)/2])
	})}
)

func start(t *testing.T, cfg reactor.Config) (*reactor.Reactor, *prometheus.Registry) {
	cfg.Logger = slog.New(slog.DiscardHandler)
	r, err := reactor.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { r.Close() })
	registry := prometheus.NewPedanticRegistry()
	require.NoError(t, registry.Register(metrics.NewCollector(r)))
	return r, registry
}

func send(t *testing.T, to net.Addr, text string) net.Conn {
	conn, err := net.Dial(to.Network(), to.String())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	_, err = conn.Write([]byte(text))
	require.NoError(t, err)
	return conn
}

func scrape(registry *prometheus.Registry) string {
	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	return page.Body.String()
}

// expect waits for a scrape that has each of lines, and lints it.
func expect(t *testing.T, registry *prometheus.Registry, lines string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		page := scrape(registry)
		for line := range strings.Lines(strings.TrimSpace(lines) + "\n") {
			assert.Contains(t, page, "\n"+strings.TrimSpace(line)+"\n")
		}
	}, 15*time.Second, 5*time.Millisecond)
	problems, err := testutil.GatherAndLint(registry)
	require.NoError(t, err)
	assert.Empty(t, problems)
}

func TestTrafficIsReportedAndPassesTheLint(t *testing.T) {
	r, registry := start(t, reactor.Config{SelectSets: 1, Pool: pool.Config{Min: 2, Max: 7, Measure: true}})
	tcp, err := r.Listen("tcp", "127.0.0.1:0", twice)
	require.NoError(t, err)
	udp, err := r.ListenPacket("udp", "127.0.0.1:0", halve)
	require.NoError(t, err)
	send(t, tcp.Addr(), "abc")
	send(t, tcp.Addr(), "fail").Close()
	_, err = r.Dial(t.Context(), "tcp", tcp.Addr().String(), twice)
	require.NoError(t, err)
	send(t, udp.Addr(), "abcd")
	send(t, udp.Addr(), "0123456789")

	expect(t, registry, fmt.Sprintf(`
		wharf_connections_open{connector="tcp://%[1]s"} 2
		wharf_connections_open{connector="dialed"} 1
		wharf_connections_accepted_total{connector="tcp://%[1]s"} 3
		wharf_connections_closed_total{connector="tcp://%[1]s",reason="handler"} 1
		wharf_connections_closed_total{connector="tcp://%[1]s",reason="orderly"} 0
		wharf_connections_received_bytes_total{connector="tcp://%[1]s"} 7
		wharf_connections_sent_bytes_total{connector="tcp://%[1]s"} 6
		wharf_datagrams_received_total{connector="udp://%[2]s"} 2
		wharf_datagrams_received_bytes_total{connector="udp://%[2]s"} 14
		wharf_datagrams_sent_bytes_total{connector="udp://%[2]s"} 2
		wharf_datagrams_sessions{connector="dialed"} 0
		wharf_datagrams_truncated_total{connector="udp://%[2]s"} 1
		wharf_datagrams_dropped_total{connector="udp://%[2]s",stage="kernel"} 0
		wharf_selectset_connections{set="0"} 3
		wharf_pool_min_workers{pool="shared"} 2
		wharf_pool_max_workers{pool="shared"} 7
		# TYPE wharf_pool_queue_wait_seconds summary`, tcp.Addr(), udp.Addr()))
}

func TestASharedPortsProtocolsAreToldApartAndItsUsersAreNot(t *testing.T) {
	r, registry := start(t, reactor.Config{})
	shared := endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		first, err := c.Peek(1)
		if err != nil {
			return nil, err
		}
		c.SetLabel("mallory")
		chosen := twice
		chosen.Name = string(first)
		return nil, c.Switch(chosen)
	}}
	tcp, err := r.Listen("tcp", "127.0.0.1:0", shared)
	require.NoError(t, err)
	clients := []net.Conn{send(t, tcp.Addr(), "abc"), send(t, tcp.Addr(), "ab"), send(t, tcp.Addr(), "\xfe"), send(t, tcp.Addr(), "\xff")}
	send(t, tcp.Addr(), "fail").Close()
	counters := fmt.Sprintf(`
		wharf_connections_accepted_total{connector="tcp://%[1]s"} 5
		wharf_connections_received_bytes_total{connector="tcp://%[1]s"} 11
		wharf_protocol_accepted_total{connector="tcp://%[1]s",protocol="a"} 2
		wharf_protocol_received_bytes_total{connector="tcp://%[1]s",protocol="a"} 5
		wharf_protocol_sent_bytes_total{connector="tcp://%[1]s",protocol="a"} 10
		wharf_protocol_accepted_total{connector="tcp://%[1]s",protocol="�"} 2
		wharf_protocol_closed_total{connector="tcp://%[1]s",protocol="f",reason="handler"} 1
		`, tcp.Addr())
	expect(t, registry, counters+fmt.Sprintf(`wharf_protocol_open{connector="tcp://%s",protocol="a"} 2`, tcp.Addr()))
	assert.NotContains(t, scrape(registry), "mallory")

	for _, client := range clients {
		client.Close()
	}
	require.NoError(t, tcp.Shutdown(t.Context()))
	expect(t, registry, counters+fmt.Sprintf(`wharf_protocol_open{connector="tcp://%s",protocol="a"} 0`, tcp.Addr()))
}

func TestAdoptedConnectionsAreReported(t *testing.T) {
	r, registry := start(t, reactor.Config{})
	ours, theirs := net.Pipe()
	defer theirs.Close()
	_, err := r.AdoptConn(t.Context(), ours, twice)
	require.NoError(t, err)
	_, err = theirs.Write([]byte("abc"))
	require.NoError(t, err)
	expect(t, registry, `
		wharf_connections_open{connector="adopted"} 1
		wharf_connections_received_bytes_total{connector="adopted"} 3`)
}

func TestMemoryAndTheConnectionsClosedForItAreReported(t *testing.T) {
	r, registry := start(t, reactor.Config{MaxBuffered: 800_000})
	tcp, err := r.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, msg []byte) error {
		c.Charge(len(msg) * 128_000)
		return nil
	})})
	require.NoError(t, err)
	send(t, tcp.Addr(), "x")
	send(t, tcp.Addr(), "too much")
	expect(t, registry, fmt.Sprintf(`
		wharf_memory_buffered_bytes 128000
		wharf_memory_max_buffered_bytes 800000
		wharf_connections_closed_total{connector="tcp://%s",reason="memory"} 1`, tcp.Addr()))
}

func TestConnectorsThatShareAPortAreAddedTogetherEvenAfterTheyStop(t *testing.T) {
	r, registry := start(t, reactor.Config{})
	share := func(_, _ string, raw syscall.RawConn) (err error) {
		failed := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_REUSEPORT, 1) })
		return errors.Join(failed, err)
	}
	var tcp, udp net.Addr = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}, &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}
	var stops []func(context.Context) error
	listen := func() {
		stream, err := r.ListenWith("tcp", tcp.String(), twice, reactor.ConnectorConfig{Control: share})
		require.NoError(t, err)
		packets, err := r.ListenPacketWith("udp", udp.String(), halve, reactor.PacketConfig{Control: share})
		require.NoError(t, err)
		tcp, udp = stream.Addr(), packets.Addr()
		stops = append(stops, stream.Shutdown, packets.Shutdown)
	}
	visit := func() {
		require.NoError(t, send(t, tcp, "hi").Close())
		send(t, udp, "hi")
	}
	expectVisits := func(n int) {
		expect(t, registry, fmt.Sprintf(`
			wharf_connections_accepted_total{connector="tcp://%[1]s"} %[3]d
			wharf_datagrams_received_total{connector="udp://%[2]s"} %[3]d`, tcp, udp, n))
	}
	listen()
	listen()
	for range 20 {
		visit()
	}
	expectVisits(20)
	for _, stop := range stops {
		require.NoError(t, stop(t.Context()))
		expectVisits(20)
	}
	listen()
	visit()
	expectVisits(21)
}

func TestAnOddSocketNameDoesNotSpoilTheScrape(t *testing.T) {
	r, registry := start(t, reactor.Config{})
	t.Chdir(t.TempDir())
	_, err := r.Listen("unix", "a\xff\"\nb", twice)
	require.NoError(t, err)
	expect(t, registry, `wharf_connections_open{connector="unix://a�\"\nb"} 0`)
}

type spawner struct{}

func (spawner) Submit(job func()) error { go job(); return nil }

func TestAnotherKindOfExecutorReportsNoPool(t *testing.T) {
	_, registry := start(t, reactor.Config{Executor: spawner{}})
	expect(t, registry, `wharf_connections_open{connector="dialed"} 0`)
	assert.NotContains(t, scrape(registry), "wharf_pool")
}

func TestAPoolOfItsOwnIsReportedBesideTheSharedOne(t *testing.T) {
	_, registry := start(t, reactor.Config{})
	p, err := pool.New(pool.Fixed(1))
	require.NoError(t, err)
	defer p.Close()
	require.NoError(t, registry.Register(metrics.NewPoolCollector("reports", p)))
	for range 3 {
		require.NoError(t, p.Submit(func() { <-t.Context().Done() }))
	}
	expect(t, registry, `
		wharf_pool_workers{pool="reports",state="running"} 1
		wharf_pool_queued_jobs{pool="reports"} 2
		wharf_pool_queued_jobs{pool="shared"} 0`)
	assert.NotContains(t, scrape(registry), "run_time", "nothing was measured")
}
