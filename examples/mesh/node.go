package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/wharf/wharf/client"
)

// An entry is "KEY TIME VALUE". TIME has a fixed width, so the later of two entries for a key sorts last.
// A key alone is older than any.
type entry = string

// A piece of a snapshot is about this many bytes of entries, with tabs between them.
const pieceSize = 64 << 10

type node struct {
	others []*client.Peer
	ready  chan struct{} // closed when every other node's snapshot has come

	mu      sync.Mutex
	entries map[string]entry
}

// merge keeps the later of e and the entry that its key has, and returns that.
func (n *node) merge(e entry) entry {
	key, _, _ := strings.Cut(e, " ")
	n.mu.Lock()
	defer n.mu.Unlock()
	if e != key && e > n.entries[key] {
		n.entries[key] = e
	}
	return max(e, n.entries[key])
}

func (n *node) onCall(ctx context.Context, from *client.Peer, request []byte) ([]byte, error) {
	op, arg, _ := strings.Cut(string(request), " ")
	if op == "snapshot" {
		return nil, n.sendSnapshot(ctx, from)
	}
	select {
	case <-n.ready:
	default:
		return nil, errors.New("this node is still catching up")
	}
	key, value, _ := strings.Cut(arg, " ")
	switch {
	case op == "merge":
		return []byte(n.merge(arg)), nil
	case len(arg) > pieceSize || strings.Contains(arg, "\t"):
		return nil, errors.New("a key and its value may have 64 KiB, and no tab")
	case op == "set":
		return []byte("OK"), n.spread(ctx, fmt.Sprintf("%s %020d %s", key, time.Now().UnixNano(), value))
	case op == "get":
		err := n.spread(ctx, key)
		_, stamped, _ := strings.Cut(n.merge(key), " ")
		_, value, _ = strings.Cut(stamped, " ")
		return []byte(value), err
	}
	return nil, fmt.Errorf("unknown request %.20q: use set or get", op)
}

// spread merges e here and on the other nodes, and their answers here. It returns when most nodes have done so.
func (n *node) spread(ctx context.Context, e entry) (failure error) {
	request, results := []byte("merge "+n.merge(e)), make(chan error, len(n.others))
	for _, p := range n.others {
		go func() {
			theirs, err := p.Call(ctx, request)
			n.merge(string(theirs))
			results <- err
		}()
	}
	for needed, left := (len(n.others)+1)/2, len(n.others); needed > 0; left-- {
		if left < needed {
			return fmt.Errorf("too few nodes answered: %w", failure)
		}
		if err := <-results; err != nil {
			failure = err
		} else {
			needed--
		}
	}
	return nil
}

func (n *node) sendSnapshot(ctx context.Context, to *client.Peer) error {
	n.mu.Lock()
	entries := slices.Collect(maps.Values(n.entries))
	n.mu.Unlock()
	var piece []byte
	for i, e := range entries {
		piece = append(append(piece, e...), '\t')
		if len(piece) >= pieceSize || i == len(entries)-1 {
			if err := to.NotifyBulk(ctx, piece); err != nil {
				return err
			}
			piece = piece[:0]
		}
	}
	return nil
}

func (n *node) onPiece(_ *client.Peer, piece []byte) error {
	for e := range strings.SplitSeq(string(piece), "\t") {
		n.merge(strings.Clone(e))
	}
	return nil
}
