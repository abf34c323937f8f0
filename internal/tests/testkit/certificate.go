package testkit

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Certificate is self-signed, and good for a server or a client.
type Certificate struct {
	tls.Certificate
	Roots *x509.CertPool // trusts it alone
}

// NewCertificate makes one for the loopback addresses and the given names, by
// default "localhost". The first name is its subject.
func NewCertificate(t testing.TB, names ...string) Certificate {
	t.Helper()
	if len(names) == 0 {
		names = []string{"localhost"}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: names[0]}, DNSNames: names, IPAddresses: []net.IP{{127, 0, 0, 1}, net.IPv6loopback},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	c := Certificate{tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, x509.NewCertPool()}
	c.Roots.AddCert(leaf)
	return c
}

// Server returns a new configuration that presents c.
func (c Certificate) Server() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{c.Certificate}}
}

// Client returns a new configuration that trusts c, and asks for its first name.
func (c Certificate) Client() *tls.Config {
	return &tls.Config{RootCAs: c.Roots, ServerName: c.Leaf.DNSNames[0]}
}
