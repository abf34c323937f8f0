// Package http2_test drives the HTTP/2 server with h2spec, Go's client, curl, nghttp, h2load and Chromium.
package http2_test

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/interop/internal/harness"
)

var faces = map[string][]string{"native": nil, "std": {"-std"}}

// newKeyPair returns a file that holds a certificate for 127.0.0.1 and its key.
func newKeyPair(t *testing.T) string {
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	key, err := x509.MarshalPKCS8PrivateKey(donor.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	return writeFile(t, slices.Concat(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: donor.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

var content = func() []byte {
	p := make([]byte, 5<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // never fails
	return p
}()

// describe answers with the request's version and the SHA-256 of its body.
func describe(w http.ResponseWriter, r *http.Request) {
	sum := sha256.New()
	if _, err := io.Copy(sum, r.Body); err == nil {
		fmt.Fprintf(w, "%s %x", r.Proto, sum.Sum(nil))
	}
}

func described(body []byte) string { return fmt.Sprintf("HTTP/2.0 %x", sha256.Sum256(body)) }

// sites serves the same routes in the clear and over TLS, and returns their URLs and the certificate.
func sites(t *testing.T, mux *http.ServeMux) (urls []string, pair string) {
	mux.HandleFunc("/describe", describe)
	mux.HandleFunc("/content", func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "content.bin", time.Time{}, bytes.NewReader(content))
	})
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", "Copied")
		n, _ := io.Copy(w, r.Body)
		w.Header().Set("Copied", fmt.Sprint(n))
	})
	mux.HandleFunc("/refuse", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", http.StatusForbidden) })
	pair = newKeyPair(t)
	cert, err := tls.LoadX509KeyPair(pair, pair)
	require.NoError(t, err)
	secure := http1.Config{TLS: &tls.Config{Certificates: []tls.Certificate{cert}}}
	return []string{
		"http://" + endpointtest.Start(t, http1.Protocol(http1.Std(mux))).Addr,
		"https://" + endpointtest.Start(t, secure.Protocol(http1.Std(mux))).Addr,
	}, pair
}

func curl(t *testing.T, pair string, args ...string) string {
	return harness.Run(t, "", "curl", append([]string{"--disable", "--silent", "--show-error", "--noproxy", "*",
		"--max-time", "10", "--cacert", pair, "--http2-prior-knowledge"}, args...)...)
}

func TestCurl(t *testing.T) {
	urls, pair := sites(t, http.NewServeMux())
	file := writeFile(t, content)
	for _, url := range urls {
		assert.Equal(t, described(nil), curl(t, pair, url+"/describe"))
		assert.Equal(t, described(content), curl(t, pair, "--header", "Expect: 100-continue", "--upload-file", file, url+"/describe"))
		assert.True(t, curl(t, pair, "--range", "1000-", url+"/content") == string(content[1000:]))
		assert.Contains(t, curl(t, pair, "--head", url+"/content"), fmt.Sprintf("content-length: %d\r\n", len(content)))
		assert.Equal(t, "no\n403", curl(t, pair, "--write-out", "%{http_code}", "--data", "short", url+"/refuse"))
	}
}

func TestCurlGetsAnAnswerThatComesDuringItsUpload(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("/limited", func(w http.ResponseWriter, r *http.Request) {
		defer r.Body.Close()
		_, _ = io.Copy(io.Discard, http.MaxBytesReader(w, r.Body, 1<<20))
		http.Error(w, "no", http.StatusRequestEntityTooLarge)
	})
	mux.HandleFunc("/bare", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusRequestEntityTooLarge) })
	urls, pair := sites(t, mux)
	file := writeFile(t, content)
	for _, url := range urls {
		for path, want := range map[string]string{"/refuse": "no\n403", "/limited": "no\n413", "/bare": "413"} {
			for _, field := range []string{"Expect:", "Expect: 100-continue", "Transfer-Encoding: chunked"} {
				for range 4 { // It depends on what curl finds in one read.
					assert.Equal(t, want, curl(t, pair, "--write-out", "%{http_code}", "--header", field, "--data-binary", "@"+file, url+path))
				}
			}
		}
	}
}

