package endpoint_test

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/pool"
	"github.com/wharf/wharf/reactor"
)

// collector passes each message to work started with Go, which answers when there are no more.
type collector chan string

func (h collector) OnMessage(_ *Conn, msg []byte) error {
	h <- string(msg)
	return nil
}

func (h collector) OnInputEnd(*Conn) error {
	close(h)
	return nil
}

var collecting = endpoint.Protocol{Codec: codec.Lines(8), Open: func(c *Conn) (endpoint.Handler, error) {
	h := make(collector)
	return h, c.Go(func() error {
		all := ""
		for msg := range h {
			all += msg
		}
		return c.Send([]byte(all))
	})
}}

func TestOnInputEndDoesNotWaitForWorkStartedWithGo(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Start(t, reactor.Config{}, collecting)
		finished, rejected := s.Peer(), s.Peer()
		finished.Send("a\nb\n")
		finished.HalfClose()
		rejected.Send("a\nb\n" + strings.Repeat("c", 20))
		for _, peer := range []*testkit.Peer{finished, rejected} {
			peer.Expect("ab\n")
			peer.ExpectEOF()
		}
	})
}

func TestReportedPanicIsLoggedAndCountedButClosesNothing(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			defer func() {
				_ = c.ReportPanic(recover())
				_ = c.Send(msg)
			}()
			panic("as asked")
		}})
		peer := s.Peer()
		for range 2 {
			peer.Send("a\n")
			peer.Expect("a\n")
		}
		assert.EqualValues(t, 2, s.Reactor.Stats().Panics)
		assert.Contains(t, s.Log.String(), "as asked")
	})
}

func TestDisownedCallbackHoldsUpNeitherThePoolNorShutdown(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Config: reactor.Config{Pool: pool.Fixed(1)}, Protocol: lines, Message: func(c *Conn, _ []byte) error {
			assert.Error(t, kit.Disown(c))
			conn, err := c.Detach()
			if assert.NoError(t, err) && assert.NoError(t, kit.Disown(c)) {
				defer conn.Close()
				_, _ = io.Copy(struct{ net.Conn }{conn}, conn)
			}
			return nil
		}})
		first, conn := s.Connect()
		own := func(peer *testkit.Peer) {
			peer.Send("detach\nmine")
			peer.Expect("mine")
		}
		own(first)
		own(s.Peer())
		require.NoError(t, s.Shutdown())
		assert.Zero(t, s.Reactor.Stats().Open)
		first.Send("still")
		first.Expect("still")
		first.Finish()
		require.ErrorIs(t, conn.Cause(), endpoint.ErrDetached)
	})
}

func TestClientThatDoesNotSpeakTLSIsToldSo(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer := k.Serve(t, Script{Protocol: endpoint.Protocol{NotTLSReply: []byte("TLS, please\n")}}).Socket()
		peer.Send("hello there\n")
		peer.Expect("TLS, please\n")
		peer.ExpectEOF()
	}, testkit.Over(testkit.TLS), testkit.Accepted)
}
