// Package tls_test talks to wharf's TLS with OpenSSL and curl.
package tls_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/interop/internal/harness"
)

// identity is a self-signed certificate, which serves both sides.
type identity struct{ cert, key string }

func newIdentity(t *testing.T) identity {
	dir := t.TempDir()
	id := identity{filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")}
	harness.Run(t, "", "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1",
		"-subj", "/CN=wharf test", "-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1", "-out", id.cert, "-keyout", id.key)
	return id
}

func (id identity) config(t *testing.T) *tls.Config {
	pair, err := tls.LoadX509KeyPair(id.cert, id.key)
	require.NoError(t, err)
	pool := x509.NewCertPool()
	pool.AddCert(pair.Leaf)
	return &tls.Config{Certificates: []tls.Certificate{pair}, ClientCAs: pool, ClientAuth: tls.VerifyClientCertIfGiven}
}

// sClient returns the arguments for an s_client that verifies the server, and prints only what it receives.
func (id identity) sClient(addr, version string, more ...string) []string {
	flag := "-tls" + strings.ReplaceAll(version, ".", "_")
	return append([]string{"s_client", "-connect", addr, flag, "-CAfile", id.cert, "-verify_return_error", "-quiet"}, more...)
}

func eachVersion(t *testing.T, test func(t *testing.T, version string)) {
	for _, version := range []string{"1.2", "1.3"} {
		t.Run("TLS "+version, func(t *testing.T) { test(t, version) })
	}
}

func TestOpenSSLGetsItsBytesBackFromTheEchoExample(t *testing.T) {
	id := newIdentity(t)
	var text strings.Builder
	for i := range 30_000 {
		fmt.Fprintln(&text, "line", i)
	}
	exe := harness.BuildExample(t, "echo")
	eachVersion(t, func(t *testing.T, version string) {
		echo := harness.Serve(t, exec.Command(exe, "-addr", "127.0.0.1:0", "-tls-cert", id.cert, "-tls-key", id.key))
		cmd := exec.Command(harness.Program(t, "openssl"), id.sClient(echo.Addr, version)...)
		cmd.Stdin = strings.NewReader(text.String())
		client := harness.Start(t, cmd)
		client.Await(t, "line 29999\n")
		assert.True(t, strings.HasSuffix(client.Output(), text.String()), "the echo differs")
		echo.Stop(t)
		client.Wait(t) // OpenSSL fails on an end without close_notify
	})
}

func TestOpenSSLNegotiatesAndResumes(t *testing.T) {
	id := newIdentity(t)
	config := id.config(t)
	config.NextProtos = []string{"wharf/1"}
	server := endpointtest.Start(t, endpoint.Protocol{
		TLS: config,
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, _ []byte) error {
			state, _ := c.TLSState()
			fmt.Fprintf(c, "%s, ALPN %s, SNI %s, %d client certificate, resumed %t", tls.VersionName(state.Version),
				state.NegotiatedProtocol, state.ServerName, len(state.PeerCertificates), state.DidResume)
			return c.Close()
		}),
	})
	eachVersion(t, func(t *testing.T, version string) {
		session := filepath.Join(t.TempDir(), "session")
		for i, flag := range []string{"-sess_out", "-sess_in"} {
			got := harness.Run(t, "?", "openssl", id.sClient(server.Addr, version,
				"-alpn", "other,wharf/1", "-servername", "localhost", "-cert", id.cert, "-key", id.key, flag, session)...)
			assert.Equal(t, fmt.Sprintf("TLS %s, ALPN wharf/1, SNI localhost, 1 client certificate, resumed %t", version, i == 1), got)
		}
	})
}

func TestOpenSSLUpgradesWithSTARTTLS(t *testing.T) {
	id := newIdentity(t)
	config := id.config(t)
	smtp := endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error {
		switch verb, _, _ := strings.Cut(string(line), " "); verb {
		case "EHLO":
			return c.Send([]byte("250 STARTTLS"))
		case "STARTTLS":
			return errors.Join(c.Send([]byte("220 go ahead")), c.StartTLS(config))
		}
		state, _ := c.TLSState()
		return errors.Join(c.Send([]byte("221 "+tls.VersionName(state.Version))), c.Close())
	})
	server := endpointtest.Start(t, endpoint.Protocol{
		Codec: codec.CRLFLines(510),
		Open:  func(c *endpoint.Conn) (endpoint.Handler, error) { return smtp, c.Send([]byte("220 ready")) },
	})
	eachVersion(t, func(t *testing.T, version string) {
		got := harness.Run(t, "QUIT\r\n", "openssl", id.sClient(server.Addr, version, "-starttls", "smtp")...)
		assert.Equal(t, "221 TLS "+version+"\r\n", got)
	})
}

// The response has no length, so its end is the close that follows the last byte.
func TestCurlDownloadsAFile(t *testing.T) {
	id := newIdentity(t)
	body := strings.Repeat("0123456789abcde\n", 1<<18)
	path := filepath.Join(t.TempDir(), "body")
	require.NoError(t, os.WriteFile(path, []byte(body), 0o600))
	file, err := os.Open(path)
	require.NoError(t, err)
	defer file.Close()
	server := endpointtest.Start(t, endpoint.Protocol{
		TLS:   id.config(t),
		Codec: codec.Delimited("\r\n\r\n", 4096),
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, _ []byte) error {
			return errors.Join(c.Send([]byte("HTTP/1.0 200 OK")), c.SendFile(file, 0, int64(len(body))), c.Close())
		}),
	})
	eachVersion(t, func(t *testing.T, version string) {
		got := harness.Run(t, "", "curl", "-q", "-sS", "--noproxy", "*", "--cacert", id.cert, "--tlsv"+version, "--tls-max", version, "https://"+server.Addr)
		assert.True(t, got == body, "got %d of %d bytes", len(got), len(body))
	})
}
