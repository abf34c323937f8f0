package endpoint_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
)

// backend stands for whoever answers later. A line that begins with "now" is echoed at once.
type backend chan endpoint.Reply

func serveLater(t *testing.T, k Case, script Script) (*testkit.Server, backend) {
	b := make(backend, 1024)
	if script.Protocol.Codec == nil {
		script.Protocol.Codec = lines.Codec
	}
	script.Message = func(c *Conn, msg []byte) error {
		if strings.HasPrefix(string(msg), "now") {
			return c.Send(msg)
		}
		b <- c.Reserve()
		return nil
	}
	return k.Serve(t, script), b
}

func (b backend) take(t *testing.T, n int) []endpoint.Reply {
	t.Helper()
	replies := make([]endpoint.Reply, n)
	for i := range replies {
		replies[i] = testkit.Receive(t, b, "a request")
	}
	return replies
}

func answer(t *testing.T, r endpoint.Reply, msg string) {
	t.Helper()
	require.NoError(t, r.Send([]byte(msg)))
}

func TestRepliesLeaveInTheOrderOfTheirRequests(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, b := serveLater(t, k, Script{})
		peer := s.Peer()
		peer.Send("now 1\na\nnow 2\nb\nc\nd\nnow 3\n")
		r := b.take(t, 4)
		peer.Expect("now 1\n")
		require.NoError(t, r[3].Write([]byte("D"), nil, []byte("\n")))
		require.NoError(t, r[2].Write())
		peer.ExpectSilence(moment)
		answer(t, r[0], "A")
		peer.Expect("A\nnow 2\n")
		answer(t, r[1], "B")
		peer.Expect("B\nD\nnow 3\n")
		peer.Finish()
	})
}

func TestRepliesKeepTheirPlaceAmongEveryKindOfOutput(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var group endpoint.Group
		s := k.Serve(t, Script{Protocol: endpoint.Protocol{OutputLimit: 16 * miB}, Open: group.Join})
		s.Connect() // A second member makes the broadcasts shared. It is left to lag.
		peer, conn := s.Connect()
		random, file := rand.New(rand.NewPCG(1, 2)), tempFile(t, bulk(4*miB))
		var fills []func() error
		at, files := 0, 0
		for range 120 {
			piece := pattern()[at:][:[]int{0, 1, 100, 3 * kiB, 40 * kiB, 70 * kiB}[random.IntN(6)]]
			switch kind := random.IntN(6); {
			case kind == 0:
				require.NoError(t, write(conn.Conn, piece))
			case kind == 1:
				require.NoError(t, group.Broadcast(piece))
			case kind == 2 && files < 7:
				files++
				require.NoError(t, conn.SendFile(file, int64(at), int64(len(piece))))
			case kind == 3:
				r := conn.Reserve()
				fills = append(fills, func() error { return r.Send(piece) })
			default:
				r := conn.Reserve()
				fills = append(fills, func() error { return r.Write(piece[:len(piece)/2], piece[len(piece)/2:]) })
			}
			at += len(piece)
		}
		random.Shuffle(len(fills), func(i, j int) { fills[i], fills[j] = fills[j], fills[i] })
		for _, fill := range fills {
			go func() { assert.NoError(t, fill()) }()
		}
		peer.ExpectBytes(bulk(at))
		peer.Finish()
		assert.NoError(t, conn.Cause())
	})
}

func TestEveryOrderlyEndWaitsForReservedReplies(t *testing.T) {
	for name, end := range map[string]func(*testkit.Server, *Peer, *Session){
		"half-close": func(_ *testkit.Server, peer *Peer, _ *Session) { peer.HalfClose() },
		"Close":      func(_ *testkit.Server, _ *Peer, conn *Session) { _ = conn.Close() },
		"CloseWrite": func(_ *testkit.Server, _ *Peer, conn *Session) { _ = conn.CloseWrite() },
		"Shutdown":   func(s *testkit.Server, _ *Peer, _ *Session) { go s.Shutdown() }, //nolint:errcheck // the cause tells
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				s, b := serveLater(t, k, Script{})
				peer, conn := s.Connect()
				peer.Send(strings.Repeat("request\n", 100))
				replies := b.take(t, 100)
				end(s, peer, conn)
				peer.ExpectSilence(moment)
				want := ""
				for i := 99; i >= 0; i-- {
					answer(t, replies[i], fmt.Sprint(i))
					want = fmt.Sprintln(i) + want
				}
				drained(t, peer, []byte(want))
				require.NoError(t, peer.Raw.Close())
				assert.NoError(t, conn.Cause())
			})
		})
	}
}

