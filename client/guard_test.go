package client_test

import (
	"bytes"
	"errors"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
)

// meddle returns a Protocol whose middleware leaves to m the events of a kind whose message ends with "odd".
func meddle(kind endpoint.EventKind, m endpoint.Middleware) endpoint.Protocol {
	return endpoint.Protocol{Codec: codec.Lines(99), Middleware: []endpoint.Middleware{func(c *endpoint.Conn, e endpoint.Event) error {
		if e.Kind == kind && bytes.HasSuffix(e.Msg, []byte("odd")) {
			return m(c, e)
		}
		return e.Next()
	}}}
}

func drop(*endpoint.Conn, endpoint.Event) error { return nil }

func repeat(_ *endpoint.Conn, e endpoint.Event) error {
	_ = e.Next()
	_ = e.Next()
	return nil
}

func TestRequestThatAMiddlewareMishandlesCostsOnlyItsCall(t *testing.T) {
	for name, tc := range map[string]struct {
		m    endpoint.Middleware
		left bool
	}{
		"dropped":               {drop, false},
		"refused as closed":     {func(*endpoint.Conn, endpoint.Event) error { return net.ErrClosed }, false},
		"repeated":              {repeat, true},
		"failed after it left":  {func(_ *endpoint.Conn, e endpoint.Event) error { return errors.Join(e.Next(), errors.New("late")) }, true},
		"behind another's text": {func(c *endpoint.Conn, e endpoint.Event) error { return errors.Join(c.Send([]byte("x")), e.Next()) }, true},
	} {
		p := meddle(endpoint.EventSend, tc.m)
		switching := endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) { return nil, c.Switch(p) }}
		for way, cfg := range map[string]client.Config{"in order": {Protocol: p}, "by ID": withIDs(client.Config{Protocol: p}), "switched": {Protocol: switching}} {
			if way == "by ID" && name == "behind another's text" {
				continue // That text has no ID.
			}
			t.Run(name+", "+way, func(t *testing.T) {
				c, _ := connect(t, serve(t, testkit.Case{Transport: testkit.TCP}, testkit.Echo).Addr, cfg)
				for range 2 { // The first waits for the connection.
					_, err := c.Call(t.Context(), []byte("odd"))
					require.Error(t, err)
					assert.Equal(t, !tc.left, errors.Is(err, client.ErrNotSent), err)
					reply, err := c.Call(t.Context(), []byte("mine"))
					require.NoError(t, err)
					assert.Equal(t, "mine", string(reply))
				}
			})
		}
	}
}

func TestRequestThatAMiddlewareHoldsBackNeverLeaves(t *testing.T) {
	held := make(chan *endpoint.Conn, 1)
	s := newStage(t, client.Config{Protocol: meddle(endpoint.EventSend, func(c *endpoint.Conn, _ endpoint.Event) error {
		held <- c
		return nil
	})})
	_, err := s.Call(t.Context(), []byte("odd"))
	require.ErrorIs(t, err, client.ErrNotSent)
	conn := <-held
	assert.Error(t, conn.Send([]byte("held")))
	assert.Error(t, conn.Writev([]byte("held\n")))
	next, server := s.start("b"), s.accept()
	server.Expect("b\n")
	server.Send("B\n")
	next.gets("B")
}

func TestMiddlewareThatPanicsAfterARequestEndsTheConnection(t *testing.T) {
	s := newStage(t, client.Config{Protocol: meddle(endpoint.EventSend, func(_ *endpoint.Conn, e endpoint.Event) error {
		_ = e.Next()
		panic("kaboom")
	})})
	a := s.start("a")
	s.accept().Expect("a\n")
	err := s.Start([]byte("odd"), func([]byte, error) { t.Error("done was called") })
	assert.ErrorIs(t, err, endpoint.ErrPanic)
	assert.NotErrorIs(t, err, client.ErrNotSent)
	a.isLost(endpoint.ErrPanic)
}

func TestReplyThatAMiddlewareDropsOrRepeatsReachesNoOtherCall(t *testing.T) {
	for want, m := range map[string]endpoint.Middleware{"dropped a message": drop, "twice": repeat} {
		t.Run(want, func(t *testing.T) {
			s := newStage(t, client.Config{Protocol: meddle(endpoint.EventMessage, m)})
			a, b := s.start("a"), s.start("b")
			server := s.accept()
			server.Expect("a\nb\n")
			server.Send("odd\nB\n")
			assert.NotEqual(t, "B", testkit.Receive(t, a.outcome, "an outcome").reply)
			assert.ErrorContains(t, b.fails(), want)
		})
	}
}

func TestLastLineWithNoEndIsNeverAReply(t *testing.T) {
	lenient := codec.Lines(99).OrEOF()
	for name, p := range map[string]endpoint.Protocol{
		"strict":  {Codec: codec.Lines(99)},
		"lenient": {Codec: lenient},
		"set by Open": {Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
			c.SetCodec(lenient)
			return nil, nil
		}},
		"switched to": {Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
			return nil, c.Switch(endpoint.Protocol{Codec: lenient})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, client.Config{Protocol: p})
			a, b := s.start("a"), s.start("b")
			server := s.accept()
			server.Expect("a\nb\n")
			server.Send("A\nBALANCE 10")
			server.HalfClose()
			a.gets("A")
			err := b.fails(endpoint.ErrTruncated)
			if name == "strict" {
				assert.ErrorContains(t, err, "line end")
			}
		})
	}
}
