//go:build faults && linux

package stress

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/fault"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// A plan holds for the whole process, so the tests here run one at a time.

var callNames = map[fault.Call]string{
	fault.Recv: "recv", fault.Send: "send", fault.SendFile: "sendfile", fault.Shutdown: "shutdown",
	fault.EpollAdd: "epoll-add", fault.EpollDelete: "epoll-delete",
}

// eachInTurn leaves out the portable cases, where package net makes the calls and no plan reaches them.
func eachInTurn(t *testing.T, test func(*testing.T, testkit.Case), filters ...testkit.Filter) {
	testkit.EachInTurn(t, test, append(filters, testkit.Epoll)...)
}

// failOnce makes the nth call of a kind fail.
func failOnce(t testing.TB, call fault.Call, n int64, errno syscall.Errno) (disarm func() (fired bool)) {
	var calls atomic.Int64
	restore := fault.Set(func(c fault.Call, size int) (int, syscall.Errno) {
		if c == call && calls.Add(1) == n {
			return 0, errno
		}
		return size, 0
	})
	t.Cleanup(restore)
	return func() bool {
		restore()
		return calls.Load() >= n
	}
}

func TestModelLosesNothingToShortAndInterruptedCalls(t *testing.T) {
	defer fault.Set(func(call fault.Call, size int) (int, syscall.Errno) {
		switch roll := rand.N(8); {
		case roll == 0 && (call <= fault.SendFile || call == fault.EpollWait): // those that can sleep
			return 0, syscall.EINTR
		case roll <= 4 && size > 0:
			return min(size, 1+rand.N(1<<rand.N(15))), 0
		}
		return size, 0
	})()
	testkit.Each(t, checkModel, testkit.Epoll)
}

func TestModelLosesOneConnectionAtMostToAFailedCall(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		call := oneOf(rt, "call", fault.Send, fault.Recv, fault.Shutdown, fault.SendFile, fault.EpollDelete)
		n, trial := rapid.Int64Range(1, 12).Draw(rt, "nth"), trial{t, rt}
		p := &play{
			scenario: drawScenario(rt), Case: oneOf(rt, "case", testkit.Cases(testkit.Epoll)...),
			fatal: oneOf(rt, "errno", syscall.ENOBUFS, syscall.ENOMEM, syscall.ETIMEDOUT, syscall.EIO),
		}
		p.arm = func() { failOnce(trial, call, n, p.fatal) }
		struck := 0
		for _, s := range p.run(trial) {
			if s.struck() {
				struck++
			}
		}
		require.LessOrEqual(rt, struck, 1)
	})
}

var farewell = testkit.Pattern(2, 300<<10)

// converse makes every kind of call: it echoes, and answers the end of the stream with a file.
var converse = testkit.Script{
	Message: testkit.Echo,
	EOF:     func(c *endpoint.Conn) error { return errors.Join(sendAsFile(c, farewell), c.Close()) },
}

// conversation is the peer's side of converse. Whatever arrives must be right, even if it fails.
func conversation(t *testing.T, server *testkit.Server) error {
	var peer *testkit.Peer
	if server.Dialed {
		peer = server.Socket()
	} else if conn, err := net.Dial(server.Addr.Network(), server.Addr.String()); err == nil {
		peer = testkit.NewPeer(t, conn)
	} else {
		return err // The reset can come before the dial has returned.
	}
	defer peer.Raw.Close()
	if server.Transport == testkit.TLS {
		if err := peer.Handshake(server.PeerTLS, server.Dialed); err != nil {
			return err
		}
	}
	sent := testkit.Pattern(3, 40<<10)
	_, err := peer.Write(sent)
	_ = peer.Conn.(interface{ CloseWrite() error }).CloseWrite()
	_ = peer.Raw.(interface{ CloseWrite() error }).CloseWrite()
	got, ended := peer.Rest()
	want := append(sent, farewell...)
	require.True(t, bytes.HasPrefix(want, got), "wrong bytes")
	if len(got) < len(want) {
		ended = errors.Join(ended, io.ErrUnexpectedEOF)
	}
	return errors.Join(err, ended)
}

// Each call of a connection's life fails in its turn, those of the handshake too.
func TestAFailedCallCostsItsConnectionAloneAndIsTheCause(t *testing.T) {
	eachInTurn(t, func(t *testing.T, k testkit.Case) {
		for call, name := range callNames {
			if call == fault.SendFile && k.Transport == testkit.TLS {
				continue // The file is read and encrypted.
			}
			for n, reached := int64(1), true; reached && n <= 8; n++ {
				t.Run(fmt.Sprint(name, "-", n), func(t *testing.T) {
					reached = failInConversation(t, k, call, n)
					require.True(t, reached || n > 1, "the call was never made")
				})
			}
		}
	})
}

