package main

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
)

func echoFrames(t *testing.T) string {
	return endpointtest.Start(t, endpoint.Protocol{
		Codec:   codec.LengthPrefix(4, 64),
		Handler: endpoint.HandlerFunc((*endpoint.Conn).Send),
	}).Addr
}

func TestSendsTheTokenAndEachLineAndPrintsEveryReply(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(echoFrames(t), "token", strings.NewReader("one\r\n\ntwo"), &out))
	assert.Equal(t, "token\none\n\ntwo\n", out.String())
}

func TestADenialIsAnError(t *testing.T) {
	assert.ErrorContains(t, run(echoFrames(t), "denied", strings.NewReader(""), io.Discard), "denied the token")
}
