package endpoint_test

// When memory is short, a peer that does its part waits its turn. Only one that has stalled is dropped.

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/internal/budget"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

const waitingForMemory = "waiting for memory"

func frameOf(body []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...)
}

// together runs f for n new peers at once, and requires that it succeeds for each.
func together(t *testing.T, s *testkit.Server, n int, f func(*Peer) error) {
	t.Helper()
	var results []<-chan error
	for range n {
		peer := s.Peer()
		require.NoError(t, peer.SetDeadline(time.Time{}))
		results = append(results, testkit.Async(func() error { return f(peer) }))
	}
	for _, result := range results {
		assert.NoError(t, <-result)
	}
}

// watchPeak returns a function that stops the watch, and returns the most that was counted.
func watchPeak(s *testkit.Server) func() int64 {
	var stop atomic.Bool
	peak := testkit.Async(func() (most int64) {
		for !stop.Load() {
			most = max(most, s.Reactor.Stats().Buffered)
			time.Sleep(10 * time.Millisecond)
		}
		return most
	})
	return func() int64 { stop.Store(true); return <-peak }
}

// sendSteadily takes a second for each MiB.
func sendSteadily(peer *Peer, all []byte) error {
	for part := range slices.Chunk(all, 128*kiB) {
		if _, err := peer.Write(part); err != nil {
			return err
		}
		time.Sleep(time.Second / 8)
	}
	return nil
}

// readSteadily does too.
func readSteadily(peer *Peer, want []byte) error {
	got := make([]byte, 128*kiB)
	for part := range slices.Chunk(want, len(got)) {
		if _, err := io.ReadFull(peer, got[:len(part)]); err != nil {
			return err
		}
		if !bytes.Equal(part, got[:len(part)]) {
			return errors.New("wrong bytes")
		}
		time.Sleep(time.Second / 8)
	}
	return nil
}

func TestUploadsThatDoNotFitTogetherTakeTurnsAndMeetNoTimeout(t *testing.T) {
	line := append(bytes.Repeat([]byte("x"), 3*miB), '\n')
	for name, c := range map[string]struct {
		codec  endpoint.Codec
		upload []byte
	}{
		"of a declared size":      {frames.Codec, frameOf(bulk(3 * miB))},
		"of an unknown size":      {codec.Lines(4 * miB), line},
		"each over the whole sum": {frames.Codec, frameOf(bulk(9 * miB))},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				s := k.Serve(t, Script{
					Config:   eightMiB,
					Protocol: endpoint.Protocol{Codec: c.codec, FrameTimeout: time.Second, SilenceTimeout: time.Second},
					Message:  func(c *Conn, _ []byte) error { return errors.Join(say(c, "ok"), c.Close()) },
				})
				peak := watchPeak(s)
				together(t, s, 8, func(peer *Peer) error {
					return errors.Join(sendSteadily(peer, c.upload), readSteadily(peer, []byte("ok")))
				})
				assert.Less(t, peak(), 8*miB+2*int64(len(c.upload)))
			}, queued)
		})
	}
}

func queued(k Case) bool { return k.Dispatch == reactor.Queued }

// deflating is a codec whose frames do not hold the message as it is.
type deflating struct{ endpoint.Codec }

func (deflating) Encode(dst, msg []byte) ([]byte, error) {
	out := bytes.NewBuffer(dst)
	w, _ := flate.NewWriter(out, flate.NoCompression)
	_, err := w.Write(msg)
	err = errors.Join(err, w.Close())
	return out.Bytes(), err
}

func TestSteadyReadersOfRepliesThatDoNotFitTogetherGetThemWhole(t *testing.T) {
	reply := bulk(3 * miB)
	deflated, err := deflating{}.Encode(nil, reply)
	require.NoError(t, err)
	for name, c := range map[string]struct {
		codec    endpoint.Codec
		send     func(*Conn, []byte) error
		want     []byte
		together bool // nobody waits for another reader
	}{
		"Write":               {frames.Codec, write, reply, true},
		"Send":                {frames.Codec, (*Conn).Send, frameOf(reply), true},
		"a codec that copies": {deflating{frames.Codec}, (*Conn).Send, deflated, false},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				s := k.Serve(t, Script{Config: eightMiB, Protocol: endpoint.Protocol{Codec: c.codec}, Message: func(conn *Conn, _ []byte) error {
					return errors.Join(say(conn, "before"), c.send(conn, reply), say(conn, "after"))
				}})
				peak, began := watchPeak(s), time.Now()
				together(t, s, 8, func(peer *Peer) error {
					return errors.Join(sendSteadily(peer, frameOf([]byte("get"))), readSteadily(peer, slices.Concat([]byte("before"), c.want, []byte("after"))))
				})
				assert.Less(t, peak(), int64(12*miB))
				assert.Equal(t, c.together, time.Since(began) < 4*time.Second)
			}, queued)
		})
	}
}