func TestBadFrameIsAnsweredAfterReservedReplies(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, b := serveLater(t, k, Script{Error: answerError})
		peer, conn := s.Connect()
		peer.Send("request\n" + strings.Repeat("x", 2*kiB))
		reply := b.take(t, 1)[0]
		peer.ExpectSilence(moment)
		answer(t, reply, "reply")
		drained(t, peer, []byte("reply\nerror\n"))
		assert.ErrorIs(t, conn.Cause(), codec.ErrTooLarge)
	})
}

func TestConnectionIsNotIdleWhileAReplyIsReserved(t *testing.T) {
	inFakeTime(t, func(t *testing.T, k Case) {
		s, b := serveLater(t, k, Script{})
		peer, conn := s.Connect()
		peer.Send("request\n")
		reply := b.take(t, 1)[0]
		conn.SetIdleTimeout(tick)
		peer.ExpectSilence(brief)
		answer(t, reply, "reply")
		drained(t, peer, []byte("reply\n"))
		assert.ErrorIs(t, conn.Cause(), endpoint.ErrIdleTimeout)
	})
}

func TestTooManyReservedRepliesPauseReading(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, b := serveLater(t, k, Script{Protocol: endpoint.Protocol{GoLimit: 3}})
		peer := s.Peer()
		peer.Send("1\n2\n3\n4\n5\n")
		peer.HalfClose()
		r := b.take(t, 3)
		answer(t, r[1], "2")
		stillWaiting(t, b)
		answer(t, r[0], "1")
		r = append(r, b.take(t, 2)...)
		for _, i := range []int{2, 3, 4} {
			answer(t, r[i], fmt.Sprint(i+1))
		}
		drained(t, peer, []byte("1\n2\n3\n4\n5\n"))
	})
}

func TestPeerThatDoesNotReadHoldsUpNoAnswerAndIsNotRead(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, b := serveLater(t, k, Script{})
		peer := s.Peer()
		peer.Send("1\n2\n")
		r := b.take(t, 2)
		require.NoError(t, r[0].Write(pattern()[:backlog]))
		require.NoError(t, r[1].Write(pattern()[backlog:2*backlog]))
		peer.Send("3\n")
		stillWaiting(t, b)
		peer.ExpectBytes(bulk(2 * backlog))
		answer(t, b.take(t, 1)[0], "3")
		peer.Expect("3\n")
	})
}

func TestLostConnectionFailsItsRepliesAndSaysSo(t *testing.T) {
	for name, end := range map[string]func(*Peer, *Session){
		"reset": func(peer *Peer, _ *Session) { peer.Reset() },
		"Abort": func(_ *Peer, conn *Session) { conn.Abort(nil) },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				s, b := serveLater(t, k, Script{})
				peer, conn := s.Connect()
				require.NoError(t, say(conn.Conn, "unread"))
				require.NoError(t, conn.Flush(t.Context()))
				peer.Send("1\n2\n")
				r := b.take(t, 2)
				answer(t, r[1], "early")
				end(peer, conn)
				require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
				assert.ErrorIs(t, r[0].Send([]byte("late")), net.ErrClosed)
				assert.ErrorIs(t, conn.Reserve().Write([]byte("later")), net.ErrClosed)
				assert.Zero(t, s.Reactor.Stats().Pending)
			}, testkit.Resets)
		})
	}
}

