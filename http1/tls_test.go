package http1_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
)

func sayVersion(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Proto) }

// fetchTLS makes a request with a client that prefers HTTP/2, and returns the body.
func fetchTLS(t *testing.T, addr string, config *tls.Config) string {
	t.Helper()
	transport := &http.Transport{TLSClientConfig: config.Clone(), ForceAttemptHTTP2: true}
	defer transport.CloseIdleConnections()
	res, err := (&http.Client{Transport: transport}).Get("https://" + addr)
	require.NoError(t, err)
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	require.NoError(t, err)
	return string(body)
}

func TestTLSThatIsSetOnTheProtocolOffersTheVersionsServed(t *testing.T) {
	serverTLS, clientTLS := endpointtest.TLS(t)
	choosing := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return serverTLS, nil }}
	listing := serverTLS.Clone()
	listing.NextProtos = []string{"h2"}
	var onlyHTTP1 http.Protocols
	onlyHTTP1.SetHTTP1(true)
	for want, config := range map[string]http1.Config{"HTTP/2.0": {}, "HTTP/1.1": {Protocols: &onlyHTTP1}} {
		for _, secure := range []*tls.Config{serverTLS, choosing, listing} {
			p := config.Protocol(http1.Std(http.HandlerFunc(sayVersion)))
			p.TLS = secure
			assert.Equal(t, want, fetchTLS(t, endpointtest.Start(t, p).Addr, clientTLS))
		}
	}
}
