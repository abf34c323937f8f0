// Package http_test drives the HTTP server with Go's client, curl and wrk.
package http_test

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/interop/internal/harness"
)

// digest answers with the SHA-256 of the request's body, and passes its trailer back.
func digest(w *http1.Response, r *http1.Request) {
	sum := sha256.New()
	if _, err := io.Copy(sum, r); err != nil {
		return
	}
	fmt.Fprintf(w, "%x", sum.Sum(nil))
	if note := r.Trailer("Note"); note != nil {
		w.AddTrailer("Note", string(note))
	}
}

func randomFile(t *testing.T, size int) (path string, content []byte) {
	path, content = filepath.Join(t.TempDir(), "random.bin"), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content) // never fails
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path, content
}

func curl(t *testing.T, args ...string) string {
	t.Helper()
	return harness.Run(t, "", "curl", append([]string{"--disable", "--silent", "--show-error", "--noproxy", "*"}, args...)...)
}

func TestExampleUnderCurlAndWrk(t *testing.T) {
	script := filepath.Join(t.TempDir(), "pipeline.lua")
	require.NoError(t, os.WriteFile(script, []byte(`
		function init() batch = string.rep(wrk.format("GET", "/plaintext"), 16) end
		function request() return batch end`), 0o600))

	for face, args := range map[string][]string{"native": nil, "std": {"-std"}} {
		t.Run(face, func(t *testing.T) {
			server := harness.Example(t, "httpserver", args...)
			base := "http://" + server.Addr

			assert.Equal(t, `Hello, World! 1 {"message":"Hello, World!"} 0 `,
				curl(t, "--write-out", " %{num_connects} ", base+"/plaintext", base+"/json"), "one connection for both")
			assert.Contains(t, curl(t, "--head", base+"/plaintext"), "Content-Length: 13\r\n")
			assert.Equal(t, "Hello, World! 1 Hello, World! 1 ",
				curl(t, "--http1.0", "--write-out", " %{num_connects} ", base+"/plaintext", base+"/plaintext"))
			assert.Equal(t, "Hello, World!", curl(t, "--http2", base+"/plaintext"), "an offer of h2c is passed over")

			for _, options := range [][]string{nil, {"--script", script}} {
				report := harness.Run(t, "", "wrk", append(options, "-t1", "-c16", "-d1s", "--timeout", "30s", base+"/plaintext")...)
				assert.Regexp(t, `\s[1-9]\d* requests in`, report)
				assert.NotContains(t, report, "Socket errors")
				assert.NotContains(t, report, "Non-2xx")
			}
			server.Stop(t)
		})
	}
}

func TestCurlUploads(t *testing.T) {
	path, content := randomFile(t, 8<<20)
	url := "http://" + endpointtest.Start(t, http1.Protocol(http1.HandlerFunc(digest))).Addr + "/"
	for _, framing := range []string{"Expect: 100-continue", "Transfer-Encoding: chunked"} {
		out := curl(t, "--include", "--header", framing, "--upload-file", path, url)
		assert.True(t, strings.HasPrefix(out, "HTTP/1.1 100 Continue\r\n"), out)
		assert.Contains(t, out, fmt.Sprintf("%x", sha256.Sum256(content)))
	}

	limited := endpointtest.Start(t, http1.Config{MaxBodyBytes: 1 << 20}.Protocol(http1.HandlerFunc(digest)))
	assert.Contains(t, curl(t, "--upload-file", path, "http://"+limited.Addr+"/"), "413")
}

func TestCurlDownloadsFilesWithAndWithoutTLS(t *testing.T) {
	path, content := randomFile(t, 8<<20)
	donor := httptest.NewTLSServer(nil) // for its certificate
	donor.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}), 0o600))

	files := http1.Std(http.FileServer(http.Dir(filepath.Dir(path))))
	for scheme, config := range map[string]http1.Config{"http": {}, "https": {TLS: &tls.Config{Certificates: donor.TLS.Certificates}}} {
		url := scheme + "://" + endpointtest.Start(t, config.Protocol(files)).Addr + "/random.bin"
		assert.True(t, curl(t, "--cacert", authority, url, url) == string(content)+string(content), scheme)
		assert.True(t, curl(t, "--cacert", authority, "--http1.0", "--range", "1000-", url) == string(content[1000:]), scheme)
	}
}

func TestGoClientStreamsWithTrailersOnKeptConnections(t *testing.T) {
	_, content := randomFile(t, 1<<20)
	url := "http://" + endpointtest.Start(t, http1.Protocol(http1.HandlerFunc(digest))).Addr
	var clients sync.WaitGroup
	for range 8 {
		clients.Go(func() {
			client := &http.Client{Transport: new(http.Transport)}
			defer client.CloseIdleConnections()
			for size := 1; size <= len(content); size *= 4 {
				ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
					GotConn: func(info httptrace.GotConnInfo) { assert.Equal(t, size > 1, info.Reused) },
				})
				req, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, io.MultiReader(bytes.NewReader(content[:size])))
				req.Trailer = http.Header{"Note": {fmt.Sprint(size)}}
				res, err := client.Do(req)
				if !assert.NoError(t, err) {
					return
				}
				sum, err := io.ReadAll(res.Body)
				res.Body.Close()
				assert.NoError(t, err)
				assert.Equal(t, fmt.Sprintf("%x", sha256.Sum256(content[:size])), string(sum))
				assert.Equal(t, req.Trailer, res.Trailer)
			}
		})
	}
	clients.Wait()
}
