package endpoint_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
)

func TestMembersSeeBroadcastsInOneOrder(t *testing.T) {
	const senders, count = 3, 100
	each(t, func(t *testing.T, k Case) {
		var group endpoint.Group
		s := k.Serve(t, Script{Protocol: lines, Open: group.Join})
		a, _ := s.Connect()
		b, _ := s.Connect()
		var running sync.WaitGroup
		for sender := range senders {
			running.Go(func() {
				var msg []byte // reused, since the caller keeps it
				for i := range count {
					msg = fmt.Appendf(msg[:0], "%d %03d", sender, i)
					assert.NoError(t, group.Broadcast(msg))
				}
			})
		}
		running.Wait()
		got := string(a.Take(senders * count * len("0 000\n")))
		b.Expect(got)
		var next [senders]int
		for line := range strings.Lines(got) {
			sender := line[0] - '0'
			require.Equal(t, fmt.Sprintf("%d %03d\n", sender, next[sender]), line)
			next[sender]++
		}
	})
}

func TestBroadcastsKeepOrderWithAMembersOwnWrites(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var group endpoint.Group
		peer, conn := k.Serve(t, Script{Open: group.Join}).Connect()
		at := 0
		for i := range 60 {
			piece := pattern()[at:][:[]int{1, 100, 3 * kiB, 9 * kiB, 40 * kiB}[i%5]]
			at += len(piece)
			if i%3 == 0 {
				require.NoError(t, write(conn.Conn, piece))
			} else {
				require.NoError(t, group.Broadcast(piece))
			}
			if i%5 == 4 {
				const cycle = 101 + 52*kiB
				peer.ExpectBytes(pattern()[at-cycle : at])
			}
		}
	})
}

func TestBroadcastUsesEachMembersCodecUnlessTheGroupHasOne(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		own, common := new(endpoint.Group), &endpoint.Group{Codec: codec.Delimited(";", 10)}
		s := k.Serve(t, Script{Open: func(c *Conn) error { return errors.Join(own.Join(c), common.Join(c)) }})
		wants := map[*Peer]string{}
		for want, framing := range map[string]endpoint.Codec{"hi\n": lines.Codec, "\x02hi\x03a\nb": codec.LengthPrefix(1, 10), "hia\nb": nil} {
			peer, conn := s.Connect()
			conn.SetCodec(framing)
			wants[peer] = want + "all;"
		}
		require.NoError(t, own.Broadcast([]byte("hi")))
		require.Error(t, own.Broadcast([]byte("a\nb")), "a line cannot carry it")
		require.Error(t, common.Broadcast([]byte("a;b")))
		require.NoError(t, common.Broadcast([]byte("all")))
		for peer, want := range wants {
			peer.Expect(want)
		}
	})
}

func TestMembersLeaveOnRequestAndBeforeOnClose(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var group endpoint.Group
		s := k.Serve(t, Script{Open: group.Join, Close: func(*Conn, error) { _ = group.Broadcast([]byte(strconv.Itoa(group.Len()))) }})
		leaver, left := s.Connect()
		sender, sent := s.Connect()
		closer, _ := s.Connect()
		require.NoError(t, group.Join(left.Conn))
		require.Equal(t, 3, group.Len())
		require.NoError(t, group.BroadcastExcept(sent.Conn, []byte("a")))
		group.Leave(left.Conn)
		group.Leave(left.Conn)
		require.NoError(t, group.Broadcast([]byte("b")))
		closer.Expect("ab")
		closer.Finish()
		sender.Expect("b1")
		leaver.Expect("a")
		leaver.Finish()
	})
}

func TestSlowMemberIsClosedAndStallsNobody(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		const piece = 32 * kiB
		group := endpoint.Group{Limit: 256 * kiB}
		s := k.Serve(t, Script{Open: group.Join})
		slowPeer, slow := s.Connect()
		healthy, _ := s.Connect()
		for msg := range slices.Chunk(bulk(backlog), piece) {
			require.NoError(t, group.Broadcast(msg))
			healthy.ExpectBytes(msg)
		}
		require.ErrorIs(t, slow.Cause(), endpoint.ErrSlowMember)
		assert.Equal(t, 1, group.Len())
		got, _ := slowPeer.Rest()
		assert.True(t, bytes.HasPrefix(pattern(), got), "nothing is skipped")
	})
}