func failInConversation(t *testing.T, k testkit.Case, call fault.Call, n int64) (reached bool) {
	causes, script := make(chan error, 2), converse
	script.Close = func(_ *endpoint.Conn, cause error) { causes <- cause }
	server := k.Serve(t, script)
	bystander := server.Peer()
	bystander.Exchange("before")
	testkit.Until(t, "the bystander's turn to end", func() bool { return server.Reactor.Conns()[0].State == "idle" })

	errno := []syscall.Errno{syscall.ENOBUFS, syscall.ENOMEM}[n%2]
	disarm := failOnce(t, call, n, errno)
	err := conversation(t, server)
	testkit.Until(t, "the connection to close", func() bool { s := server.Reactor.Stats(); return s.Accepted == 2 && s.Open == 1 })
	reached = disarm()

	switch {
	case !reached || call == fault.EpollDelete:
		require.NoError(t, err)
		require.NoError(t, <-causes)
	case testkit.Ready(causes):
		require.ErrorIs(t, <-causes, errno)
	case k.Dialed:
		require.ErrorIs(t, server.DialError(), errno)
	default:
		require.Contains(t, server.Log.String(), errno.Error())
	}
	bystander.Exchange("after")
	require.NoError(t, conversation(t, server))
	return reached
}

func TestHandshakeThatCannotBeSentCostsNoOutput(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k testkit.Case) {
		server := k.Serve(t, testkit.Script{})
		failOnce(t, fault.Send, 1, syscall.ECONNRESET)
		server.Socket()
		err := server.DialError()
		require.ErrorIs(t, err, syscall.ECONNRESET)
		require.NotErrorIs(t, err, endpoint.ErrUndelivered)
	}, testkit.Over(testkit.TLS), testkit.Dialed, testkit.Epoll)
}

func TestWriteAfterAFlushThatFailsLeavesNothingBehind(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k testkit.Case) {
		written := make(chan error, 1)
		server := k.Serve(t, testkit.Script{Message: func(c *endpoint.Conn, _ []byte) error {
			_, _ = c.Writev([]byte("sent at once")), c.Writev([]byte("gathered"))
			failOnce(t, fault.Send, 1, syscall.ENOBUFS)
			written <- errors.Join(c.Writev(farewell), c.Flush(t.Context()))
			return nil
		}})
		peer, conn := server.Connect()
		peer.Send("?")
		require.ErrorIs(t, testkit.Receive(t, written, "Flush"), syscall.ENOBUFS)
		require.ErrorIs(t, conn.Cause(), syscall.ENOBUFS)
		require.NoError(t, server.Shutdown())
		require.Zero(t, server.Reactor.Stats().Buffered)
	}, testkit.Epoll)
}

func TestResetThatTheLastReplyMeetsIsInTheCause(t *testing.T) {
	eachInTurn(t, func(t *testing.T, k testkit.Case) {
		_, conn := k.Serve(t, testkit.Script{}).Connect()
		reply := conn.Reserve()
		require.NoError(t, conn.Close())
		failOnce(t, fault.Send, 1, syscall.EPIPE)
		_ = reply.Write([]byte("lost"))
		require.ErrorIs(t, conn.Cause(), endpoint.ErrUndelivered)
		require.ErrorIs(t, conn.Cause(), syscall.EPIPE)
	})
}

func TestFileThatSendfileRefusesIsCopied(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k testkit.Case) {
		for _, errno := range []syscall.Errno{syscall.EINVAL, syscall.ENOSYS} {
			peer, conn := k.Serve(t, testkit.Script{}).Connect()
			disarm := failOnce(t, fault.SendFile, 1, errno)
			require.NoError(t, sendAsFile(conn.Conn, farewell))
			peer.ExpectBytes(farewell)
			require.True(t, disarm())
		}
	}, testkit.Over(testkit.TCP, testkit.Unix), testkit.Epoll)
}

// While sendfile runs, an end that is read may be a reset whose error sendfile has taken.
func TestFINThatComesDuringSendfileIsNoticedAfterIt(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k testkit.Case) {
		peer, conn := k.Serve(t, testkit.Script{}).Connect()
		gate, sending, read := testkit.NewGate(t), testkit.NewGate(t), testkit.NewGate(t)
		defer fault.Set(func(call fault.Call, size int) (int, syscall.Errno) {
			switch call {
			case fault.SendFile:
				sending.Open()
				gate.Wait()
			case fault.Recv:
				read.Open()
			}
			return size, 0
		})()
		sent := testkit.Async(func() error { return sendAsFile(conn.Conn, farewell[:40<<10]) })
		sending.Wait()
		peer.HalfClose()
		read.Wait()
		require.NoError(t, conn.Context().Err())
		gate.Open()
		peer.ExpectBytes(farewell[:40<<10])
		peer.ExpectEOF()
		require.NoError(t, <-sent)
	}, testkit.Over(testkit.TCP, testkit.Unix), testkit.Epoll)
}

// At urgent data, a pending signal makes recv fail with EAGAIN although input is there, and no edge follows.
func TestInputBehindUrgentDataIsReadDespiteEAGAIN(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k testkit.Case) {
		peer, conn := k.Serve(t, testkit.Script{Message: testkit.Echo}).Connect()
		conn.PauseReading()
		raw, err := peer.Raw.(syscall.Conn).SyscallConn()
		require.NoError(t, err)
		peer.Send("before")
		require.NoError(t, raw.Control(func(fd uintptr) { require.NoError(t, syscall.Sendto(int(fd), []byte("!"), syscall.MSG_OOB, nil)) }))
		peer.Send("after")
		time.Sleep(20 * time.Millisecond)
		disarm := failOnce(t, fault.Recv, 2, syscall.EAGAIN)
		conn.ResumeReading()
		peer.Expect("beforeafter")
		require.True(t, disarm())
	}, testkit.Over(testkit.TCP), testkit.Epoll)
}

