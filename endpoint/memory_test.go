package endpoint_test

// Memory and descriptors follow the bytes, and MaxBuffered bounds their sum. The tests of resident
// memory need a process of their own, and are in internal/tests/stress.

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

var (
	frames   = endpoint.Protocol{Codec: codec.LengthPrefix(4, 16*miB)}
	eightMiB = reactor.Config{MaxBuffered: 8 * miB}
)

// header declares a frame of some MiB.
func header(mebibytes byte) string { return string([]byte{0, mebibytes << 4, 0, 0}) }

func awaitBuffered(t *testing.T, s *testkit.Server, least, most int64) {
	t.Helper()
	testkit.Until(t, "the count of memory", func() bool { held := s.Reactor.Stats().Buffered; return least <= held && held <= most })
}

func awaitState(t *testing.T, s *testkit.Server, state string) {
	t.Helper()
	testkit.Until(t, state, func() bool {
		return slices.ContainsFunc(s.Reactor.Conns(), func(c endpoint.ConnInfo) bool { return c.State == state })
	})
}

func TestWhatAConnectionHoldsIsCountedAndGivenBack(t *testing.T) {
	for name, hold := range map[string]func(*Peer, *Session){
		"part of a frame": func(p *Peer, _ *Session) { p.Send(header(2) + string(bulk(miB))) },
		"output":          func(_ *Peer, c *Session) { _ = write(c.Conn, bulk(backlog)) },
		"an early reply":  func(_ *Peer, c *Session) { c.Reserve(); _ = c.Reserve().Write(bulk(miB)) },
		"a charge":        func(_ *Peer, c *Session) { c.Charge(miB) },
		"a call of Go":    func(p *Peer, _ *Session) { p.Send(header(1) + string(bulk(miB))) },
		"broadcasts": func(_ *Peer, c *Session) {
			var room endpoint.Group
			_ = errors.Join(room.Join(c.Conn), room.Broadcast(bulk(backlog)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				s := k.Serve(t, Script{Protocol: frames, Message: func(c *Conn, _ []byte) error {
					return c.Go(func() error { <-c.Context().Done(); return nil })
				}})
				peer, conn := s.Connect()
				hold(peer, conn)
				awaitBuffered(t, s, miB, 5*miB)
				var dump strings.Builder
				require.NoError(t, s.Reactor.Dump(&dump))
				assert.Regexp(t, `BUFFERED(?s).* \d{7} `, dump.String())
				conn.Abort(nil)
				_ = conn.Cause()
				awaitBuffered(t, s, 0, 0)
			})
		})
	}
}

func TestMessageThatStartsManyCallsOfGoIsCountedOnce(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		work := func(c *Conn) (err error) {
			for range 50 {
				err = errors.Join(err, c.Go(func() error { gate.Wait(); return nil }))
			}
			return err
		}
		s := k.Serve(t, Script{Config: eightMiB, Protocol: frames, Message: func(c *Conn, _ []byte) error { return work(c) }})
		peer, conn := s.Connect()
		peer.Send(header(1) + string(bulk(miB)))
		testkit.Until(t, "the message", func() bool { return conn.Received() == miB })
		require.NoError(t, conn.Do(conn.Task("more work", work)))
		settle(t, conn)
		awaitBuffered(t, s, miB, 3*miB)
		require.NoError(t, conn.Context().Err())
	})
}

func TestRepliesBetweenBroadcastsHoldAboutTheirSize(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k Case) {
		const members, rounds = 130, 2000 // enough members for them to share each broadcast
		var room endpoint.Group
		s := k.Serve(t, Script{Protocol: lines, Open: room.Join})
		_, stalled := s.Connect()
		jam(t, stalled)
		for range members {
			peer, _ := s.Connect()
			go func() { _, _ = io.Copy(io.Discard, peer) }()
		}
		before := testkit.LiveHeap()
		for range rounds {
			require.NoError(t, room.Broadcast([]byte("news")))
			require.NoError(t, stalled.Reserve().Send([]byte("ok")))
		}
		require.Greater(t, stalled.Pending(), int64(rounds*len("news\nok\n")))
		testkit.Until(t, "the heap to be small", func() bool { return testkit.LiveHeap()-before < miB })
	}, testkit.Accepted, testkit.Over(testkit.TCP), testkit.Epoll)
}

// shrinking stands for a codec that compresses well, and has a limit.
type shrinking struct{ endpoint.Codec }

func (shrinking) Encode(dst, msg []byte) ([]byte, error) {
	if len(msg) > miB {
		return dst, io.ErrShortBuffer
	}
	return append(dst, msg[:len(msg)/kiB]...), nil
}

func TestMessagesThatACodecShrinksOrRefusesHoldAboutTheirFrames(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: shrinking{lines.Codec}}})
		_, conn := s.Connect()
		conn.Reserve() // What follows stays pending.
		for range 32 {
			require.NoError(t, conn.Send(bulk(miB-100)))
		}
		require.Error(t, conn.Send(bulk(2*miB)))
		require.Less(t, s.Reactor.Conns()[0].Buffered, int64(2*miB))
	})
}