func TestReplyThatNeverComesEndsInAResetNotACleanEnd(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *testkit.Server, *Session){
		"Close": func(t *testing.T, _ *testkit.Server, conn *Session) {
			conn.SetWriteTimeout(brief)
			require.NoError(t, conn.Close())
			assert.ErrorIs(t, conn.Cause(), os.ErrDeadlineExceeded)
		},
		"a write that waits behind it": func(t *testing.T, _ *testkit.Server, conn *Session) {
			conn.SetWriteTimeout(brief)
			require.NoError(t, write(conn.Conn, bulk(miB)))
			assert.ErrorIs(t, write(conn.Conn, bulk(miB)), os.ErrDeadlineExceeded)
		},
		"Shutdown": func(t *testing.T, s *testkit.Server, _ *Session) {
			ctx, cancel := context.WithTimeout(t.Context(), brief)
			defer cancel()
			assert.ErrorContains(t, s.Reactor.Shutdown(ctx), "aborted 1 connection")
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				s, b := serveLater(t, k, Script{})
				peer, conn := s.Connect()
				peer.Send("request\n")
				b.take(t, 1)
				end(t, s, conn)
				assert.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
				rest, err := peer.Rest()
				assert.Empty(t, rest)
				assert.Error(t, err)
			}, overIP, testkit.Resets)
		})
	}
}

func TestReplyIsFilledOnceAndAStaleOneReachesNobody(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, b := serveLater(t, k, Script{})
		peers := []*Peer{s.Peer(), s.Peer()}
		var stale []endpoint.Reply
		for i := range 20 { // The connections pass one outbox back and forth.
			peers[i%2].Send("1\n2\n")
			r := b.take(t, 2)
			answer(t, r[1], "second")
			for _, old := range append(stale, r[1]) {
				require.ErrorContains(t, old.Send([]byte("stale")), "sent already")
			}
			answer(t, r[0], "first")
			peers[i%2].Expect("first\nsecond\n")
			stale = append(stale, r...)
		}
	})
}

func TestReplyThatTheCodecRefusesKeepsItsPlace(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s, b := serveLater(t, k, Script{})
		peer := s.Peer()
		peer.Send("1\n2\n")
		r := b.take(t, 2)
		for _, i := range []int{1, 0} {
			require.ErrorIs(t, r[i].Send([]byte("two\nlines")), codec.ErrCannotEncode)
			answer(t, r[i], fmt.Sprint("error ", i))
		}
		peer.Expect("error 0\nerror 1\n")
	})
}

func TestTLSAndDetachAreRefusedWhileAReplyIsReserved(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		config := testkit.NewCertificate(t).Server()
		peer := k.Serve(t, Script{Message: func(c *Conn, msg []byte) error {
			reply := c.Reserve()
			_, err := c.Detach()
			assert.ErrorContains(t, err, "reserved")
			assert.ErrorContains(t, c.StartTLS(config), "reserved")
			return reply.Send(msg)
		}}).Peer()
		peer.Exchange("still plain")
	}, plaintext)
}

func TestEveryEarlyReplyCountsAgainstMaxBuffered(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: eightMiB, Protocol: endpoint.Protocol{OutputLimit: 256 * miB}})
		_, conn := s.Connect()
		conn.Reserve()
		for range 16 {
			require.NoError(t, conn.Reserve().Write(bulk(256*kiB)))
		}
		awaitBuffered(t, s, 4*miB, 5*miB)
	})
}

func TestReplyIsSentByTheProtocolThatReservedIt(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var before, after spy
		next := endpoint.Protocol{Codec: codec.Delimited(";", 9), Middleware: []endpoint.Middleware{after.see}, Handler: endpoint.HandlerFunc(testkit.Echo)}
		b := make(backend, 2)
		peer := k.Serve(t, Script{Protocol: behind(before.see), Message: func(c *Conn, msg []byte) error {
			if string(msg) == "upgrade" {
				return errors.Join(c.Send([]byte("upgraded")), c.Switch(next))
			}
			b <- c.Reserve()
			return nil
		}}).Peer()
		peer.Send("1\n2\nupgrade\n3;")
		r := b.take(t, 2)
		after.await(t, "send 3")
		answer(t, r[1], "2")
		answer(t, r[0], "1")
		peer.Expect("1\n2\nupgraded\n3;")
		assert.Subset(t, before.seen(), []string{"send 1", "send 2"})
		assert.Equal(t, []string{"open", "message 3", "send 3"}, after.seen())
	})
}
