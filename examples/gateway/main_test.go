package main

import (
	"encoding/binary"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
)

func frames(msgs ...string) (stream []byte) {
	for _, msg := range msgs {
		stream = append(binary.BigEndian.AppendUint32(stream, uint32(len(msg))), msg...)
	}
	return stream
}

func send(t *testing.T, conn net.Conn, msgs ...string) {
	_, err := conn.Write(frames(msgs...))
	require.NoError(t, err)
}

func expect(t *testing.T, conn net.Conn, msgs ...string) {
	t.Helper()
	got := make([]byte, len(frames(msgs...)))
	_, err := io.ReadFull(conn, got)
	require.NoError(t, err)
	require.Equal(t, string(frames(msgs...)), string(got))
}

func expectEnd(t *testing.T, conn net.Conn) {
	t.Helper()
	rest, err := io.ReadAll(conn)
	require.NoError(t, err)
	require.Empty(t, rest)
}

func TestRequestsBehindTheLoginAreAnsweredInOrder(t *testing.T) {
	conn := endpointtest.Start(t, gateway(new(endpoint.Group), time.Minute)).Dial(t)
	send(t, conn, "ada-token", "one", "two")
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	expect(t, conn, "welcome ada", "ada: one", "ada: two")
	expectEnd(t, conn)
}

func TestAnUnknownTokenIsDenied(t *testing.T) {
	conn := endpointtest.Start(t, gateway(new(endpoint.Group), time.Minute)).Dial(t)
	send(t, conn, "guess", "ada-token")
	expect(t, conn, "denied")
	expectEnd(t, conn)
}

func TestOnlyThoseWhoDoNotLogInTimeOut(t *testing.T) {
	server := endpointtest.Start(t, gateway(new(endpoint.Group), 500*time.Millisecond))
	prompt := server.Dial(t)
	send(t, prompt, "bob-token")
	expect(t, prompt, "welcome bob")
	expectEnd(t, server.Dial(t))
	send(t, prompt, "still here")
	expect(t, prompt, "bob: still here")
}

func TestPushesReachThoseLoggedIn(t *testing.T) {
	var online endpoint.Group
	server := endpointtest.Start(t, gateway(&online, time.Minute))
	stranger, ada := server.Dial(t), server.Dial(t)
	send(t, ada, "ada-token", "joined")
	expect(t, ada, "welcome ada", "ada: joined")
	go push(t.Context(), &online, time.Millisecond)
	expect(t, ada, "tick 1", "tick 2")

	send(t, stranger, "guess")
	expect(t, stranger, "denied")
	ada.Close()
	assert.Eventually(t, func() bool { return online.Len() == 0 }, 10*time.Second, time.Millisecond)
}

func TestShutdownAnswersWhatHadArrived(t *testing.T) {
	server := endpointtest.Start(t, gateway(new(endpoint.Group), time.Minute))
	conn := server.Dial(t)
	send(t, conn, "ada-token")
	expect(t, conn, "welcome ada")
	send(t, conn, "last")
	stopped := make(chan error)
	go func() { stopped <- server.Reactor.Shutdown(t.Context()) }()
	expect(t, conn, "ada: last")
	expectEnd(t, conn)
	conn.Close()
	assert.NoError(t, <-stopped)
}
