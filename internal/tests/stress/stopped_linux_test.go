package stress

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/selfsigned"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/proxyproto"
	"github.com/wharf/wharf/reactor"
)

const (
	// stoppedTimeout is shorter than the stop, and leaves the clients time to begin before that.
	stoppedTimeout = 2 * time.Second
	stoppedReply   = 8 * miB
	httpOK         = "HTTP/1.1 200"
)

// A timedWait is one way in which a server waits for a client. The client sends before, then sends during
// while the server is stopped, and must get a reply that begins with want.
type timedWait struct {
	protocol             endpoint.Protocol
	before, during, want string
}

func timedWaits() map[string]timedWait {
	lines := func(p endpoint.Protocol, handle endpoint.HandlerFunc) endpoint.Protocol {
		p.Codec, p.Handler = codec.Lines(miB), handle
		return p
	}
	ok := func(c *endpoint.Conn, _ []byte) error { return c.Send([]byte("ok")) }
	reads := func(c *endpoint.Conn, _ []byte) error {
		if _, err := c.ReadByte(); err != nil {
			return err
		}
		return ok(c, nil)
	}
	login := endpoint.Protocol{Codec: codec.Lines(miB), Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		deadline := c.AfterFunc(stoppedTimeout, c.Close)
		return endpoint.HandlerFunc(func(c *endpoint.Conn, _ []byte) error { deadline.Stop(); return ok(c, nil) }), nil
	}}
	web := func(cfg http1.Config) endpoint.Protocol {
		return cfg.Protocol(http1.HandlerFunc(func(_ *http1.Response, r *http1.Request) { _, _ = r.Body() }))
	}
	const head = "POST / HTTP/1.1\r\nHost: a\r\n"
	long := strings.Repeat("x", 30<<10) // It takes several reads.
	return map[string]timedWait{
		"IdleTimeout":          {lines(endpoint.Protocol{IdleTimeout: stoppedTimeout}, ok), "", "a\n", "ok"},
		"SilenceTimeout":       {lines(endpoint.Protocol{SilenceTimeout: stoppedTimeout}, ok), "", "a\n", "ok"},
		"FrameTimeout":         {lines(endpoint.Protocol{FrameTimeout: stoppedTimeout}, ok), "a", long + "\n", "ok"},
		"FrameTimeout in Read": {lines(endpoint.Protocol{FrameTimeout: stoppedTimeout}, reads), "a\n", "b", "ok"},
		"AfterFunc":            {login, "", "a\n", "ok"},
		"AfterFunc, long line": {login, "a", long + "\n", "ok"},
		"HTTP's first byte":    {web(http1.Config{HeaderTimeout: stoppedTimeout}), "", head + "\r\n", httpOK},
		"HTTP's header":        {web(http1.Config{HeaderTimeout: stoppedTimeout}), head, "\r\n", httpOK},
		"HTTP's long header":   {web(http1.Config{HeaderTimeout: stoppedTimeout}), head, "Cookie: " + long + "\r\n\r\n", httpOK},
		"HTTP's body":          {web(http1.Config{StallTimeout: stoppedTimeout}), head + "Content-Length: 2\r\n\r\na", "b", httpOK},
	}
}

// listenWithTimeouts returns an address for each of timedWaits, and for those that need a client of their own.
func listenWithTimeouts(r *reactor.Reactor) (addrs map[string]string, err error) {
	cert, err := selfsigned.New("localhost")
	if err != nil {
		return nil, err
	}
	addrs = map[string]string{}
	listen := func(name string, p endpoint.Protocol, cfg reactor.ConnectorConfig) {
		c, failed := r.ListenWith("tcp", "127.0.0.1:0", p, cfg)
		err = errors.Join(err, failed)
		if failed == nil {
			addrs[name] = c.Addr().String()
		}
	}
	for name, w := range timedWaits() {
		listen(name, w.protocol, reactor.ConnectorConfig{})
	}
	echo := endpoint.Protocol{Handler: endpoint.HandlerFunc(testkit.Echo), HandshakeTimeout: stoppedTimeout}
	listen("PROXY", echo, reactor.ConnectorConfig{Preamble: proxyproto.Preamble{Trusted: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}}})
	echo.TLS = cert.Server()
	listen("TLS", echo, reactor.ConnectorConfig{})
	reply := make([]byte, stoppedReply)
	listen("WriteTimeout", endpoint.Protocol{WriteTimeout: stoppedTimeout, Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		return echo.Handler, c.Writev(reply)
	}}, reactor.ConnectorConfig{})
	return addrs, err
}

// heldConn makes its nth write only once the server has been stopped.
type heldConn struct {
	net.Conn
	n       int
	ready   func()
	stopped <-chan struct{}
}

func (c *heldConn) hold() {
	c.ready()
	<-c.stopped
}

func (c *heldConn) Write(p []byte) (int, error) {
	c.n--
	if c.n == 0 {
		c.hold()
	}
	return c.Conn.Write(p)
}

func exchange(c net.Conn, want string, writes ...string) error {
	for _, w := range writes {
		if _, err := io.WriteString(c, w); err != nil {
			return err
		}
	}
	got := make([]byte, len(want))
	if _, err := io.ReadFull(c, got); err != nil || string(got) != want {
		return errors.Join(err, fmt.Errorf("got %q", got))
	}
	return nil
}

func TestNoTimeoutBlamesAPeerThatDidItsPartWhileTheProcessWasStopped(t *testing.T) {
	clients := map[string]func(*heldConn) error{
		"PROXY": func(c *heldConn) error { return exchange(c, "hi", "PROXY ", "UNKNOWN\r\nhi") },
		"TLS": func(c *heldConn) error {
			return exchange(tls.Client(c, &tls.Config{InsecureSkipVerify: true}), "hi", "hi") //nolint:gosec // The child has made its own certificate.
		},
		"WriteTimeout": func(c *heldConn) error {
			c.hold()
			_, err := io.CopyN(io.Discard, c, stoppedReply)
			return err
		},
	}
	for name, w := range timedWaits() {
		clients[name] = func(c *heldConn) error { return exchange(c, w.want, w.before, w.during) }
	}
	testkit.Each(t, func(t *testing.T, k testkit.Case) {
		c, stopped := startChild(t, k, childSettings{Timeouts: true}), make(chan struct{})
		var ready, done sync.WaitGroup
		for name, client := range clients {
			for range 8 {
				ready.Add(1)
				conn := &heldConn{Conn: c.dial(c.Timed[name]), n: 2, ready: sync.OnceFunc(ready.Done), stopped: stopped}
				done.Go(func() {
					defer conn.Close()
					defer conn.ready()
					assert.NoError(t, client(conn), name)
				})
			}
		}
		ready.Wait()
		c.dial(c.Addr).Exchange("The server has seen the others begin.")
		require.NoError(t, syscall.Kill(c.pid, syscall.SIGSTOP))
		time.Sleep(50 * time.Millisecond)
		close(stopped)
		time.Sleep(stoppedTimeout * 5 / 4)
		require.NoError(t, syscall.Kill(c.pid, syscall.SIGCONT))
		done.Wait()
	}, testkit.Accepted, testkit.Over(testkit.TCP))
}
