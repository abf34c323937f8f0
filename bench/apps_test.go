package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAppsAreComparedWithTheRealServersAndClients(t *testing.T) {
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
	var out strings.Builder
	require.NoError(t, execute(strings.Fields("-rounds 1 -time 1ms -run ^(nats/(4x50|wildcards)|redisproxy/P16|client/16x.*)$"), &out))
	for _, peer := range []string{"nats-server", "twemproxy (C)", "go-redis"} {
		assert.Contains(t, out.String(), "× "+peer)
	}
	assert.NotContains(t, out.String(), "failed")
}

// nats-server pings a client two seconds after it connects.
func TestPingsDoNotSpoilALongTrial(t *testing.T) {
	t.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin")
	var out strings.Builder
	require.NoError(t, execute(strings.Fields("-rounds 1 -time 3s -servers nats-server -run ^nats/single$"), &out))
	assert.NotContains(t, out.String(), "failed")
}
