package http1_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
)

// sleeper is a client's connection that reads nothing for a time, once it has had the start of a long response.
type sleeper struct {
	net.Conn
	got  int
	wake time.Time
}

func (c *sleeper) Read(p []byte) (int, error) {
	if c.got > 20<<10 {
		time.Sleep(time.Until(c.wake))
	}
	n, err := c.Conn.Read(p)
	c.got += n
	return n, err
}

// sleepyClient returns an HTTP/2 client whose connection stalls for that long.
func sleepyClient(t *testing.T, p endpoint.Protocol, stall time.Duration) *http.Client {
	s, client := endpointtest.Start(t, p), goClient(t, 2)
	client.Timeout = 0
	client.Transport.(*http.Transport).DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		conn, err := s.DialContext(ctx, network, s.Addr)
		return &sleeper{Conn: conn, wake: time.Now().Add(stall)}, err
	}
	return client
}

// downloadAfter pauses between a response's header and its body.
func downloadAfter(t *testing.T, client *http.Client, path string, pause time.Duration) (int64, error) {
	res, err := client.Get("http://a" + path)
	require.NoError(t, err)
	defer res.Body.Close()
	time.Sleep(pause)
	return io.Copy(io.Discard, res.Body)
}

func TestLiveClientMayPauseAStreamForLong(t *testing.T) {
	const size = 8 << 20
	for name, limits := range map[string]http.HTTP2Config{
		"the stream's window":     {},
		"the connection's window": {MaxReceiveBufferPerConnection: 64 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := sleepyClient(t, http1.Protocol(http1.HandlerFunc(func(w *http1.Response, _ *http1.Request) {
					_, _ = w.Write(make([]byte, size))
				})), 0)
				client.Transport.(*http.Transport).HTTP2 = &limits
				n, err := downloadAfter(t, client, "/", time.Hour)
				assert.NoError(t, err)
				assert.EqualValues(t, size, n)
			})
		})
	}
}

func TestWriteDeadlineGovernsAStalledHTTP2Connection(t *testing.T) {
	const stall = 10 * time.Minute
	for name, c := range map[string]struct {
		size                      int
		writeTimeout, byteTimeout time.Duration
		paths                     []string // The last one's response is the long one.
		whole                     bool
	}{
		"none":                     {size: 3 << 20, paths: []string{"/"}},
		"the server's":             {size: 3 << 20, writeTimeout: time.Hour, paths: []string{"/"}, whole: true},
		"after the handler":        {size: 200 << 10, writeTimeout: time.Hour, paths: []string{"/"}, whole: true},
		"too short":                {size: 3 << 20, writeTimeout: stall / 2, paths: []string{"/"}},
		"the handler's":            {size: 3 << 20, paths: []string{"/?never"}, whole: true},
		"an earlier request's":     {size: 3 << 20, paths: []string{"/empty?never", "/"}},
		"against WriteByteTimeout": {size: 3 << 20, byteTimeout: time.Minute, paths: []string{"/?never"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				std := &http.Server{WriteTimeout: c.writeTimeout, HTTP2: &http.HTTP2Config{WriteByteTimeout: c.byteTimeout}, Protocols: new(http.Protocols)}
				std.Protocols.SetUnencryptedHTTP2(true)
				std.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					if r.URL.RawQuery == "never" {
						assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Time{}))
					}
					if r.URL.Path == "/" {
						_, _ = w.Write(make([]byte, c.size))
					}
				})
				p, err := http1.NewServer(std).Protocol()
				require.NoError(t, err)
				client, n := sleepyClient(t, p, stall), int64(0)
				for _, path := range c.paths {
					n, err = downloadAfter(t, client, path, 0)
				}
				assert.Equal(t, c.whole, err == nil && n == int64(c.size), "%d bytes, %v", n, err)
			})
		})
	}
}