func TestWriteThatIsSentFromTheCallersSliceStaysWholeAndOutlastsClose(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var room endpoint.Group
		s := k.Serve(t, Script{Config: eightMiB, Open: room.Join})
		peer, conn := s.Connect()
		written := testkit.Async(func() error { return write(conn.Conn, bulk(16*miB)) })
		peer.ExpectBytes(bulk(miB))
		require.NoError(t, room.Broadcast([]byte("news")))
		require.ErrorIs(t, conn.TrySend([]byte("no room")), endpoint.ErrFull)
		assert.Less(t, s.Reactor.Stats().Buffered, int64(miB))
		require.NoError(t, conn.Close())
		peer.ExpectBytes(bulk(16 * miB)[miB:])
		drained(t, peer, []byte("news"))
		require.NoError(t, outcome(t, written))
	})
}

func TestWriteThatIsSentFromTheCallersSliceFailsWhenThePeerGoes(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Config: eightMiB}).Connect()
		written := testkit.Async(func() error { return write(conn.Conn, bulk(16*miB)) })
		peer.ExpectBytes(bulk(miB))
		peer.Reset()
		require.ErrorIs(t, outcome(t, written), endpoint.ErrUndelivered)
	})
}

func TestPeerIsNotBlamedForALargeWriteThatWaitsForACPU(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		_, conn := k.Serve(t, Script{}).Connect()
		endpoint.StallLargeWrite(conn.Conn)
		behind := testkit.Async(func() error { return say(conn.Conn, "behind") })
		time.Sleep(time.Hour)
		assert.False(t, conn.Closed())
		conn.Abort(errBoom)
		require.ErrorIs(t, outcome(t, behind), errBoom)
	})
}

// retrying sends one message with TrySend, whenever it is told to.
type retrying struct{ msg []byte }

func (r retrying) OnMessage(c *Conn, _ []byte) error { return r.OnWritable(c) }

func (r retrying) OnWritable(c *Conn) error {
	if err := c.TrySend(r.msg); !errors.Is(err, endpoint.ErrFull) {
		return err
	}
	return nil
}

func TestTrySendIsRefusedWhileMemoryIsShortAndOnWritableFollows(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := &testkit.Server{Rig: k.Start(t, eightMiB, endpoint.Protocol{Handler: retrying{bulk(3 * miB)}})}
		peak := watchPeak(s)
		together(t, s, 8, func(peer *Peer) error {
			return errors.Join(sendSteadily(peer, []byte("?")), readSteadily(peer, bulk(3*miB)))
		})
		assert.Less(t, peak(), int64(12*miB))
	}, queued)
}

func TestPeerThatTricklesItsFrameIsDroppedOnlyWhileOthersWait(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: eightMiB, Protocol: frames, Message: func(c *Conn, _ []byte) error { return say(c, "ok") }})
		upload := frameOf(bulk(6 * miB))
		trickler, hoarding := s.Connect()
		trickler.SendBytes(upload[:3*miB])
		trickling := testkit.Async(func() (err error) {
			for err == nil {
				time.Sleep(100 * time.Millisecond)
				_, err = trickler.Write([]byte("x"))
			}
			return err
		})
		time.Sleep(10 * time.Second)
		require.NoError(t, hoarding.Context().Err())

		honest, began := s.Peer(), time.Now()
		sent := honest.Pour(upload)
		awaitState(t, s, waitingForMemory)
		modest := s.Peer()
		modest.SendBytes(frameOf(bulk(20 * kiB)))
		modest.Expect("ok")
		assert.Less(t, time.Since(began), time.Second)

		honest.Expect("ok")
		assert.WithinRange(t, time.Now(), began.Add(budget.Patience), began.Add(2*budget.Patience))
		require.NoError(t, outcome(t, sent))
		require.Error(t, outcome(t, trickling))
		require.ErrorIs(t, hoarding.Cause(), endpoint.ErrMemoryLimit)
		testkit.Until(t, "the count", func() bool { return s.Reactor.Stats().Closed[endpoint.ReasonMemory] == 1 })
	}, queued)
}

