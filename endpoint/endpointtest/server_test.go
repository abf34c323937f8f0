package endpointtest_test

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/internal/tests/testkit"
)

// witness runs a function for each line, and reports the cause of the close.
type witness struct {
	endpoint.HandlerFunc
	cause chan error
}

func (w witness) OnClose(_ *endpoint.Conn, cause error) { w.cause <- cause }

type connect func(endpoint.Protocol, endpoint.HandlerFunc) (client net.Conn, cause <-chan error)

func connecting(t *testing.T, secure bool) connect {
	return func(p endpoint.Protocol, f endpoint.HandlerFunc) (net.Conn, <-chan error) {
		w := witness{f, make(chan error, 1)}
		p.Codec, p.Handler = codec.Lines(64), w
		var trust *tls.Config
		if secure {
			p.TLS, trust = endpointtest.TLS(t)
		}
		conn := endpointtest.Start(t, p).Dial(t)
		if secure {
			conn = tls.Client(conn, trust)
		}
		return conn, w.cause
	}
}

func overMemory(t *testing.T, test func(*testing.T, connect)) {
	for name, secure := range map[string]bool{"memory": false, "memory-tls": true} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, connecting(t, secure)) }) })
	}
}

func overSockets(t *testing.T, test func(*testing.T, connect)) {
	for name, secure := range map[string]bool{"socket": false, "socket-tls": true} {
		t.Run(name, func(t *testing.T) { test(t, connecting(t, secure)) })
	}
}

func exchange(t *testing.T, conn net.Conn) {
	fmt.Fprint(conn, "ping\n")
	reply, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "ping\n", reply)
}

func TestOutsideSynctestTheClientIsATCPConn(t *testing.T) {
	conn, _ := connecting(t, false)(endpoint.Protocol{}, testkit.Echo)
	assert.IsType(t, new(net.TCPConn), conn)
}

func TestATimeoutOfAnHourComesOnTheHour(t *testing.T) {
	overMemory(t, func(t *testing.T, connect connect) {
		conn, cause := connect(endpoint.Protocol{IdleTimeout: time.Hour}, testkit.Echo)
		exchange(t, conn)
		began := time.Now()
		_, err := conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
		assert.Equal(t, time.Hour, time.Since(began))
		assert.ErrorIs(t, <-cause, endpoint.ErrIdleTimeout)
	})
}

func TestAHalfClosedClientGetsItsReplies(t *testing.T) {
	test := func(t *testing.T, connect connect) {
		conn, cause := connect(endpoint.Protocol{}, testkit.Echo)
		fmt.Fprint(conn, "one\ntwo\n")
		endpointtest.CloseWrite(t, conn)
		got, err := io.ReadAll(conn)
		require.NoError(t, err)
		assert.Equal(t, "one\ntwo\n", string(got))
		assert.NoError(t, <-cause)
	}
	overMemory(t, test)
	overSockets(t, test)
}

func TestAResetIsTheCause(t *testing.T) {
	test := func(t *testing.T, connect connect) {
		conn, cause := connect(endpoint.Protocol{}, testkit.Echo)
		exchange(t, conn)
		endpointtest.Reset(t, conn)
		assert.ErrorIs(t, <-cause, syscall.ECONNRESET)
	}
	overMemory(t, test)
	if testkit.ShowsResets {
		overSockets(t, test)
	}
}

func TestAClientThatDoesNotReadMeetsWriteTimeoutAndAReset(t *testing.T) {
	overMemory(t, func(t *testing.T, connect connect) {
		conn, cause := connect(endpoint.Protocol{WriteTimeout: time.Hour}, func(c *endpoint.Conn, _ []byte) error {
			return c.Writev(make([]byte, 1<<20))
		})
		began := time.Now()
		fmt.Fprint(conn, "more\n")
		assert.ErrorIs(t, <-cause, endpoint.ErrWriteTimeout)
		assert.GreaterOrEqual(t, time.Since(began), time.Hour)
		_, err := io.ReadAll(conn)
		assert.ErrorIs(t, err, syscall.ECONNRESET)
	})
}

func TestATestMayEndWhileAHandlerSleeps(t *testing.T) {
	var woke int
	overMemory(t, func(_ *testing.T, connect connect) {
		conn, _ := connect(endpoint.Protocol{}, func(*endpoint.Conn, []byte) error {
			time.Sleep(time.Hour)
			woke++
			return nil
		})
		fmt.Fprint(conn, "sleep\n")
		synctest.Wait()
	})
	assert.Equal(t, 2, woke)
}

func TestAClientLibraryReachesTheServerOverMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := endpointtest.Start(t, endpoint.Protocol{Codec: codec.Lines(256), Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error {
			if len(line) > 0 {
				return nil
			}
			defer c.Close()
			return c.Writev([]byte("HTTP/1.0 204 No Content\r\n\r\n"))
		})})
		client := http.Client{Transport: &http.Transport{DialContext: server.DialContext}}
		response, err := client.Get("http://" + server.Addr)
		require.NoError(t, err)
		defer response.Body.Close()
		assert.Equal(t, http.StatusNoContent, response.StatusCode)
	})
}
