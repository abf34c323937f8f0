//go:build unix

package proxyproto_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/proxyproto"
	"github.com/wharf/wharf/reactor"
)

func TestUnixPeersAreTrustedByChoice(t *testing.T) {
	conn := connect(t, "unix", proxyproto.Preamble{TrustUnix: true}, whoAmI())
	assert.Equal(t, ipv4Wanted+" hi\n", exchange(t, conn, v1Header+"hi\n"))

	conn = connectWith(t, "unix", reactor.ConnectorConfig{Preamble: trust("0.0.0.0/0"), AllowDirect: true}, whoAmI())
	assert.Contains(t, exchange(t, conn, v1Header), "PROXY TCP4")
}
