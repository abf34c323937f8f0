package reactor_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// silent listens, and never accepts.
func silent(t *testing.T) string {
	l, err := net.Listen("tcp", anyPort)
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l.Addr().String()
}

func neverOpened(t *testing.T) endpoint.Protocol {
	return endpoint.Protocol{Open: func(*endpoint.Conn) (endpoint.Handler, error) {
		t.Error("Open ran on a connection that failed")
		return nil, nil
	}}
}

func shortly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestTheContextBoundsOnlyTheDial(t *testing.T) {
	s, answers := start(t, reactor.Config{}), make(chan string, 1)
	ctx, cancel := context.WithCancel(t.Context())
	conn, err := s.DialWith(ctx, &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 7)}}, "tcp", s.listen(echo).Addr().String(),
		handling(func(_ *endpoint.Conn, msg []byte) error { answers <- string(msg); return nil }))
	require.NoError(t, err)
	cancel()
	require.NoError(t, conn.Send([]byte("ping")))
	assert.Equal(t, "ping", testkit.Receive(t, answers, "the echo"))
	assert.Equal(t, "127.0.0.7", conn.LocalAddr().(*net.TCPAddr).IP.String())
}

func TestAFailedDialNamesItsCauseAndLeavesNothing(t *testing.T) {
	inBothModes(t, func(t *testing.T, cfg reactor.Config) {
		testkit.NoLeaks(t)
		s, addr := start(t, cfg), silent(t)
		_, err := s.Dial(t.Context(), "udp", addr, echo)
		assert.ErrorAs(t, err, new(net.UnknownNetworkError))
		_, err = s.Dial(t.Context(), "tcp", addr, endpoint.Protocol{OutputLimit: -1})
		assert.ErrorContains(t, err, "OutputLimit")

		errUnwanted := errors.New("unwanted")
		_, err = s.Dial(t.Context(), "tcp", addr, endpoint.Protocol{Open: func(*endpoint.Conn) (endpoint.Handler, error) { return nil, errUnwanted }})
		assert.ErrorIs(t, err, errUnwanted)

		untrusted, client := echo, neverOpened(t)
		untrusted.TLS, client.TLS = testkit.NewCertificate(t).Server(), testkit.NewCertificate(t).Client()
		_, err = s.Dial(t.Context(), "tcp", s.listen(untrusted).Addr().String(), client)
		assert.ErrorIs(t, err, endpoint.ErrTLS)
		assert.ErrorAs(t, err, new(*tls.CertificateVerificationError))
	})
}
