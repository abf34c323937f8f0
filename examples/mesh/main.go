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
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:9001", "`address` to listen on; the other nodes' follow the flags")
	flag.Parse()
	r, err := reactor.New(reactor.Config{})
	check(err)
	n := &node{entries: map[string]string{}}
	n.missing.Store(int32(flag.NArg()))
	cfg := client.PeerConfig{Protocol: endpoint.Protocol{Codec: codec.Lines(1 << 20)}, OnCall: n.onCall, OnNotice: n.onPiece}
	protocol, err := client.AcceptPeers(cfg)
	check(err)
	for _, other := range flag.Args() {
		var first sync.Once
		cfg.OnUp = func(ctx context.Context, p *client.Peer) error {
			_, err := p.Call(ctx, []byte("snapshot")) // The reply follows the last piece.
			if err == nil {
				first.Do(func() { log.Println(n.missing.Add(-1), "snapshots to go") })
			}
			return err
		}
		p, err := client.DialPeer(r, "tcp", other, cfg)
		check(err)
		n.others = append(n.others, p)
	}
	_, err = r.Listen("tcp", *addr, protocol)
	check(err)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	check(r.Serve(ctx))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

type node struct {
	others  []*client.Peer
	missing atomic.Int32 // how many of their snapshots have yet to come

	mu      sync.Mutex
	entries map[string]string // "KEY TIME VALUE". TIME has a fixed width, so the later of two sorts last.
}

// merge keeps the later of entry and the one that its key has, and returns that. A key alone is older than any.
func (n *node) merge(entry string) string {
	key, _, _ := strings.Cut(entry, " ")
	n.mu.Lock()
	defer n.mu.Unlock()
	if entry != key && entry > n.entries[key] {
		n.entries[key] = entry
	}
	return max(entry, n.entries[key])
}

func (n *node) onCall(ctx context.Context, from *client.Peer, request []byte) ([]byte, error) {
	op, arg, _ := strings.Cut(string(request), " ")
	key, value, _ := strings.Cut(arg, " ")
	if op == "set" {
		arg = fmt.Sprintf("%s %020d %s", key, time.Now().UnixNano(), value)
	}
	switch {
	case op == "snapshot":
		return nil, n.sendSnapshot(ctx, from)
	case n.missing.Load() > 0:
		return nil, errors.New("this node is still catching up")
	case len(arg) > 1<<10+21 || strings.ContainsAny(arg, "\t\r"): // No snapshot could carry it. TIME adds 21 bytes.
		return nil, errors.New("a key and its value may have 1 KiB, and no tab or carriage return")
	case op == "merge":
		return []byte(n.merge(arg)), nil
	case op == "set":
		return []byte("OK"), n.spread(ctx, arg)
	case op == "get":
		err := n.spread(ctx, key)
		_, stamped, _ := strings.Cut(n.merge(key), " ")
		_, value, _ = strings.Cut(stamped, " ")
		return []byte(value), err
	}
	return nil, errors.New("use get KEY, or set KEY VALUE")
}

// spread merges entry here and on the other nodes, and their answers here. It returns when most nodes have done so.
func (n *node) spread(ctx context.Context, entry string) error {
	request := []byte("merge " + n.merge(entry))
	results := make(chan error, len(n.others))
	for _, p := range n.others {
		go func() {
			theirs, err := p.Call(ctx, request)
			n.merge(string(theirs))
			results <- err
		}()
	}
	for needed, left := (len(n.others)+1)/2, len(n.others); needed > 0; left-- {
		if err := <-results; err == nil {
			needed--
		} else if left == needed {
			return fmt.Errorf("too few nodes answered: %w", err)
		}
	}
	return nil
}

func (n *node) sendSnapshot(ctx context.Context, to *client.Peer) error {
	n.mu.Lock()
	entries := slices.Collect(maps.Values(n.entries))
	n.mu.Unlock()
	for piece := range slices.Chunk(entries, 64) {
		if err := to.NotifyBulk(ctx, []byte(strings.Join(piece, "\t"))); err != nil {
			return err
		}
	}
	return nil
}

func (n *node) onPiece(_ *client.Peer, piece []byte) error {
	for entry := range strings.SplitSeq(string(piece), "\t") {
		n.merge(strings.Clone(entry))
	}
	return nil
}