func TestSlowHandlerIsNotDroppedForTheFrameThatItHolds(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: eightMiB, Protocol: frames, Message: func(c *Conn, _ []byte) error {
			time.Sleep(time.Minute)
			return say(c, "ok")
		}})
		together(t, s, 4, func(peer *Peer) error {
			_, err := peer.Write(frameOf(bulk(5 * miB)))
			return errors.Join(err, readSteadily(peer, []byte("ok")))
		})
	}, queued)
}

func TestBlockedCallsOfGoStayWithinTheLimitAndLeaveRoomForOthers(t *testing.T) {
	for name, request := range map[string][]byte{"small messages": frameOf([]byte("q")), "large messages": frameOf(bulk(200 * kiB))} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				const clients, calls = 20, 100
				database := testkit.NewGate(t)
				s := k.Serve(t, Script{Config: eightMiB, Protocol: frames, Message: func(c *Conn, msg []byte) error {
					if len(msg) == 300*kiB {
						return c.Go(func() error { return c.Send(msg) })
					}
					return c.Go(func() error { database.Wait(); return say(c, ".") })
				}})
				var peers []*Peer
				for range clients {
					peer := s.Peer()
					peer.Pour(bytes.Repeat(request, calls))
					peers = append(peers, peer)
				}
				time.Sleep(10 * time.Second)
				assert.Less(t, s.Reactor.Stats().Buffered, int64(14*miB), "the requests are 390 MiB")
				assert.Less(t, s.Reactor.Stats().Pool.Running, 8*miB/(8*kiB))
				if len(request) < kiB {
					other := s.Peer()
					other.Pour(frameOf(bulk(300 * kiB)))
					other.ExpectBytes(frameOf(bulk(300 * kiB)))
				}
				database.Open()
				for _, peer := range peers {
					peer.ExpectBytes(bytes.Repeat([]byte("."), calls))
				}
				awaitBuffered(t, s, 0, 0)
			}, queued)
		})
	}
}

func TestPublisherIsSlowedDownToItsSubscribersAndOnlyAStalledOneIsDropped(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		const messages = 48
		topics, joined := make([]endpoint.Group, 6), 0
		s := k.Serve(t, Script{Config: eightMiB, Open: func(c *Conn) error { joined++; return topics[joined-1].Join(c) }})
		_, stalled := s.Connect()
		var readers sync.WaitGroup
		for range topics[1:] {
			peer, _ := s.Connect()
			readers.Go(func() { assert.NoError(t, readSteadily(peer, bulk(messages*128*kiB))) })
		}
		peak := watchPeak(s)
		for part := range slices.Chunk(bulk(messages*128*kiB), 128*kiB) {
			for i := range topics {
				require.NoError(t, topics[i].Broadcast(part))
			}
		}
		readers.Wait()
		assert.Less(t, peak(), int64(12*miB))
		require.ErrorIs(t, stalled.Cause(), endpoint.ErrMemoryLimit)
	}, queued)
}

func TestHandshakesWaitForMemoryAndKeepTheirWholeTimeout(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		cfg := eightMiB
		cfg.MaxBuffered = 256 * kiB
		s := k.Serve(t, Script{Config: cfg, Protocol: endpoint.Protocol{HandshakeTimeout: 2 * time.Second}, Message: testkit.Echo})
		var results []<-chan error
		began := time.Now()
		for range 20 {
			peer := s.Socket()
			peer.Conn = &lateSecondWrite{Conn: peer.Conn}
			results = append(results, testkit.Async(func() error {
				if err := peer.Handshake(s.PeerTLS, false); err != nil {
					return err
				}
				return errors.Join(sendSteadily(peer, []byte("hi")), readSteadily(peer, []byte("hi")))
			}))
		}
		for _, result := range results {
			assert.NoError(t, <-result)
		}
		assert.Greater(t, time.Since(began), 3*time.Second, "they have taken turns")
	}, overTLS)
}

// lateSecondWrite holds up a client's part of a handshake, as a lost packet does.
type lateSecondWrite struct {
	net.Conn
	writes int
}

