// Package meshtest kills and restarts the nodes of examples/mesh under load, wherever they run.
package meshtest

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

const (
	writers, readers = 24, 128
	// batch is how many writes are acknowledged while a node is down, and again before the next goes down.
	batch    = 200
	patience = time.Minute
)

// Mesh is some nodes.
type Mesh struct {
	Addrs []string
	// Command returns the command that runs a node with these arguments.
	Command func(node int, args ...string) *exec.Cmd
}

type process struct {
	cmd *exec.Cmd
	log testkit.Log
}

func (m Mesh) start(t *testing.T, node int) *process {
	others := slices.Delete(slices.Clone(m.Addrs), node, node+1)
	p := &process{cmd: m.Command(node, append([]string{"-addr", m.Addrs[node]}, others...)...)}
	p.cmd.Stderr = &p.log
	require.NoError(t, p.cmd.Start())
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			t.Logf("node %d said:\n%s", node, &p.log)
		}
	})
	return p
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It may have ended.
	_ = p.cmd.Wait()
}

func (p *process) awaitReady(t *testing.T) {
	require.Eventually(t, func() bool { return strings.Contains(p.log.String(), " 0 snapshots to go") }, patience, 5*time.Millisecond)
}

func valueOf(key string) string { return strings.Repeat(key+" ", 40) }

// Survives kills each node in turn, so many times over, and then reads back every write that was acknowledged.
func (m Mesh) Survives(t *testing.T, rounds int) {
	r, err := reactor.New(reactor.Config{})
	require.NoError(t, err)
	defer r.Close()
	var (
		nodes []*process
		peers []*client.Peer
	)
	for node, addr := range m.Addrs {
		nodes = append(nodes, m.start(t, node))
		p, err := client.DialPeer(r, "tcp", addr, client.PeerConfig{Protocol: endpoint.Protocol{Codec: codec.Lines(1 << 20)}})
		require.NoError(t, err)
		defer p.Close()
		peers = append(peers, p)
	}
	for _, node := range nodes {
		node.awaitReady(t)
	}

	var (
		count   atomic.Int64
		acked   = make([][]string, writers)
		working sync.WaitGroup
	)
	load, stop := context.WithTimeout(t.Context(), 5*patience)
	defer working.Wait()
	defer stop()
	for w := range writers {
		working.Go(func() {
			for i := 0; load.Err() == nil; i++ {
				key := fmt.Sprint(w, "-", i)
				if _, err := peers[w%len(peers)].Call(load, fmt.Append(nil, "set ", key, " ", valueOf(key))); err == nil {
					acked[w] = append(acked[w], key)
					count.Add(1)
				}
				time.Sleep(5 * time.Millisecond) // It keeps the snapshots small on a fast machine.
			}
		})
	}
	awaitWrites := func() {
		goal := count.Load() + batch
		require.Eventually(t, func() bool { return count.Load() >= goal }, patience, 5*time.Millisecond, "writes are acknowledged")
	}
	for turn := range rounds * len(nodes) {
		node := turn % len(nodes)
		awaitWrites()
		nodes[node].kill()
		awaitWrites()
		nodes[node] = m.start(t, node)
		nodes[node].awaitReady(t)
	}
	stop()
	working.Wait()
	readBack(t, peers, slices.Concat(acked...))
}

func readBack(t *testing.T, peers []*client.Peer, keys []string) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var working sync.WaitGroup
	for first := range readers {
		working.Go(func() {
			for i := first; i < len(keys) && !t.Failed(); i += readers {
				get := func() ([]byte, error) { return peers[i%len(peers)].Call(ctx, []byte("get "+keys[i])) }
				value, err := get()
				for err != nil && ctx.Err() == nil { // A link to the last node may not be up again yet.
					time.Sleep(10 * time.Millisecond)
					value, err = get()
				}
				assert.NoError(t, err)
				assert.Equal(t, valueOf(keys[i]), string(value))
			}
		})
	}
	working.Wait()
	t.Logf("read back %d acknowledged writes", len(keys))
}
