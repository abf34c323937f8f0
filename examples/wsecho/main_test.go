package main

import (
	"bytes"
	"io"
	"net/url"
	"testing"

	"github.com/gobwas/ws"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint/endpointtest"
)

func TestEchoesOnAnyPath(t *testing.T) {
	s := endpointtest.Start(t, protocol())
	for path, sent := range map[string]ws.Frame{
		"/":         ws.NewTextFrame([]byte("ahoy ⚓")),
		"/any/path": ws.NewBinaryFrame(bytes.Repeat([]byte{0xff}, 2<<20)),
	} {
		conn := s.Dial(t)
		_, _, err := ws.Dialer{}.Upgrade(conn, &url.URL{Host: s.Addr, Path: path})
		require.NoError(t, err)
		require.NoError(t, ws.WriteFrame(conn, ws.MaskFrame(sent)))

		want := ws.MustCompileFrame(sent)
		got := make([]byte, len(want))
		_, err = io.ReadFull(conn, got)
		require.NoError(t, err)
		require.True(t, bytes.Equal(want, got), path)
	}
}
