package http1_test

import (
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/proxyproto"
	"github.com/wharf/wharf/reactor"
)

func TestCopyThatOutlivesItsHandlerReachesNoOtherClient(t *testing.T) {
	secret, feed := io.Pipe()
	copied := make(chan error, 1)
	s := serveStd(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/first" {
			go func() {
				_, err := io.Copy(w, secret)
				copied <- err
			}()
			_, _ = io.WriteString(feed, "a")
			_, _ = io.WriteString(feed, "") // returns once the copy has come back for more
			return
		}
		_, _ = io.WriteString(w, "second")
		_, _ = io.WriteString(feed, "SECRET")
		feed.Close()
		assert.ErrorContains(t, receive(t, copied), "after its handler returned")
	})
	assert.Equal(t, "a", dial(t, s).send(getPath("/first")).reply().text)
	assert.Equal(t, "second", dial(t, s).send(get).reply().text)
}

func TestWriteThatOutlivesItsHandlerEndsBeforeTheResponse(t *testing.T) {
	const size = 32 << 20
	begun := make(chan struct{})
	c := dial(t, serveStd(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/first" {
			go func() { _, _ = w.Write(make([]byte, size)) }()
			<-begun
		}
	})).send(getPath("/first") + get)
	res := c.head(http.MethodGet)
	close(begun)
	n, err := io.Copy(io.Discard, res.Body)
	require.NoError(t, err)
	assert.EqualValues(t, size, n)
	assert.Empty(t, c.reply().text)
}

// flusher flushes before each read, as a source that may have to wait does.
type flusher struct {
	io.Reader
	flush func() error
}

func (f flusher) Read(p []byte) (int, error) {
	if err := f.flush(); err != nil {
		return 0, err
	}
	return f.Reader.Read(p)
}

func TestSourceMayFlushTheResponseThatItIsCopiedTo(t *testing.T) {
	words := func() io.Reader {
		return io.MultiReader(strings.NewReader("one "), strings.NewReader("two "), strings.NewReader("three"))
	}
	for _, s := range []*endpointtest.Server{
		serve(t, func(w *http1.Response, _ *http1.Request) { _, _ = io.Copy(w, flusher{words(), w.Flush}) }),
		serveStd(t, func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.Copy(w, flusher{words(), http.NewResponseController(w).Flush})
		}),
	} {
		assert.Equal(t, "one two three", dial(t, s).send(get).reply().text)
	}
}

func TestFileMayBeEmptiedOnceItIsCopied(t *testing.T) {
	const size = 32 << 20
	file, err := os.Create(filepath.Join(testkit.TempDir(t), "spool"))
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, file.Truncate(size))
	c := dial(t, serveStd(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("Content-Length", strconv.Itoa(size))
		_, err := io.CopyN(w, file, size)
		assert.NoError(t, err)
		assert.NoError(t, file.Truncate(0))
	})).send(get)
	assert.Len(t, c.reply().text, size)
}

func TestHijackedConnectionCanHalfClose(t *testing.T) {
	s := serveStd(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			defer conn.Close()
			half, ok := conn.(interface{ CloseWrite() error })
			assert.True(t, ok && half.CloseWrite() == nil)
		}
	})
	for _, request := range []string{get, get + "early", post + "Content-Length: 2\r\n\r\nab"} {
		assert.Empty(t, dial(t, s).send(request).rest())
	}
}

func TestHijackedConnectionKeepsTheAddressThatAProxyGave(t *testing.T) {
	r := serve(t, echo).Reactor
	connector, err := r.ListenWith("tcp", "127.0.0.1:0", http1.Protocol(http1.Std(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			_, _ = io.WriteString(conn, conn.RemoteAddr().String())
			conn.Close()
		}
	}))), reactor.ConnectorConfig{Preamble: proxyproto.Preamble{Trusted: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}}})
	require.NoError(t, err)
	c := dial(t, &endpointtest.Server{Addr: connector.Addr().String()})
	assert.Equal(t, "127.0.0.3:1000", c.send("PROXY TCP4 127.0.0.3 127.0.0.1 1000 2000\r\n"+get).rest())
}

