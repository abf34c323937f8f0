package websocket_test

import (
	"encoding/hex"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/websocket"
)

// members connects n clients and joins them to g.
func members(t *testing.T, g *websocket.Group, n int) (all []session) {
	s := serve(t, &websocket.Upgrader{}, echo)
	for range n {
		c := s.connect(t)
		require.NoError(t, g.Join(c.server))
		all = append(all, c)
	}
	return all
}

func TestBroadcastReachesEachMemberOnceInOrder(t *testing.T) {
	var g websocket.Group
	m := members(t, &g, 2)
	require.NoError(t, g.Join(m[0].server))
	assert.Equal(t, 2, g.Len())

	require.NoError(t, g.Broadcast(websocket.Text, []byte("all")))
	require.ErrorIs(t, g.Broadcast(websocket.Text, []byte("\xff")), websocket.ErrInvalidUTF8)
	require.NoError(t, g.BroadcastExcept(m[0].server, websocket.Binary, []byte(filler(70000))))
	g.Leave(m[1].server)
	require.NoError(t, g.Broadcast(websocket.Binary, nil))
	require.NoError(t, m[1].server.Send(websocket.Text, []byte("direct")))

	m[0].expect(fin|text, "all")
	m[0].expect(fin|bin, "")
	m[1].expect(fin|text, "all")
	m[1].expect(fin|bin, filler(70000))
	m[1].expect(fin|text, "direct")
}

func TestClosingConnectionLeavesItsGroups(t *testing.T) {
	var g, other websocket.Group
	m := members(t, &g, 2)
	require.NoError(t, other.Join(m[0].server))

	require.NoError(t, g.Broadcast(websocket.Text, []byte("before")))
	require.NoError(t, m[0].server.Close(websocket.NormalClosure, ""))
	assert.ErrorIs(t, g.Join(m[0].server), net.ErrClosed)
	assert.Equal(t, 1, g.Len())
	assert.Zero(t, other.Len())
	require.NoError(t, g.Broadcast(websocket.Text, []byte("after")))
	m[0].expect(fin|text, "before")
	m[0].expectClose(websocket.NormalClosure)
	m[0].answerClose(websocket.NormalClosure)

	m[1].server.Endpoint().Abort(assert.AnError)
	assert.ErrorIs(t, m[1].ended(), assert.AnError)
	assert.Zero(t, g.Len())
}

func TestSlowMemberIsDroppedAndStallsNobody(t *testing.T) {
	g := websocket.Group{Limit: 1 << 20}
	m := members(t, &g, 2)
	msg := filler(256 << 10)
	for range 100 {
		require.NoError(t, g.Broadcast(websocket.Binary, []byte(msg)))
		m[0].expect(fin|bin, msg)
	}
	assert.ErrorIs(t, m[1].ended(), endpoint.ErrSlowMember)
	assert.Equal(t, 1, g.Len())
}

func TestBroadcastSuitsEachMembersCompression(t *testing.T) {
	var g websocket.Group
	s := serve(t, &websocket.Upgrader{Compress: true}, echo)
	plain, wide, narrow := s.connect(t), s.connect(t, deflate), s.connect(t, deflate+"; server_max_window_bits=9")
	msg := strings.Repeat(noise(1000), 20)
	for _, c := range []session{plain, wide, narrow} {
		require.NoError(t, g.Join(c.server))
	}
	require.NoError(t, g.BroadcastExcept(wide.server, websocket.Text, []byte("small")))
	require.NoError(t, g.Broadcast(websocket.Binary, []byte(msg)))

	plain.expect(fin|text, "small")
	plain.expect(fin|bin, msg)
	narrow.expect(fin|text, "small")
	narrow.expect(fin|bin, msg) // nothing repeats within its window
	first, payload := wide.read()
	assert.EqualValues(t, fin|compressed|bin, first)
	assert.True(t, msg == unpack(t, payload))
}

func TestBroadcastIsCompressedAndHeldOnce(t *testing.T) {
	var g websocket.Group
	s := serve(t, &websocket.Upgrader{Compress: true}, echo)
	const n = 10
	for range n {
		c := s.connect(t, deflate)
		require.NoError(t, g.Join(c.server))
	}
	msg := []byte(hex.EncodeToString([]byte(noise(7 << 20)))) // more than the sockets take, even at half its size
	require.NoError(t, g.Broadcast(websocket.Text, msg))
	s.expectBuffered(t, 1<<20, 2*int64(len(msg))) // A copy for each member would be five times its size.
}

func TestLeavingManyGroupsEmptiesThemAll(t *testing.T) {
	c := connectEcho(t)
	groups := make([]websocket.Group, 100_000) // minutes, if each Join or Leave walked a list
	for i := range groups {
		require.NoError(t, groups[i].Join(c.server))
	}
	for i := range groups[:len(groups)/2] {
		groups[i].Leave(c.server)
	}
	require.NoError(t, c.server.Close(websocket.NormalClosure, ""))
	for i := range groups {
		require.Zero(t, groups[i].Len())
	}
}

func TestBroadcastUnderWayDoesNotFollowAStreamThatWasCut(t *testing.T) {
	var g websocket.Group
	reached, proceed := make(chan struct{}), make(chan struct{})
	first := setup{onWrite: func(e endpoint.Event) error {
		if e.Msg[0] == fin|text {
			close(reached)
			<-proceed
		}
		return e.Next()
	}}.serve(t, &websocket.Upgrader{}).connect(t)
	c := connectEcho(t)
	require.NoError(t, g.Join(first.server))
	require.NoError(t, g.Join(c.server))

	var others sync.WaitGroup
	err := c.server.SendStream(websocket.Binary, func(w io.Writer) error {
		_, _ = io.WriteString(w, filler(fragment+1))
		others.Go(func() { assert.NoError(t, g.Broadcast(websocket.Text, []byte("late"))) })
		receive(t, reached)
		// Close cannot leave the group while the broadcast is at its first member.
		others.Go(func() { assert.NoError(t, c.server.Close(websocket.NormalClosure, "")) })
		assert.Eventually(t, c.server.Closing, patience, time.Millisecond)
		return assert.AnError
	})
	close(proceed)
	assert.ErrorIs(t, err, assert.AnError)
	c.expect(bin, filler(fragment))
	c.expectClose(websocket.NormalClosure)
	others.Wait()
}