func TestBurstOverTheOutputLimitIsWithinAGroupsOwn(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var group endpoint.Group
		peer, _ := k.Serve(t, Script{Open: group.Join}).Connect()
		for msg := range slices.Chunk(bulk(backlog), 500) {
			require.NoError(t, group.Broadcast(msg))
		}
		peer.ExpectBytes(bulk(backlog))
	})
}

// dialect is a codec that only tells members apart.
type dialect struct {
	endpoint.Codec
	word []byte
}

func wordOf(member endpoint.Codec) ([]byte, int) { return member.(dialect).word, 0 }

func TestKitBroadcastGivesEachMemberItsOwnBytes(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		group := endpoint.Group{Codec: codec.Lines(8)} // which is passed over
		s := k.Serve(t, Script{Open: group.Join})
		// More slices than a broadcast remembers: large ones, which are shared, and some that begin alike.
		large := bulk(10 * kiB)
		words := [][]byte{large, large[:9*kiB], nil, large, large[1:], []byte("a"), []byte("b"), large[1:]}
		var peers []*Peer
		for _, word := range words {
			peer, conn := s.Connect()
			conn.SetCodec(dialect{codec.Lines(8), word})
			peers = append(peers, peer)
		}
		require.NoError(t, kit.Broadcast(&group, wordOf))
		require.NoError(t, group.Broadcast([]byte("end")))
		for i, peer := range peers {
			peer.Expect(string(words[i]) + "end\n")
		}
	})
}

func TestMiddlewareSeesKitBroadcastAsAWrite(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var group endpoint.Group
		upper := func(_ *Conn, e endpoint.Event) error {
			if e.Kind == endpoint.EventWrite {
				e.Msg = bytes.ToUpper(e.Msg)
			}
			return e.Next()
		}
		peer, _ := k.Serve(t, Script{Protocol: endpoint.Protocol{Middleware: []endpoint.Middleware{upper}}, Open: group.Join}).Connect()
		for _, answers := range [][]string{{""}, {"withdrawn", ""}, {"sent", "sent"}} {
			require.NoError(t, kit.Broadcast(&group, func(endpoint.Codec) ([]byte, int) {
				defer func() { answers = answers[1:] }()
				return []byte(answers[0]), 0
			}))
		}
		peer.Expect("SENT")
	})
}

// holder is a codec whose type allows ==, which may panic all the same.
type holder struct{ endpoint.Codec }

type incomparable struct {
	endpoint.Codec
	_ []byte
}

func TestBroadcastServesCodecsThatCannotBeCompared(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var room endpoint.Group
		s := k.Serve(t, Script{Open: room.Join})
		var peers []*Peer
		odd := incomparable{Codec: lines.Codec}
		for _, framing := range []endpoint.Codec{holder{odd}, holder{odd}, odd, odd, holder{lines.Codec}} {
			peer, conn := s.Connect()
			conn.SetCodec(framing)
			peers = append(peers, peer)
		}
		require.NoError(t, room.Broadcast([]byte("hi")))
		for _, peer := range peers {
			peer.Expect("hi\n")
		}
	})
}

func TestBroadcastsBehindAReservedReplyAreCounted(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var room endpoint.Group
		s := k.Serve(t, Script{Open: room.Join})
		_, conn := s.Connect()
		conn.Reserve()
		for range 2 * kiB {
			require.NoError(t, room.Broadcast(bulk(kiB)))
		}
		awaitBuffered(t, s, 2*miB-64*kiB, 3*miB)
		conn.Abort(nil)
	})
}

func TestMembersOfManyLargeGroupsJoinAndLeaveEachOnce(t *testing.T) {
	s := tcp.Serve(t, Script{})
	conns := make([]*Conn, 20)
	for i := range conns {
		_, session := s.Connect()
		conns[i] = session.Conn
	}
	groups := make([]endpoint.Group, 20)
	inEvery := func(change func(*endpoint.Group, *Conn), want func(changed int) int) {
		for i, c := range conns {
			for g := range groups {
				change(&groups[g], c)
				change(&groups[g], c)
				require.Equal(t, want(i+1), groups[g].Len())
			}
		}
	}
	for range 2 {
		inEvery(func(g *endpoint.Group, c *Conn) { require.NoError(t, g.Join(c)) }, func(joined int) int { return joined })
		inEvery((*endpoint.Group).Leave, func(left int) int { return len(conns) - left })
	}
}
