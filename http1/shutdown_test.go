package http1_test

import (
	"context"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/http1"
)

func beginShutdown(s *endpointtest.Server) <-chan error {
	done := make(chan error, 1)
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
		defer cancel()
		done <- s.Reactor.Shutdown(ctx)
	}()
	return done
}

// shutDown starts a shutdown, and returns once the server has stopped accepting. That can take a
// second, if the kernel drops a SYN that meets the closing listener.
func shutDown(t *testing.T, s *endpointtest.Server) <-chan error {
	done := beginShutdown(s)
	eventually(t, func() bool {
		conn, err := net.Dial("tcp", s.Addr)
		if err == nil {
			conn.Close()
		}
		return err != nil
	})
	return done
}

func TestShutdownFinishesWhatHadBegun(t *testing.T) {
	entered := make(chan struct{}, 2)
	s := serve(t, func(w *http1.Response, r *http1.Request) {
		if string(r.Path()) == "/slow" {
			entered <- struct{}{}
			assert.Eventually(t, r.Conn().ShuttingDown, 10*time.Second, time.Millisecond)
		}
		echo(w, r)
	})
	fresh, silent, idle, midHead := dial(t, s), dial(t, s), dial(t, s), dial(t, s)
	idle.send(get).reply()
	midHead.send(get + post).reply()
	running, pipelined := dial(t, s).send(getPath("/slow")), dial(t, s).send(getPath("/slow")+getPath("/1"))
	receive(t, entered)
	receive(t, entered)
	pipelined.send(getPath("/2"))

	done := beginShutdown(s)
	assert.Empty(t, idle.rest())
	idle.Close()
	fresh.send(get).last(200)
	midHead.send("\r\n").last(200)
	assert.Equal(t, "/slow", running.last(200).text)
	assert.Equal(t, "/slow", pipelined.reply().text)
	assert.Equal(t, "/1", pipelined.reply().text)
	assert.Equal(t, "/2", pipelined.last(200).text)
	assert.Empty(t, silent.rest())
	silent.Close()
	assert.NoError(t, receive(t, done))
}

func TestShutdownAnnouncesTheCloseAfterABodyStillArriving(t *testing.T) {
	eachFace(t, http1.Config{}, func(t *testing.T, s *endpointtest.Server) {
		c := dial(t, s).send(post + "Content-Length: 2\r\nExpect: 100-continue\r\n\r\n")
		c.reply()
		done := shutDown(t, s)
		assert.Equal(t, "/ab", c.send("ab").last(200).text)
		assert.NoError(t, receive(t, done))
	})
}

func TestRequestPipelinedDuringShutdownIsTheLast(t *testing.T) {
	entered := make(chan struct{})
	s := serve(t, func(w *http1.Response, r *http1.Request) {
		if string(r.Path()) == "/slow" {
			close(entered)
			assert.Eventually(t, func() bool { return kit.Available(r.Conn()) > 0 }, 10*time.Second, time.Millisecond)
		}
		echo(w, r)
	})
	idle, c := dial(t, s), dial(t, s).send(getPath("/slow"))
	idle.send(get).reply()
	receive(t, entered)
	done := shutDown(t, s)
	idle.rest()
	idle.Close()

	assert.False(t, c.send(getPath("/late")).reply().Close)
	assert.Equal(t, "/late", c.last(200).text)
	assert.NoError(t, receive(t, done))
}

func TestIdleConnectionsCloseWhileAHandlerStillRuns(t *testing.T) {
	release := make(chan struct{})
	s := serve(t, func(w *http1.Response, r *http1.Request) {
		if string(r.Path()) == "/slow" && w.Flush() == nil {
			<-release
		}
	})
	idle, busy := dial(t, s), dial(t, s).send(getPath("/slow"))
	idle.send(get).reply()
	busy.head(http.MethodGet)
	done := shutDown(t, s)
	require.NoError(t, idle.SetDeadline(time.Now().Add(5*time.Second))) // well short of the time that Shutdown has
	assert.Empty(t, idle.rest())
	idle.Close()
	close(release)
	assert.Equal(t, "0\r\n\r\n", busy.rest())
	busy.Close()
	assert.NoError(t, receive(t, done))
}

func TestShutdownLeavesAnUpgradedPipeToItsPeers(t *testing.T) {
	backend := endpointtest.Start(t, endpoint.Protocol{Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, msg []byte) error { return c.Send(msg) })})
	front := make(chan *endpointtest.Server, 1)
	s := serve(t, func(w *http1.Response, r *http1.Request) {
		back, err := (<-front).Reactor.Dial(r.Context(), "tcp", backend.Addr, endpoint.Protocol{})
		if assert.NoError(t, err) {
			conn, err := w.Upgrade()
			assert.True(t, err == nil && endpoint.Pipe(conn, back) == nil)
		}
	})
	front <- s
	c := dial(t, s).send(get)
	c.head(http.MethodGet)
	done := shutDown(t, s)
	time.Sleep(1200 * time.Millisecond) // longer than a new connection's grace
	c.send("still here").expect("still here")
	c.Close()
	assert.NoError(t, receive(t, done))
}
