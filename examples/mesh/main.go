// Mesh is one node of a replicated map. The nodes dial each other, and a client may call any of them:
//
//	mesh -addr 127.0.0.1:9001 127.0.0.1:9002 127.0.0.1:9003    (and likewise for the other two)
//	printf 'C1 set color red\n' | nc -q 1 127.0.0.1 9001
//	printf 'C1 get color\n' | nc -q 1 127.0.0.1 9002
//
// A write is acknowledged when most nodes have it, and a read asks most nodes. Nothing is kept on disk: a node
// that starts takes a snapshot from every other before it serves. So restart one node at a time. Of two
// writes to a key, the later by the nodes' clocks wins.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:9001", "`address` to listen on; the other nodes' follow the flags")
	flag.Parse()
	if err := run(*addr, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "mesh:", err)
		os.Exit(1)
	}
}

func run(addr string, others []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	defer r.Close()

	n := &node{entries: map[string]entry{}, ready: make(chan struct{})}
	cfg := client.PeerConfig{Protocol: endpoint.Protocol{Codec: codec.Lines(1 << 20)}, OnCall: n.onCall, OnNotice: n.onPiece}
	protocol, err := client.AcceptPeers(cfg)
	if err != nil {
		return err
	}
	var missing sync.WaitGroup
	for _, other := range others {
		missing.Add(1)
		synced := sync.OnceFunc(missing.Done)
		cfg.OnUp = func(ctx context.Context, p *client.Peer) error {
			_, err := p.Call(ctx, []byte("snapshot")) // The reply follows the last piece.
			if err == nil {
				synced()
			}
			return err
		}
		p, err := client.DialPeer(r, "tcp", other, cfg)
		if err != nil {
			return err
		}
		defer p.Close()
		n.others = append(n.others, p)
	}
	if _, err = r.Listen("tcp", addr, protocol); err != nil {
		return err
	}
	go func() {
		missing.Wait()
		close(n.ready)
		slog.Info("ready", "addr", addr)
	}()
	return r.Serve(ctx)
}
