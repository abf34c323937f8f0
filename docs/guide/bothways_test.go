package guide_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/reactor"
)

func link(r *reactor.Reactor) (*client.Peer, error) {
	hub, err := client.AcceptPeers(client.PeerConfig{
		OnCall: func(ctx context.Context, from *client.Peer, request []byte) ([]byte, error) {
			name, err := from.Call(ctx, []byte("who are you?"))
			return fmt.Appendf(nil, "%s, %s", request, name), err
		},
	})
	if err != nil {
		return nil, err
	}
	listener, err := r.Listen("tcp", "127.0.0.1:0", hub)
	if err != nil {
		return nil, err
	}
	return client.DialPeer(r, "tcp", listener.Addr().String(), client.PeerConfig{
		OnCall: func(context.Context, *client.Peer, []byte) ([]byte, error) { return []byte("agent 7"), nil },
	})
}

func TestHubCallsBackTheAgentThatCalledIt(t *testing.T) {
	r, err := reactor.New(reactor.Config{})
	require.NoError(t, err)
	defer r.Close()
	hub, err := link(r)
	require.NoError(t, err)
	defer hub.Close()
	reply, err := hub.Call(t.Context(), []byte("hello"))
	require.NoError(t, err)
	require.Equal(t, "hello, agent 7", string(reply))
}