func TestNghttp(t *testing.T) {
	urls, _ := sites(t, http.NewServeMux())
	file := writeFile(t, content)
	for _, url := range urls {
		for _, options := range []string{
			"--no-dep", "--window-bits=12 --connection-window-bits=14", "--padding=200 --continuation", "--header-table-size=0",
			"--trailer=a:b --no-content-length", "--expect-continue",
		} {
			got := harness.Run(t, "", "nghttp", append(strings.Fields(options), "--data", file, url+"/echo")...)
			assert.True(t, got == string(content), "%s %s: %d bytes", url, options, len(got))
		}
		assert.Contains(t, harness.Run(t, "", "nghttp", "--verbose", "--null-out", "--data", file, url+"/echo"), fmt.Sprint("copied: ", len(content)))
	}
}

func TestExampleUnderH2load(t *testing.T) {
	for face, args := range faces {
		server := harness.Example(t, "httpserver", args...)
		report := harness.Run(t, "", "h2load", "-n20000", "-c8", "-m250", "http://"+server.Addr+"/plaintext")
		assert.Contains(t, report, "20000 succeeded, 0 failed", face)
		assert.Contains(t, report, "(260000) data", face)
		server.Stop(t)
	}
}

func TestGoClientSharesOneConnection(t *testing.T) {
	urls, _ := sites(t, http.NewServeMux())
	for _, url := range urls {
		transport := &http.Transport{Protocols: new(http.Protocols), MaxConnsPerHost: 1, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
		transport.Protocols.SetHTTP2(true)
		transport.Protocols.SetUnencryptedHTTP2(true)
		var requests sync.WaitGroup
		for i := range 100 {
			requests.Go(func() {
				want := content[i : i+len(content)>>(1+i%24)]
				if res, err := (&http.Client{Transport: transport}).Post(url+"/echo", "", bytes.NewReader(want)); assert.NoError(t, err) {
					defer res.Body.Close()
					got, err := io.ReadAll(res.Body)
					assert.NoError(t, err)
					assert.True(t, bytes.Equal(want, got))
					assert.Equal(t, fmt.Sprint("HTTP/2.0", len(want)), res.Proto+res.Trailer.Get("Copied"))
				}
			})
		}
		requests.Wait()
		transport.CloseIdleConnections()
	}
}

// page downloads, uploads, makes many requests at once, and abandons a stream. Then it posts what it saw.
const page = `<!doctype html><script type="module">
const seen = [performance.getEntriesByType("navigation")[0].nextHopProtocol];
try {
	const body = await (await fetch("/content")).arrayBuffer();
	seen.push(await (await fetch("/describe", {method: "POST", body})).text());
	const echoes = await Promise.all([...Array(300).keys()].map(async i => await (await fetch("/echo", {method: "POST", body: i})).text() === String(i)));
	seen.push(echoes.every(Boolean));
	const events = new EventSource("/events");
	seen.push(await new Promise(resolve => events.onmessage = e => resolve(e.data)));
	events.close();
} catch (e) {
	seen.push(e);
}
await fetch("/seen", {method: "POST", body: seen.join("|")});
</script>`

func TestChromium(t *testing.T) {
	mux, reports := http.NewServeMux(), make(chan string, 2)
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, page) })
	mux.HandleFunc("/events", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "data: live\n\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
		reports <- "the stream was cancelled"
	})
	mux.HandleFunc("/seen", func(_ http.ResponseWriter, r *http.Request) {
		seen, _ := io.ReadAll(r.Body)
		reports <- string(seen)
	})
	urls, _ := sites(t, mux)
	harness.Chromium(t, "--ignore-certificate-errors", urls[1])

	var got []string
	for range 2 {
		select {
		case report := <-reports:
			got = append(got, report)
		case <-time.After(time.Minute):
			t.Fatalf("the page reported only %q", got)
		}
	}
	assert.ElementsMatch(t, []string{"h2|" + described(content) + "|true|live", "the stream was cancelled"}, got)
}
