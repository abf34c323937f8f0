package testkit

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/selfsigned"
)

// Certificate is self-signed, and good for a server or a client.
type Certificate = selfsigned.Certificate

// NewCertificate makes one for the loopback addresses and the given names, by
// default "localhost". The first name is its subject.
func NewCertificate(t testing.TB, names ...string) Certificate {
	t.Helper()
	if len(names) == 0 {
		names = []string{"localhost"}
	}
	c, err := selfsigned.New(names...)
	require.NoError(t, err)
	return c
}
