//go:build linux

package endpoint_test

import (
	"context"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

func TestBytesAroundUrgentDataAreDelivered(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		gate := testkit.NewGate(t)
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: blockOn(gate)}).Connect()
		block(peer, conn)
		peer.Send("before\n")
		raw, err := peer.Raw.(*net.TCPConn).SyscallConn()
		require.NoError(t, err)
		require.NoError(t, raw.Control(func(fd uintptr) { assert.NoError(t, syscall.Sendto(int(fd), []byte("!"), syscall.MSG_OOB, nil)) }))
		peer.Send("after\n")
		gate.Open()
		peer.Expect("block\nbefore\nafter\n")
	}, overIP)
}

func TestShutdownDoesNotWaitForInputBehindAnUrgentByte(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Message: testkit.Echo})
		peer, _ := s.Connect()
		peer.Exchange("before")
		raw, err := peer.Raw.(*net.TCPConn).SyscallConn()
		require.NoError(t, err)
		require.NoError(t, raw.Control(func(fd uintptr) { assert.NoError(t, syscall.Sendto(int(fd), []byte("!"), syscall.MSG_OOB, nil)) }))
		peer.ExpectSilence(moment)
		require.NoError(t, s.Shutdown())
	}, overIP)
}

func TestListenerThatASharerMadeBlockingStillShutsDown(t *testing.T) {
	r := testkit.Case{}.Serve(t, testkit.Script{}).Reactor
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	connector, err := r.Adopt(l, endpoint.Protocol{Handler: endpoint.HandlerFunc(testkit.Echo)})
	require.NoError(t, err)
	exchange := func() {
		conn, err := net.Dial("tcp", l.Addr().String())
		require.NoError(t, err)
		peer := testkit.NewPeer(t, conn)
		peer.Exchange("hello")
		peer.Finish()
	}
	exchange()

	var shared *os.File
	shared, err = l.File()
	require.NoError(t, err)
	defer shared.Close()
	require.NoError(t, syscall.SetNonblock(int(shared.Fd()), false)) // as passing it to a child does
	exchange()
	stopped := testkit.Async(func() error { return connector.Shutdown(context.Background()) })
	require.NoError(t, testkit.Receive(t, stopped, "Shutdown"))
}

func TestTrySendRefusesBeforeTheKernelHasTakenMuch(t *testing.T) {
	for _, portable := range []bool{false, true} {
		r, err := reactor.New(reactor.Config{Portable: portable})
		require.NoError(t, err)
		defer r.Close()
		l, err := net.Listen("tcp", "127.0.0.1:0") // The kernel sizes these sockets' buffers itself.
		require.NoError(t, err)
		defer l.Close()
		conn, err := r.Dial(t.Context(), "tcp", l.Addr().String(), endpoint.Protocol{})
		require.NoError(t, err)
		taken := 0
		for refusals := 0; refusals < 20; {
			if conn.TrySend(bulk(8*kiB)) == nil {
				taken, refusals = taken+8*kiB, 0
			} else {
				refusals++
				time.Sleep(time.Millisecond)
			}
		}
		assert.Less(t, taken, miB, "it takes about 4 MiB if it may")
	}
}
