package reactor_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/epoll"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// moody echoes lines, except those that tell it to fail.
var moody = endpoint.Protocol{Codec: codec.Lines(8), Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error {
	switch string(line) {
	case "panic":
		panic("overboard")
	case "error":
		return errors.New("aground")
	}
	return c.Send(line)
})}

func dropped(p *testkit.Peer, request string) {
	p.Send(request)
	hungUp(p)
}

func TestStatsCountByConnectorSetAndCause(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		s := start(t, cfg)
		first, second := s.listen(moody), s.listen(echo)
		polite := dial(t, first.Addr())
		polite.Exchange("hello\n")
		polite.Finish()
		for _, request := range []string{"panic\n", "error\n", "far too long\n"} {
			dropped(dial(t, first.Addr()), request)
		}
		served(dial(t, second.Addr())).Reset()
		served(dial(t, second.Addr()))
		_, err := s.Dial(t.Context(), "tcp", silent(t), echo)
		require.NoError(t, err)
		s.awaitOpen(2)
		testkit.Until(t, "the last reply to be counted", func() bool { return s.Stats().Sent == 14 })

		stats := s.Stats()
		assert.EqualValues(t, 7, stats.Accepted)
		assert.EqualValues(t, 6+6+6+13+4+4, stats.Received)
		assert.EqualValues(t, 1, stats.Panics)
		maps.DeleteFunc(stats.Closed, func(_ endpoint.Reason, n uint64) bool { return n == 0 })
		assert.Equal(t, map[endpoint.Reason]uint64{
			endpoint.ReasonOrderly: 1, endpoint.ReasonPanic: 1, endpoint.ReasonHandler: 1, endpoint.ReasonBadInput: 1, endpoint.ReasonPeerLost: 1,
		}, stats.Closed)
		assert.Equal(t, []reactor.ConnectorStats{{Addr: first.Addr(), Stats: first.Stats()}, {Addr: second.Addr(), Stats: second.Stats()}}, stats.Connectors)
		assert.EqualValues(t, 4, first.Stats().Accepted)
		assert.Equal(t, 1, stats.Dialed.Open)
		assert.Positive(t, stats.Pool.Started)

		var sum endpoint.Stats
		for _, set := range stats.SelectSets {
			assert.Positive(t, set.Loop.Cycles)
			assert.Equal(t, epoll.Supported && !cfg.Portable, set.Loop.Events > 0)
			sum.Add(set.Stats)
		}
		assert.Equal(t, s.Stats().Stats, sum)
	})
}

func TestCountsOfStoppedConnectorsAreBoundedAndKeptWhileTheAddressIsServed(t *testing.T) {
	s := start(t, reactor.Config{})
	first := s.listen(echo)
	served(dial(t, first.Addr())).Finish()
	require.NoError(t, drain(first))
	_, err := s.Listen("tcp", first.Addr().String(), echo)
	require.NoError(t, err)
	var passing []*reactor.Connector
	for range 70 {
		passing = append(passing, s.listen(echo))
	}
	for _, c := range passing {
		require.NoError(t, drain(c))
	}
	stopped := s.Stats().StoppedConnectors
	require.Len(t, stopped, 64)
	assert.Equal(t, reactor.ConnectorStats{Addr: first.Addr(), Stats: first.Stats()}, stopped[0])
	assert.Equal(t, passing[69].Addr(), stopped[63].Addr)
}

// addressed is no net.Conn, since it has no deadlines.
type addressed struct {
	io.ReadWriteCloser
	local, remote net.Addr
}

func (a addressed) LocalAddr() net.Addr  { return a.local }
func (a addressed) RemoteAddr() net.Addr { return a.remote }

func TestAdoptedStreamIsCountedAndKeepsItsAddresses(t *testing.T) {
	s := start(t, reactor.Config{})
	ours, theirs := net.Pipe()
	defer theirs.Close()
	stream := addressed{ours, &net.TCPAddr{Port: 1}, &net.TCPAddr{Port: 2}}
	c, err := s.AdoptConn(t.Context(), stream, echo)
	require.NoError(t, err)
	assert.Equal(t, stream.local, c.LocalAddr())
	assert.Equal(t, stream.remote, c.RemoteAddr())
	assert.Equal(t, 1, s.Stats().Adopted.Open)
}

func TestConnsAndDumpPutWhatIsStuckFirst(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		s, b := start(t, cfg), newBlocker(t)
		addr := s.listen(b.protocol()).Addr()
		idle := served(dial(t, addr))
		deaf := dial(t, s.listen(handling(func(c *endpoint.Conn, _ []byte) error { return c.Send(make([]byte, 16<<20)) })).Addr())
		deaf.Send("everything")
		stuck := block(t, addr, 1)[0]
		b.await(t, 1)

		var conns []endpoint.ConnInfo
		want := fmt.Sprint(stuck.LocalAddr(), "in a callback", deaf.LocalAddr(), "waiting for the peer to read; paused by its own replies", idle.LocalAddr(), "idle")
		testkit.Until(t, want, func() bool {
			var got []any
			for _, c := range s.Conns() {
				got = append(got, c.Remote, c.State)
			}
			conns = s.Conns()
			return fmt.Sprint(got...) == want && conns[0].Handling > 10*time.Millisecond
		})
		assert.Equal(t, addr.String(), conns[0].Local.String())
		assert.Positive(t, conns[1].Pending)
		assert.Positive(t, s.Stats().Pending)
		assert.Zero(t, conns[2].Handling)

		var dump strings.Builder
		require.NoError(t, s.Dump(&dump))
		assert.Regexp(t, fmt.Sprintf(`^PEER .*STATE\n"%s" .*s +"" +in a callback\n"%s" .*\n"%s" .*idle\n$`, stuck.LocalAddr(), deaf.LocalAddr(), idle.LocalAddr()), dump.String())

		deaf.Reset()
		s.awaitOpen(2)
		assert.Zero(t, s.Stats().Pending)
	})
}

func TestTheLogIsQuietWhenAllIsWell(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		s := start(t, cfg)
		addr := s.listen(echo).Addr()
		served(dial(t, addr)).Finish()
		require.NoError(t, dial(t, addr).Close())
		dial(t, addr).Reset()
		last := served(dial(t, addr))
		stopped := draining(s)
		hungUp(last)
		require.NoError(t, <-stopped)
		assert.Empty(t, s.log.String())
	})
}

func TestAFloodOfBadClientsNeitherFloodsTheLogNorHidesAnError(t *testing.T) {
	s := start(t, reactor.Config{})
	addr := s.listen(moody).Addr()
	for range 300 {
		dropped(dial(t, addr), "far too long\n")
	}
	dropped(dial(t, addr), "error\n")
	require.NoError(t, drain(s))
	log := s.log.String()
	assert.Less(t, strings.Count(log, "\n"), 30)
	for _, want := range []string{"bad_input", "suppressed=", "aground"} {
		assert.Contains(t, log, want)
	}
}

func TestAnIdleReactorDoesNotWake(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		s := start(t, cfg)
		served(dial(t, s.listen(echo).Addr()))
		testkit.Until(t, "a fifth of a second without a cycle", func() bool {
			before := s.Stats().SelectSets
			time.Sleep(200 * time.Millisecond)
			return assert.ObjectsAreEqual(before, s.Stats().SelectSets)
		})
	})
}
