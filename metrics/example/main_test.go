package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestThePagesShowALiveConnection(t *testing.T) {
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	logged, log := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		ended <- run(ctx, slog.New(slog.NewTextHandler(log, nil)), "127.0.0.1:0", "127.0.0.1:0")
		log.Close()
	}()
	var when, addr, admin string
	_, err := fmt.Fscanf(logged, "time=%s level=INFO msg=listening addr=%s admin=%s\n", &when, &addr, &admin)
	require.NoError(t, err)
	logged.Close()

	conn, err := net.Dial("tcp", addr)
	require.NoError(t, err)
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, "!")
	require.NoError(t, err)
	_, err = conn.Read(make([]byte, 1))
	require.NoError(t, err)

	for path, want := range map[string]string{
		"/metrics":                       `wharf_connections_open{connector="tcp://` + addr + `"} 1`,
		"/debug/conns":                   conn.LocalAddr().String(),
		"/debug/pprof/goroutine?debug=1": "wharf/internal/selector",
	} {
		response, err := http.Get("http://" + admin + path)
		require.NoError(t, err)
		page, err := io.ReadAll(response.Body)
		response.Body.Close()
		require.NoError(t, err)
		assert.Contains(t, string(page), want)
	}
	conn.Close()
	stop()
	assert.NoError(t, <-ended)
}

func TestABusyPortIsAnError(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer busy.Close()
	assert.ErrorIs(t, run(t.Context(), slog.Default(), busy.Addr().String(), "127.0.0.1:0"), syscall.EADDRINUSE)
	assert.ErrorIs(t, run(t.Context(), slog.Default(), "127.0.0.1:0", busy.Addr().String()), syscall.EADDRINUSE)
}
