package main

import (
	"context"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/reactor"
)

type wharfEnd struct{ *client.Peer }

// withWharf gives each end a Reactor of its own, as two programs would have.
func withWharf() (ends [2]end, err error) {
	up := make(chan *client.Peer, 2)
	cfg := client.PeerConfig{
		OnCall:   func(_ context.Context, _ *client.Peer, request []byte) ([]byte, error) { return request, nil },
		OnNotice: func(*client.Peer, []byte) error { return nil },
		OnUp:     func(_ context.Context, p *client.Peer) error { up <- p; return nil },
	}
	protocol, err := client.AcceptPeers(cfg)
	if err != nil {
		return ends, err
	}
	var reactors [2]*reactor.Reactor
	for i := range reactors {
		if reactors[i], err = reactor.New(reactor.Config{}); err != nil {
			return ends, err
		}
	}
	connector, err := reactors[0].Listen("tcp", "127.0.0.1:0", protocol)
	if err != nil {
		return ends, err
	}
	if _, err = client.DialPeer(reactors[1], "tcp", connector.Addr().String(), cfg); err != nil {
		return ends, err
	}
	return [2]end{wharfEnd{<-up}, wharfEnd{<-up}}, nil
}

func (e wharfEnd) call(request []byte) ([]byte, error) { return e.Call(context.Background(), request) }

func (e wharfEnd) transfer(piece []byte, times int) error {
	for range times {
		if err := e.NotifyBulk(context.Background(), piece); err != nil {
			return err
		}
	}
	_, err := e.call(nil)
	return err
}