func (c *lateSecondWrite) Write(p []byte) (int, error) {
	c.writes++
	if c.writes == 2 {
		time.Sleep(1500 * time.Millisecond)
	}
	return c.Conn.Write(p)
}

func TestDialedConnectionIsNotDroppedForWhatItHoldsForOthers(t *testing.T) {
	t.Parallel()
	s := Case{Transport: testkit.TCP, Dialed: true, Portable: tcp.Portable}.Serve(t, Script{Config: eightMiB})
	var peers []*Peer
	for range 2 {
		peer, conn := s.Connect()
		require.NoError(t, conn.Reserve().Write(bulk(6*miB)))
		peers = append(peers, peer)
	}
	peers[0].ExpectBytes(bulk(1))
	time.Sleep(budget.Patience + time.Second) // An accepted connection would have been dropped by now.
	peers[0].ExpectBytes(bulk(6 * miB)[1:])
	peers[1].ExpectBytes(bulk(6 * miB))
}

func TestPeersThatDoNotReadRepliesWhichCannotWaitAreDroppedAtTheLimit(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: eightMiB})
		for range 4 {
			_, conn := s.Connect()
			require.NoError(t, conn.Reserve().Write(bulk(3*miB)))
		}
		time.Sleep(budget.Patience - time.Second)
		assert.Equal(t, 4, s.Reactor.Stats().Open, "a reader may pause")
		time.Sleep(2 * time.Second)
		assert.LessOrEqual(t, s.Reactor.Stats().Buffered, int64(8*miB))
		assert.Equal(t, 2, s.Reactor.Stats().Open, "no more are dropped than must be")
	}, queued)
}

func TestChargesHoldBackTheNextInputAndEndAtTheLimit(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: eightMiB, Protocol: lines, Message: testkit.Echo})
		favoured, other := s.Connect()
		peer, conn := s.Connect()
		other.Charge(7 * miB)
		favoured.Send("first\n")
		favoured.Expect("first\n")
		time.Sleep(time.Second)
		conn.Charge(miB)
		peer.Send("held\n")
		peer.ExpectSilence(time.Second)
		other.Charge(-7 * miB)
		peer.Expect("held\n")

		conn.Charge(8 * miB)
		require.ErrorIs(t, conn.Cause(), endpoint.ErrMemoryLimit)
	}, queued)
}

func TestPeerIsStillReadWhileAWriteIsSentFromTheCallersSlice(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn := k.Serve(t, Script{Config: eightMiB, Protocol: endpoint.Protocol{Codec: lines.Codec, GoLimit: 1}}).Connect()
		written := testkit.Async(func() error { return write(conn.Conn, bulk(16*miB)) })
		peer.ExpectBytes(bulk(miB))
		peer.Send("heard\n")
		conn.Await("message heard")
		peer.ExpectBytes(bulk(16 * miB)[miB:])
		require.NoError(t, outcome(t, written))
	})
}

// fillOutput has a peer that reads nothing hold all the memory that output may have, and more.
func fillOutput(t *testing.T, s *testkit.Server) (holder *Peer) {
	t.Helper()
	holder, conn := s.Connect()
	require.NoError(t, conn.TrySend(bulk(7*miB)))
	return holder
}

func TestOnWritableFollowsAWriteThatOpenHadNoMemoryFor(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := &testkit.Server{Rig: k.Start(t, eightMiB, endpoint.Protocol{Open: func(c *Conn) (endpoint.Handler, error) {
			h := retrying{bulk(3 * miB)}
			return h, h.OnWritable(c)
		}})}
		together(t, s, 8, func(peer *Peer) error {
			return errors.Join(peer.SetDeadline(time.Now().Add(time.Minute)), readSteadily(peer, bulk(3*miB)))
		})
	}, queued)
}

func TestRefusedWriteKeepsNoMemoryForAHandlerWithoutOnWritable(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: eightMiB})
		peer, conn := s.Connect()
		jam(t, conn)
		require.ErrorIs(t, conn.TrySend([]byte("no room")), endpoint.ErrFull)
		peer.ExpectBytes(bulk(backlog))
		require.NoError(t, write(conn.Conn, bulk(3*miB)))
		peer.ExpectBytes(bulk(3 * miB))
		awaitBuffered(t, s, 0, 0)
	}, queued)
}