// A real EAGAIN is followed by an edge. Here the peer sends a byte after each
// invented one, since every event carries the socket's whole readiness.
func TestWorkResumesAtTheEdgeAfterEAGAIN(t *testing.T) {
	const most = 100 // So few bytes always fit in the socket.
	eachInTurn(t, func(t *testing.T, k testkit.Case) {
		peer, conn := k.Serve(t, testkit.Script{Message: testkit.Echo}).Connect()
		var invented atomic.Int64
		nudges := make(chan struct{}, most)
		defer fault.Set(func(call fault.Call, size int) (int, syscall.Errno) {
			if (call == fault.Recv || call == fault.Send || call == fault.SendFile) && rand.N(2) == 0 && invented.Add(1) <= most {
				nudges <- struct{}{}
				return 0, syscall.EAGAIN
			}
			return min(size, 8<<10), 0
		})()
		require.NoError(t, sendAsFile(conn.Conn, farewell))

		bulk := testkit.Pattern(4, 64<<10)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		nudging := testkit.Async(func() error {
			_, err := peer.Write(bulk)
			for err == nil {
				select {
				case <-nudges:
					_, err = peer.Write([]byte{0})
				case <-ctx.Done():
					return nil
				}
			}
			return err
		})
		peer.ExpectBytes(farewell)
		peer.ExpectBytes(bulk)
		stop()
		require.NoError(t, <-nudging)
		require.NotZero(t, invented.Load())
		require.False(t, conn.Closed())
	})
}

func failAccepts(t *testing.T, errno syscall.Errno) (calls *atomic.Int64, restore func()) {
	calls = new(atomic.Int64)
	restore = fault.Set(func(call fault.Call, size int) (int, syscall.Errno) {
		if call == fault.Accept {
			calls.Add(1)
			return 0, errno
		}
		return size, 0
	})
	t.Cleanup(restore)
	return calls, restore
}

func TestAFailingAcceptIsRetriedWithPausesAndResumes(t *testing.T) {
	for _, errno := range []syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, syscall.EPERM} {
		t.Run(errno.Error(), func(t *testing.T) {
			eachInTurn(t, func(t *testing.T, k testkit.Case) {
				server := k.Serve(t, testkit.Script{Message: testkit.Echo})
				served := server.Peer()
				served.Exchange("before")

				began := time.Now()
				calls, restore := failAccepts(t, errno)
				waiting := server.Peer()
				waiting.Send("patient")
				testkit.Until(t, "retries", func() bool { return calls.Load() >= 5 })
				require.Greater(t, time.Since(began), 20*time.Millisecond, "the pauses grow")
				served.Exchange("meanwhile")
				require.Contains(t, server.Log.String(), errno.Error())

				restore()
				waiting.Expect("patient") // with no new connection to prompt it
			}, testkit.Accepted, testkit.Over(testkit.TCP, testkit.Unix))
		})
	}
}

func TestAcceptPassesOverAConnectionThatHasGone(t *testing.T) {
	eachInTurn(t, func(t *testing.T, k testkit.Case) {
		server := k.Serve(t, testkit.Script{Message: testkit.Echo})
		for _, errno := range []syscall.Errno{syscall.ECONNABORTED, syscall.EPROTO, syscall.ENETDOWN, syscall.EHOSTUNREACH, syscall.EINTR} {
			disarm := failOnce(t, fault.Accept, 1, errno)
			server.Peer().Exchange("hello")
			require.True(t, disarm())
		}
		require.Empty(t, server.Log.String())
	}, testkit.Accepted)
}

func TestShutdownDoesNotWaitForAFailingAccept(t *testing.T) {
	eachInTurn(t, func(t *testing.T, k testkit.Case) {
		server := k.Serve(t, testkit.Script{Message: testkit.Echo})
		calls, _ := failAccepts(t, syscall.EMFILE)
		waiting := server.Socket()
		testkit.Until(t, "a retry", func() bool { return calls.Load() >= 2 })
		require.NoError(t, server.Shutdown())
		_, _ = waiting.Rest() // It ends, one way or the other.
		_, err := net.Dial(server.Addr.Network(), server.Addr.String())
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
	}, testkit.Accepted, testkit.Over(testkit.Unix))
}

func TestNewLeavesNothingBehindWhenALoopCannotStart(t *testing.T) {
	testkit.NoLeaks(t)
	for _, mode := range []reactor.Dispatch{reactor.Queued, reactor.LeaderFollower} {
		for n := range int64(3) {
			failOnce(t, fault.EpollAdd, n+1, syscall.ENOSPC)
			_, err := reactor.New(reactor.Config{SelectSets: 3, Dispatch: mode})
			require.ErrorIs(t, err, syscall.ENOSPC)
		}
	}
}