func TestNativeReadDeadlineGets408(t *testing.T) {
	dial(t, serve(t, func(w *http1.Response, r *http1.Request) {
		r.Conn().SetReadDeadline(time.Now().Add(20 * time.Millisecond))
		echo(w, r)
	})).send(post + "Content-Length: 2\r\n\r\na").last(http.StatusRequestTimeout)
}

func TestStreamedAnswerToABrokenBodyDoesNotLookComplete(t *testing.T) {
	c := dial(t, serve(t, func(w *http1.Response, r *http1.Request) {
		if w.Flush() == nil {
			_, _ = io.Copy(w, r)
		}
	})).send(chunkPost + "2\r\nab\r\nbroken\r\n")
	body, err := io.ReadAll(c.head(http.MethodPost).Body)
	assert.Equal(t, "ab", string(body))
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
}

// certified returns TLS configurations for a server, and for a client that trusts it and prefers HTTP/2.
func certified(t *testing.T) (server, client *tls.Config) {
	donor := httptest.NewTLSServer(nil)
	t.Cleanup(donor.Close)
	client = donor.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	client.NextProtos, client.ServerName = []string{"h2", "http/1.1"}, "127.0.0.1"
	return &tls.Config{Certificates: donor.TLS.Certificates, NextProtos: client.NextProtos}, client
}

func TestBodyCutShortUnderTLSGets400(t *testing.T) {
	server, client := certified(t)
	client.NextProtos = nil
	s := endpointtest.Start(t, http1.Config{TLS: server}.Protocol(http1.HandlerFunc(echo)))
	for _, halfARecord := range []string{"", "\x17\x03\x03\x00\x20abc"} {
		raw := s.Dial(t).(*net.TCPConn)
		conn := tls.Client(raw, client)
		_, err := io.WriteString(conn, post+"Content-Length: 2\r\n\r\na")
		require.NoError(t, err)
		_, err = io.WriteString(raw, halfARecord)
		require.NoError(t, err)
		require.NoError(t, raw.CloseWrite())
		expectRead(t, conn, "HTTP/1.1 400")
	}
}

// serveOnOneWorker returns a server whose only worker is held that long by a request for /slow, and says when it is.
func serveOnOneWorker(t *testing.T, cfg http1.Config, hold time.Duration) (dialer, *reactor.Reactor, <-chan struct{}) {
	entered := make(chan struct{})
	s, r, _ := startInMemory(t, reactor.Config{SelectSets: 1, Pool: pool.Fixed(1)}, cfg.Protocol(http1.HandlerFunc(func(_ *http1.Response, r *http1.Request) {
		if string(r.Path()) == "/slow" {
			close(entered)
			time.Sleep(hold)
		}
	})))
	return s, r, entered
}

func TestHeaderThatCameInTimeIsServedHoweverLateItsWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _, entered := serveOnOneWorker(t, http1.Config{HeaderTimeout: 300 * time.Millisecond}, 500*time.Millisecond)
		c := dial(t, s).send(get + post)
		c.reply()
		dial(t, s).send(getPath("/slow"))
		receive(t, entered)
		assert.Equal(t, 200, c.send("\r\n").reply().StatusCode)
	})
}

func TestShutdownServesAFirstRequestThatWaitedForAWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, r, entered := serveOnOneWorker(t, http1.Config{}, 1200*time.Millisecond) // longer than a new connection's grace
		fresh, slow, idle := dial(t, s), dial(t, s), dial(t, s)
		idle.send(get).reply()

		synctest.Wait()
		done := beginShutdown(&endpointtest.Server{Reactor: r})
		assert.Empty(t, idle.rest())
		idle.Close()
		synctest.Wait() // for the other two to be told of the shutdown
		slow.send(getPath("/slow"))
		receive(t, entered)
		fresh.send(get).last(200)
		slow.last(200)
		assert.NoError(t, receive(t, done))
	})
}