func TestPeerThatAsksForFilesAndDoesNotReadKeepsFewOpen(t *testing.T) {
	for name, c := range map[string]struct{ size, limit, inOneCallback int }{
		"small files":                      {3, 0, 1},
		"large files":                      {64 * kiB, 0, 1},
		"many at once, under a high limit": {64 * kiB, 1 << 30, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.EachInTurn(t, func(t *testing.T, k Case) {
				before := len(testkit.Descriptors())
				s := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: lines.Codec, OutputLimit: c.limit}, Message: func(conn *Conn, _ []byte) (err error) {
					for i := 0; i < c.inOneCallback && err == nil; i++ {
						f := tempFile(t, bulk(c.size))
						err = errors.Join(conn.SendFile(f, 0, int64(c.size)), f.Close())
					}
					return err
				}})
				peer, conn := s.Connect()
				require.NoError(t, write(conn.Conn, bulk(testkit.KernelHolds/2+64*kiB)))
				peer.SendBytes(bytes.Repeat([]byte("get\n"), 500))
				time.Sleep(2 * brief)
				assert.Less(t, len(testkit.Descriptors())-before, 30)
				conn.Abort(nil)
				_ = conn.Cause()
			}, testkit.Accepted, overIP, func(k Case) bool { return k.Dispatch == reactor.Queued })
		})
	}
}

func TestFileIsNotAMembersLag(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		room := endpoint.Group{Limit: 256 * kiB}
		peer, conn := k.Serve(t, Script{Open: room.Join}).Connect()
		require.NoError(t, conn.SendFile(tempFile(t, bulk(backlog)), 0, backlog))
		require.NoError(t, room.Broadcast([]byte("changes")))
		peer.ExpectBytes(bulk(backlog))
		peer.Expect("changes")
	})
}

func TestStoppedTimersAreLetGoBeforeTheirTime(t *testing.T) {
	_, conn := tcp.Serve(t, Script{}).Connect()
	before := testkit.LiveHeap()
	timers := make([]*endpoint.Timer, 100)
	for i := range timers {
		kept := make([]byte, 100*kiB)
		timers[i] = conn.AfterFunc(time.Hour, func() error { return write(conn.Conn, kept) })
	}
	settle(t, conn)
	for _, timer := range timers {
		require.True(t, timer.Stop())
	}
	clear(timers)
	testkit.Until(t, "the heap to shrink", func() bool { return testkit.LiveHeap()-before < miB })
}

func TestGroupOfOneIsSmall(t *testing.T) {
	peer, conn := tcp.Serve(t, Script{}).Connect()
	go func() { _, _ = io.Copy(io.Discard, peer) }()
	message, before := bulk(100), testkit.LiveHeap()
	topics := make([]endpoint.Group, 20_000)
	for i := range topics {
		require.NoError(t, errors.Join(topics[i].Join(conn.Conn), topics[i].Broadcast(message)))
	}
	require.NoError(t, conn.Flush(t.Context()))
	assert.Less(t, (testkit.LiveHeap()-before)/int64(len(topics)), int64(400))
	assert.Equal(t, 1, topics[0].Len())
}

// Each Leave is timed beside a Join, so the machine's speed cancels out. A search through
// the connection's groups would take hundreds of times as long.
func TestLeavingTakesNoLongerForAMemberOfManyGroups(t *testing.T) {
	_, conn := tcp.Serve(t, Script{}).Connect()
	topics := make([]endpoint.Group, 50_000)
	for i := range topics {
		require.NoError(t, topics[i].Join(conn.Conn))
	}
	var ratios []float64
	for part := range slices.Chunk(topics, 500) {
		began := time.Now()
		for i := range part {
			part[i].Leave(conn.Conn)
		}
		leaving := time.Since(began)
		for i := range part {
			_ = part[i].Join(conn.Conn)
		}
		ratios = append(ratios, float64(leaving+1)/float64(time.Since(began)-leaving+1))
	}
	slices.Sort(ratios)
	assert.Less(t, ratios[len(ratios)/2], 20.0)
}

func TestConnWithATimeoutAContextATimerAndAGroupIsSmall(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k Case) {
		const conns = 500
		var room endpoint.Group
		rig := k.Start(t, oneWorker, endpoint.Protocol{IdleTimeout: time.Hour, Open: func(c *Conn) (endpoint.Handler, error) {
			c.AfterFunc(time.Hour, c.Close)
			return endpoint.HandlerFunc(testkit.Echo), errors.Join(c.Context().Err(), room.Join(c))
		}})
		var peers []*Peer
		for range conns {
			peers = append(peers, rig.Peer())
			peers[len(peers)-1].Exchange("hello")
		}
		with := testkit.LiveHeap()
		for _, peer := range peers {
			peer.HalfClose()
		}
		testkit.Until(t, "the closes", func() bool { return rig.Reactor.Stats().Open == 0 })
		size := (with - testkit.LiveHeap()) / conns
		assert.Greater(t, size, int64(200))
		assert.Less(t, size, int64(700))
	}, func(k Case) bool { return k == tcp })
}