func TestSendThatWaitsForMemoryOutlastsTheRemovalOfItsCodec(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: eightMiB, Protocol: endpoint.Protocol{Codec: deflating{frames.Codec}}})
		peer, conn := s.Connect()
		holder := fillOutput(t, s)
		sent := testkit.Async(func() error { return conn.Send(bulk(3 * miB)) })
		stillWaiting(t, sent)
		conn.SetCodec(nil)
		holder.Reset()
		peer.ExpectBytes(bulk(3 * miB))
		require.NoError(t, outcome(t, sent))
	}, queued)
}

func TestConnectionWithALastingChargeKeepsNothingOfAFrameThatIsDone(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: eightMiB, Protocol: frames, Message: func(c *Conn, _ []byte) error { return say(c, "ok") }})
		subscriber, conn := s.Connect()
		conn.Charge(64 * kiB)
		subscriber.SendBytes(frameOf(bulk(6 * miB)))
		subscriber.Expect("ok")
		awaitBuffered(t, s, 64*kiB, 64*kiB)

		other := s.Peer()
		other.SendBytes(frameOf(bulk(6 * miB)))
		other.Expect("ok")
		require.NoError(t, conn.Context().Err())
	}, queued)
}

func TestLastingChargesAreNotBlamedForMemoryThatOthersHold(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: eightMiB, Protocol: frames, Message: func(c *Conn, msg []byte) error {
			if len(msg) > miB {
				time.Sleep(20 * time.Second)
			}
			return say(c, "ok")
		}})
		uploader, _ := s.Connect()
		uploader.SendBytes(frameOf(bulk(9 * miB)))
		time.Sleep(time.Second)
		for range 3 {
			subscriber, conn := s.Connect()
			conn.Charge(64 * kiB)
			subscriber.SendBytes(frameOf([]byte("ping")))
			subscriber.Expect("ok")
		}
		time.Sleep(20 * time.Second)
		assert.Equal(t, 4, s.Reactor.Stats().Open)
	}, queued)
}

func TestStartTLSWaitsForAWriteThatIsSentFromTheCallersSlice(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		cert := testkit.NewCertificate(t)
		peer, conn := k.Serve(t, Script{Config: eightMiB, Protocol: lines, Message: func(c *Conn, _ []byte) error {
			return errors.Join(c.StartTLS(cert.Server()), say(c, "secret"))
		}}).Connect()
		written := testkit.Async(func() error { return write(conn.Conn, bulk(16*miB)) })
		peer.ExpectBytes(bulk(miB))
		peer.Send("starttls\n")
		stillWaiting(t, written)
		peer.ExpectBytes(bulk(16 * miB)[miB:])
		require.NoError(t, peer.Handshake(cert.Client(), false))
		peer.Expect("secret")
	}, queued, plaintext)
}

func TestIdleConnectionThatOnceWentFirstHoldsUpNoLargeWrite(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: eightMiB, Protocol: frames})
		subscriber, first := s.Connect()
		peer, conn := s.Connect()
		first.Charge(64 * kiB)
		conn.Charge(8 * miB)
		require.NoError(t, first.TryWrite(bulk(32*kiB)))
		subscriber.ExpectBytes(bulk(32 * kiB))
		conn.Charge(-8 * miB)

		began := time.Now()
		sent := testkit.Async(func() error { return conn.Send(bulk(5 * miB)) })
		peer.ExpectBytes(frameOf(bulk(5 * miB)))
		require.NoError(t, outcome(t, sent))
		assert.Less(t, time.Since(began), time.Second)
	}, queued)
}

func TestIdleConnectionThatKeepsABufferHoldsUpNoLargeFrame(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: eightMiB, Protocol: frames, Message: func(c *Conn, _ []byte) error { return say(c, "ok") }})
		_, first := s.Connect()
		holder := fillOutput(t, s)
		var kept kit.Buffer
		require.NoError(t, kept.Grow(first.Conn, 2*miB))
		holder.ExpectBytes(frameOf(bulk(7 * miB)))

		peer := s.Peer()
		peer.Pour(frameOf(bulk(9 * miB)))
		peer.Expect("ok")
		require.NoError(t, first.Context().Err())
	}, queued)
}

