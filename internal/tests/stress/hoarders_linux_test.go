package stress

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

const (
	miB = 1 << 20
	// ceiling is the child's MaxBuffered. Each kind of hoarder asks it to hold at least eight times that.
	ceiling = 64 * miB
)

// The first byte of a request says what the server is to do.
const (
	askEcho      = 'e'
	askStats     = 's'
	askReply     = 'r' // send a large reply
	askWork      = 'w' // keep the message in a call of Go
	askJoin      = 'j' // join the group that the second byte names
	askBroadcast = 'b' // send that group almost as much as a member may fall behind
)

type hoarderStats struct {
	Buffered int64
	Open     int
	Evicted  uint64
}

func listenToHoarders(r *reactor.Reactor) (plain, secure string, err error) {
	var groups [256]endpoint.Group
	large := make([]byte, 16*miB)
	p := endpoint.Protocol{Codec: codec.LengthPrefix(4, 48*miB), Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, msg []byte) (err error) {
		switch msg[0] {
		case askStats:
			stats := r.Stats()
			return endpoint.SendJSON(c, hoarderStats{stats.Buffered, stats.Open, stats.Closed[endpoint.ReasonMemory]})
		case askReply:
			return c.Send(large)
		case askWork:
			return c.Go(func() error { <-c.Context().Done(); return c.Send(msg) })
		case askJoin:
			err = groups[msg[1]].Join(c)
		case askBroadcast:
			for range 120 {
				err = errors.Join(err, groups[msg[1]].Broadcast(large[:64<<10]))
			}
		}
		return errors.Join(err, c.Send(msg))
	})}
	first, err := r.Listen("tcp", "127.0.0.1:0", p)
	if err != nil {
		return "", "", err
	}
	p.TLS = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return nil, errPlanned }}
	second, err := r.Listen("tcp", "127.0.0.1:0", p)
	if err != nil {
		return "", "", err
	}
	return first.Addr().String(), second.Addr().String(), nil
}

func framed(msg ...byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(msg))), msg...)
}

// hoard has n clients send the same bytes at once. It returns when each has finished, has been
// cut off, or has been held back for a while.
func (c *child) hoard(n int, addr string, request []byte) (crowd []*testkit.Peer) {
	var sending sync.WaitGroup
	defer sending.Wait()
	for range n {
		peer := c.dialNarrow(addr)
		sent := testkit.Async(func() bool { _, err := peer.Write(request); return err == nil })
		sending.Go(func() {
			select {
			case <-sent:
			case <-time.After(time.Second):
			}
		})
		crowd = append(crowd, peer)
	}
	return crowd
}

func (c *child) dialNarrow(addr string) *testkit.Peer {
	peer := c.dial(addr)
	require.NoError(c.t, peer.Raw.(*net.TCPConn).SetReadBuffer(4<<10))
	return peer
}

// stallers are the hoarders that keep memory which others wait for, and that dropping them frees.
var stallers = []string{"half-sent frames", "groups", "handshakes"}

var hoarders = map[string]func(*child) []*testkit.Peer{
	"half-sent frames": func(c *child) []*testkit.Peer {
		return c.hoard(32, c.Addr, framed(make([]byte, 40*miB)...)[:20*miB])
	},
	"replies that nobody reads": func(c *child) []*testkit.Peer { return c.hoard(64, c.Addr, framed(askReply)) },
	"calls of Go": func(c *child) []*testkit.Peer {
		return c.hoard(6, c.Addr, bytes.Repeat(framed(bytes.Repeat([]byte{askWork}, miB)...), 100))
	},
	"small calls of Go": func(c *child) (crowd []*testkit.Peer) {
		for range 60 {
			crowd = append(crowd, c.hoard(10, c.Addr, bytes.Repeat(framed(askWork), 128))...)
			time.Sleep(20 * time.Millisecond) // The calls start, and block.
		}
		return crowd
	},
	"groups": func(c *child) (crowd []*testkit.Peer) {
		publisher := c.dial(c.Addr)
		for group := range byte(100) {
			for range 8 {
				member := c.dialNarrow(c.Addr)
				member.Exchange(string(framed(askJoin, group)))
				crowd = append(crowd, member)
			}
			publisher.Exchange(string(framed(askBroadcast, group)))
		}
		return append(crowd, publisher)
	},
	"handshakes": func(c *child) (crowd []*testkit.Peer) {
		// Whole records, which hold all but the end of the largest ClientHello.
		var records []byte
		for part := range slices.Chunk(append([]byte{1, 0, 0xff, 0xff}, make([]byte, 60<<10)...), 16<<10) {
			records = append(binary.BigEndian.AppendUint16(append(records, 22, 3, 1), uint16(len(part))), part...)
		}
		for range 40 {
			crowd = append(crowd, c.hoard(100, c.Secure, records)...)
			c.dial(c.Addr).Finish() // The server has caught up.
		}
		return crowd
	},
}

func TestMaxBufferedBoundsResidentMemoryAndSparesModestClients(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("most of the process is the race detector's memory")
	}
	for name, hoard := range hoarders {
		t.Run(name, func(t *testing.T) {
			c := startChild(t, testkit.Case{Transport: testkit.TCP}, childSettings{MaxBuffered: ceiling})
			observer, modest := c.dial(c.Addr), c.dial(c.Addr)
			stats := func() (s hoarderStats) {
				observer.SendBytes(framed(askStats))
				require.NoError(t, json.Unmarshal(observer.Take(int(binary.BigEndian.Uint32(observer.Take(4)))), &s))
				return s
			}
			baseline, done := c.memory("VmRSS"), make(chan struct{})
			served := testkit.Async(func() error { return echoUntil(done, modest) })

			crowd := hoard(c)
			stalls := slices.Contains(stallers, name)
			testkit.Until(t, "those that have stalled to be closed", func() bool { return stats().Evicted > 0 || !stalls })
			assert.Equal(t, stalls, stats().Evicted > 0)
			close(done)
			require.NoError(t, <-served)
			peak := c.memory("VmHWM") - baseline
			t.Logf("resident memory grew by %d MiB, and %d connections were closed", peak/miB, stats().Evicted)
			assert.Less(t, peak, int64(3*ceiling/2))
			assert.Equal(t, stalls, strings.Contains(c.log.String(), "MaxBuffered"))

			for _, peer := range crowd {
				peer.Reset()
			}
			testkit.Until(t, "the count to come back", func() bool { s := stats(); return s.Open == 2 && s.Buffered < 64<<10 })
		})
	}
}

func echoUntil(done <-chan struct{}, peer *testkit.Peer) error {
	request := framed(bytes.Repeat([]byte{askEcho}, 20<<10)...)
	for reply := make([]byte, len(request)); !testkit.Ready(done); time.Sleep(time.Millisecond) {
		if _, err := peer.Write(request); err != nil {
			return err
		}
		if _, err := io.ReadFull(peer, reply); err != nil || !bytes.Equal(request, reply) {
			return fmt.Errorf("a modest client's reply is wrong: %w", err)
		}
	}
	return nil
}

// memory returns a figure of the child's status, in bytes.
func (c *child) memory(field string) (kiB int64) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.pid))
	require.NoError(c.t, err)
	_, rest, _ := strings.Cut(string(status), field+":")
	_, err = fmt.Sscan(rest, &kiB)
	require.NoError(c.t, err)
	return kiB << 10
}
