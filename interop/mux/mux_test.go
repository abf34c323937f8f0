// Package mux serves the streams of real multiplexers: yamux's, and SSH's channels.
package mux

import (
	"context"
	"crypto/ed25519"
	"io"
	"net"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// echo aborts when it is told to, and reports the cause of each close.
type echo struct{ causes chan error }

func (e echo) OnClose(_ *endpoint.Conn, cause error) { e.causes <- cause }

func (echo) OnMessage(c *endpoint.Conn, msg []byte) error {
	if string(msg) == "abort" {
		c.Abort(nil)
		return nil
	}
	return c.Send(msg)
}

// client is the far end of one stream.
type client struct {
	io.ReadWriter
	closeWrite func() error
}

// A multiplexer joins two sockets, serves p on the first one's streams, and returns what opens one.
type multiplexer func(t *testing.T, near, far net.Conn, r *reactor.Reactor, p endpoint.Protocol) (open func() client)

func yamuxSessions(t *testing.T, near, far net.Conn) (server, client *yamux.Session) {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	server, err := yamux.Server(near, config)
	require.NoError(t, err)
	client, err = yamux.Client(far, config)
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = server.Close(), client.Close() })
	return server, client
}

func overYamux(t *testing.T, near, far net.Conn, r *reactor.Reactor, p endpoint.Protocol) func() client {
	server, session := yamuxSessions(t, near, far)
	return func() client {
		stream, err := session.Open()
		require.NoError(t, err)
		accepted, err := server.Accept()
		require.NoError(t, err)
		_, err = r.AdoptConn(t.Context(), accepted, p)
		require.NoError(t, err)
		return client{stream, stream.Close} // yamux's Close is a half-close.
	}
}

func overSSH(t *testing.T, near, far net.Conn, r *reactor.Reactor, p endpoint.Protocol) func() client {
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	signer, err := ssh.NewSignerFromKey(key)
	require.NoError(t, err)
	config := &ssh.ServerConfig{NoClientAuth: true}
	config.AddHostKey(signer)
	adopted := make(chan error)
	go func() {
		_, channels, requests, err := ssh.NewServerConn(near, config)
		if !assert.NoError(t, err) {
			return
		}
		go ssh.DiscardRequests(requests)
		for offered := range channels {
			channel, requests, err := offered.Accept()
			if err == nil {
				go ssh.DiscardRequests(requests)
				_, err = r.AdoptConn(context.Background(), channel, p)
			}
			adopted <- err
		}
	}()
	conn, channels, requests, err := ssh.NewClientConn(far, "server", &ssh.ClientConfig{HostKeyCallback: ssh.FixedHostKey(signer.PublicKey())})
	require.NoError(t, err)
	session := ssh.NewClient(conn, channels, requests)
	return func() client {
		channel, requests, err := session.OpenChannel("echo", nil)
		require.NoError(t, err)
		go ssh.DiscardRequests(requests)
		require.NoError(t, <-adopted)
		return client{channel, channel.CloseWrite}
	}
}

type rig struct {
	*reactor.Reactor
	near, far net.Conn
	handler   echo
	open      func() client
	t         *testing.T
}

func newRig(t *testing.T) rig {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	r := rig{handler: echo{make(chan error, 8)}, t: t}
	r.far, err = net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	r.near, err = l.Accept()
	require.NoError(t, err)
	require.NoError(t, r.far.SetDeadline(time.Now().Add(3*testkit.Patience)))
	r.Reactor, err = reactor.New(reactor.Config{})
	require.NoError(t, err)
	t.Cleanup(func() { _, _, _ = r.Close(), r.near.Close(), r.far.Close() })
	return r
}

func (r rig) cause() error { return testkit.Receive(r.t, r.handler.causes, "OnClose") }

func (r rig) drain() error {
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Patience)
	defer cancel()
	return r.Shutdown(ctx)
}

func overEach(t *testing.T, test func(*testing.T, rig)) {
	for name, join := range map[string]multiplexer{"yamux": overYamux, "ssh": overSSH} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.open = join(t, r.near, r.far, r.Reactor, endpoint.Protocol{Handler: r.handler})
			test(t, r)
		})
	}
}

func (c client) exchange(t *testing.T) client {
	_, err := io.WriteString(c, "ping")
	require.NoError(t, err)
	reply := make([]byte, 4)
	_, err = io.ReadFull(c, reply)
	require.NoError(t, err)
	require.Equal(t, "ping", string(reply))
	return c
}

func TestAStreamIsEchoedWholeAcrossAHalfClose(t *testing.T) {
	overEach(t, func(t *testing.T, r rig) {
		c, bulk := r.open(), testkit.Pattern(1, 8<<20)
		go func() {
			_, err := c.Write(bulk)
			assert.NoError(t, err)
			assert.NoError(t, c.closeWrite())
		}()
		got, err := io.ReadAll(c)
		require.NoError(t, err)
		require.True(t, string(got) == string(bulk), "got %d bytes, which are not those sent", len(got))
		assert.NoError(t, r.cause())
	})
}

func TestAnAbortEndsItsStreamAndNoOther(t *testing.T) {
	overEach(t, func(t *testing.T, r rig) {
		doomed, other := r.open(), r.open()
		_, err := io.WriteString(doomed, "abort")
		require.NoError(t, err)
		rest, _ := io.ReadAll(doomed) // Neither multiplexer has a call that resets.
		assert.Empty(t, rest)
		assert.ErrorIs(t, r.cause(), endpoint.ErrAborted)
		other.exchange(t)
	})
}

func TestShutdownEndsAStreamWhosePeerKeepsItOpen(t *testing.T) {
	overEach(t, func(t *testing.T, r rig) {
		c := r.open().exchange(t)
		require.NoError(t, r.drain())
		assert.NoError(t, r.cause())
		_, err := io.ReadAll(c)
		assert.NoError(t, err)
	})
}

func TestAStreamClosesWhenItsSessionIsLost(t *testing.T) {
	overEach(t, func(t *testing.T, r rig) {
		r.open().exchange(t)
		require.NoError(t, r.far.Close())
		_ = r.cause() // Both give io.EOF for that.
		assert.NoError(t, r.drain())
	})
}

func TestAYamuxSessionIsAListener(t *testing.T) {
	r := newRig(t)
	server, session := yamuxSessions(t, r.near, r.far)
	_, err := r.Adopt(server, endpoint.Protocol{Handler: r.handler})
	require.NoError(t, err)
	for range 3 {
		stream, err := session.Open()
		require.NoError(t, err)
		require.NoError(t, client{stream, stream.Close}.exchange(t).closeWrite())
		assert.NoError(t, r.cause())
	}
	assert.NoError(t, r.drain())
}
