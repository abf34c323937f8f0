package endpoint_test

import (
	"crypto/tls"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestBadProtocolIsRefusedWithTheFieldsName(t *testing.T) {
	r, err := reactor.New(reactor.Config{})
	require.NoError(t, err)
	defer r.Close()
	echo := endpoint.HandlerFunc(testkit.Echo)
	for field, p := range map[string]endpoint.Protocol{
		"Handler":     {},
		"Open":        {Handler: echo, Open: func(*Conn) (endpoint.Handler, error) { return echo, nil }},
		"OutputLimit": {Handler: echo, OutputLimit: -1},
		"GoLimit":     {Handler: echo, GoLimit: -1},
		"TLS":         {Handler: echo, TLS: new(tls.Config)},
		"Codec":       {Handler: echo, Codec: codec.LengthPrefix(7, 100)},
	} {
		_, err := r.Listen("tcp", "127.0.0.1:0", p)
		assert.ErrorContains(t, err, "Protocol."+field)
	}
}