func TestConnectionThatIsPausedInsideAFrameHoldsUpNoLargeFrame(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		p := endpoint.Protocol{Codec: codec.Lines(16 * miB)}
		s := k.Serve(t, Script{Config: eightMiB, Protocol: p, Message: func(c *Conn, _ []byte) error { return say(c, "ok") }})
		paused, first := s.Connect()
		holder, full := s.Connect()
		require.NoError(t, full.TryWrite(bulk(7*miB)))
		paused.SendBytes(bytes.Repeat([]byte("x"), miB))
		time.Sleep(tick)
		first.PauseReading()
		holder.ExpectBytes(bulk(7 * miB))

		peer := s.Peer()
		peer.Pour(append(bytes.Repeat([]byte("x"), 9*miB), '\n'))
		peer.Expect("ok")
		first.ResumeReading()
		paused.Pour(append(bytes.Repeat([]byte("x"), 8*miB), '\n'))
		paused.Expect("ok")
	}, queued)
}

func TestInputThatAShutdownHoldsBackKeepsNoFrameWaiting(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{
			Config: reactor.Config{MaxBuffered: 128 << 10}, Protocol: endpoint.Protocol{Codec: codec.Lines(16 * miB)},
			Message: func(c *Conn, _ []byte) error { return say(c, "ok") },
		})
		var peers []*Peer
		for range 16 {
			peer, _ := s.Connect()
			peer.Send("whole\nbegun")
			peer.Expect("ok")
			peers = append(peers, peer)
		}
		stopped := testkit.Async(s.Shutdown)
		peers[0].ExpectSilence(moment)
		line := append(bytes.Repeat([]byte("x"), 300<<10), '\n')
		for _, peer := range peers {
			peer.Pour(bytes.Repeat(line, 2)) // The shutdown need not wait for the second line.
		}
		for _, peer := range peers {
			peer.Expect("ok")
		}
		for _, peer := range peers {
			_, err := peer.Rest()
			require.NoError(t, err)
			require.NoError(t, peer.Raw.Close())
		}
		require.NoError(t, outcome(t, stopped))
	})
}

func TestConnectionThatNeverStopsNeedingInputLetsOthersHaveTheirTurn(t *testing.T) {
	for name, pause := range map[string]time.Duration{"idle": time.Hour, "busy": 10 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				gate := testkit.NewGate(t)
				s := k.Serve(t, Script{Config: eightMiB, Protocol: frames, Message: func(c *Conn, msg []byte) error {
					if len(msg) < miB {
						return say(c, "ok")
					}
					kit.NeedInput(c, true)
					return errors.Join(c.Go(func() error { gate.Wait(); return nil }), say(c, "ok"))
				}})
				slow, _ := s.Connect()
				other, _ := s.Connect()
				for _, peer := range []*Peer{slow, other} {
					peer.SendBytes(frameOf(bulk(3 * miB)))
					peer.Expect("ok")
				}
				ping := frameOf([]byte("ping"))
				slow.SendBytes(ping)
				slow.Expect("ok")
				go func() {
					for {
						select {
						case <-time.After(pause):
							_, _ = slow.Write(ping)
						case <-t.Context().Done():
							return
						}
					}
				}()
				other.SendBytes(ping)
				other.Expect("ok")
			}, queued)
		})
	}
}

// guarded is a codec that shares a lock with the rest of its protocol.
type guarded struct {
	endpoint.Codec
	mu       *sync.Mutex
	encoding chan struct{}
}

func (g guarded) Encode(dst, msg []byte) ([]byte, error) {
	close(g.encoding)
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.Codec.Encode(dst, msg)
}

func TestWaitForPeerLetsGoOfALockThatTheCodecNeeds(t *testing.T) {
	t.Parallel()
	g := guarded{lines.Codec, new(sync.Mutex), make(chan struct{})}
	peer, conn := tcp.Serve(t, Script{Protocol: endpoint.Protocol{Codec: g}}).Connect()
	g.mu.Lock()
	sent := testkit.Async(func() error { return conn.Send([]byte("more")) })
	<-g.encoding
	waited := testkit.Async(func() error {
		defer g.mu.Unlock()
		return new(kit.Cond).WaitForPeer(conn.Conn, g.mu, time.Now())
	})
	require.ErrorIs(t, outcome(t, waited), os.ErrDeadlineExceeded)
	require.NoError(t, outcome(t, sent))
	peer.Expect("more\n")
}
