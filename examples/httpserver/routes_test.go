package main

import (
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
)

func TestBothFacesServeTheSameRoutesInBothVersions(t *testing.T) {
	http2 := &http.Transport{Protocols: new(http.Protocols)}
	http2.Protocols.SetUnencryptedHTTP2(true)
	for _, routes := range []http1.Handler{http1.HandlerFunc(nativeRoutes), http1.Std(stdRoutes())} {
		s := endpointtest.Start(t, http1.Protocol(routes))
		for path, want := range map[string][]string{
			"/plaintext":   {"200 OK", "text/plain; charset=utf-8", "Hello, World!"},
			"/json?page=1": {"200 OK", "application/json", `{"message":"Hello, World!"}`},
			"/other":       {"404 Not Found", "text/plain; charset=utf-8", "404 page not found\n"},
		} {
			for _, client := range []*http.Client{http.DefaultClient, {Transport: http2}} {
				res, err := client.Get("http://" + s.Addr + path)
				require.NoError(t, err)
				body, err := io.ReadAll(res.Body)
				res.Body.Close()
				require.NoError(t, err)
				assert.Equal(t, want, []string{res.Status, res.Header.Get("Content-Type"), string(body)})
			}
		}
	}
}

func TestBusyPortIsAnError(t *testing.T) {
	s := endpointtest.Start(t, http1.Protocol(http1.HandlerFunc(nativeRoutes)))
	assert.ErrorContains(t, serve(s.Addr, "", "", http1.HandlerFunc(nativeRoutes)), "address already in use")
}
