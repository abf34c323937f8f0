package docs

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func reloading(certFile, keyFile string) (config *tls.Config, reload func() error, err error) {
	var current atomic.Pointer[tls.Certificate]
	reload = func() error {
		certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return err // The last good one stays in use.
		}
		current.Store(&certificate)
		return nil
	}
	config = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		return current.Load(), nil
	}}
	return config, reload, reload()
}

func writePEM(t *testing.T, file, kind string, der []byte) {
	t.Helper()
	require.NoError(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
}

func TestReloadingCertificates(t *testing.T) {
	dir := testkit.TempDir(t)
	certFile, keyFile := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	writeCert := func(c testkit.Certificate) { writePEM(t, certFile, "CERTIFICATE", c.Leaf.Raw) }
	writeKey := func(c testkit.Certificate) {
		der, err := x509.MarshalPKCS8PrivateKey(c.PrivateKey)
		require.NoError(t, err)
		writePEM(t, keyFile, "PRIVATE KEY", der)
	}
	old, renewed := testkit.NewCertificate(t), testkit.NewCertificate(t)
	writeCert(old)
	writeKey(old)
	config, reload, err := reloading(certFile, keyFile)
	require.NoError(t, err)
	protocol := lines((*endpoint.Conn).Send)
	protocol.TLS = config
	server := endpointtest.Start(t, protocol)
	open := tls.Client(server.Dial(t), old.Client())
	exchange(t, open, "before", "before")

	writeCert(renewed)
	require.Error(t, reload(), "the key is still the old one")
	exchange(t, tls.Client(server.Dial(t), old.Client()), "halfway", "halfway")

	writeKey(renewed)
	require.NoError(t, reload())
	exchange(t, tls.Client(server.Dial(t), renewed.Client()), "after", "after")
	exchange(t, open, "still open", "still open")
}
