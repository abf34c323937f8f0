package main

import (
	"errors"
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

func TestATickIsPrintedAndNotTakenForAReply(t *testing.T) {
	server := endpointtest.Start(t, endpoint.Protocol{
		Codec: codec.LengthPrefix(4, 64),
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, msg []byte) error {
			return errors.Join(c.Send([]byte("tick 1")), c.Send(msg))
		}),
	})
	var out strings.Builder
	require.NoError(t, run(server.Addr, "token", strings.NewReader("one"), &out))
	assert.Equal(t, "tick 1\ntoken\ntick 1\none\n", out.String())
}
