package endpoint_test

// What passes from one owner of a connection to the next: a handler, TLS, or a library that needs a net.Conn.

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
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

// misspelt has an OnClose that lacks its cause.
type misspelt struct{ endpoint.HandlerFunc }

func (misspelt) OnClose(*Conn) {}

const wrongOnClose = "the method OnClose of endpoint_test.misspelt"

func TestCallbackWithTheWrongSignatureIsAnErrorWhereverItsHandlerIsGiven(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		wrong := misspelt{testkit.Echo}
		s := k.Serve(t, Script{Message: func(c *Conn, _ []byte) error { return c.Switch(endpoint.Protocol{Handler: wrong}) }})
		_, err := s.Reactor.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{Handler: wrong})
		require.ErrorContains(t, err, wrongOnClose)

		_, conn := s.Connect()
		require.ErrorContains(t, conn.SetHandler(wrong), wrongOnClose)
		require.ErrorContains(t, conn.Cause(), wrongOnClose)

		peer, conn := s.Connect()
		peer.Send("switch")
		require.ErrorContains(t, conn.Cause(), wrongOnClose)

		rig := k.Start(t, reactor.Config{}, endpoint.Protocol{Open: func(*Conn) (endpoint.Handler, error) { return wrong, nil }})
		rig.Peer().ExpectEOF()
		if k.Dialed {
			require.ErrorContains(t, rig.DialError(), wrongOnClose)
		} else {
			countedAs(t, rig.Reactor, endpoint.ReasonHandler)
			assert.Contains(t, rig.Log.String(), wrongOnClose)
		}
	})
}

func TestDetachGivesOneKindOfConnectionWhateverHadArrived(t *testing.T) {
	for name, before := range map[string]func(*Conn){
		"at once": func(*Conn) { time.Sleep(moment) },
		"after a Peek": func(c *Conn) {
			c.SetReadDeadline(time.Now().Add(moment))
			_, _ = c.Peek(1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				detached := make(chan net.Conn, 1)
				rig := k.Start(t, reactor.Config{}, endpoint.Protocol{Open: func(c *Conn) (endpoint.Handler, error) {
					before(c)
					conn, err := c.Detach()
					detached <- conn
					return nil, err
				}})
				kinds := map[string]bool{}
				for _, early := range []string{"early", ""} {
					peer := rig.Peer()
					peer.Send(early)
					own := testkit.NewPeer(t, testkit.Receive(t, detached, "Detach"))
					kinds[fmt.Sprintf("%T", own.Conn)] = true
					secured, ok := own.Conn.(interface{ ConnectionState() tls.ConnectionState })
					require.Equal(t, k.Transport == testkit.TLS, ok && secured.ConnectionState().HandshakeComplete)
					peer.Send("late")
					own.Expect(early + "late")
				}
				assert.Len(t, kinds, 1)
			})
		})
	}
}

// resetAtDetach is a connection whose Read, when it is interrupted, has just taken a reset.
type resetAtDetach struct{ net.Conn }

func (c resetAtDetach) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = syscall.ECONNRESET
	}
	return n, err
}

func TestDetachDoesNotHideAResetThatComesMeanwhile(t *testing.T) {
	t.Parallel()
	ours, theirs := net.Pipe()
	detached := make(chan error, 1)
	_, err := tcp.Serve(t, Script{}).Reactor.AdoptConn(t.Context(), resetAtDetach{ours}, endpoint.Protocol{
		Handler: endpoint.HandlerFunc(func(c *Conn, _ []byte) error { _, err := c.Detach(); detached <- err; return nil }),
	})
	require.NoError(t, err)
	peer := testkit.NewPeer(t, theirs)
	peer.Send("detach")
	require.ErrorIs(t, outcome(t, detached), syscall.ECONNRESET)
	_, err = theirs.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF, "it has been closed")
}

func TestRequestThatCameWithTheHandshakeIsDetachedInATLSConn(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		detached := make(chan net.Conn, 1)
		rig := k.Start(t, reactor.Config{}, endpoint.Protocol{Open: func(c *Conn) (endpoint.Handler, error) {
			conn, err := c.Detach()
			detached <- conn
			return nil, err
		}})
		peer, wire := tapped(t, &testkit.Server{Rig: rig}, tls.VersionTLS13, miB)
		peer.Send("request")
		require.NoError(t, wire.release())
		own := testkit.Receive(t, detached, "Detach")
		require.IsType(t, new(tls.Conn), own)
		testkit.NewPeer(t, own).Expect("request")
	}, overTLS, testkit.Accepted)
}

// dialAndUpgrade dials a TLS echo server, and starts TLS from Open, which then calls rest.
func dialAndUpgrade(t *testing.T, trusted bool, rest func(*Conn) error) error {
	far := Case{Transport: testkit.TLS}.Serve(t, Script{Message: testkit.Echo})
	config := &tls.Config{RootCAs: testkit.NewCertificate(t).Roots}
	if trusted {
		config.RootCAs = far.PeerTLS.RootCAs
	}
	_, err := tcp.Serve(t, Script{}).Reactor.Dial(t.Context(), "tcp", far.Addr.String(), endpoint.Protocol{Open: func(c *Conn) (endpoint.Handler, error) {
		return endpoint.HandlerFunc(testkit.Echo), errors.Join(c.StartTLS(config), rest(c))
	}})
	assert.Empty(t, config.ServerName, "the caller's config is left alone")
	return err
}

func TestDialReportsTheHandshakeThatOpenStarted(t *testing.T) {
	t.Parallel()
	for _, rest := range []func(*Conn) error{stay, func(c *Conn) error { _, err := c.ReadByte(); return err }} {
		err := dialAndUpgrade(t, false, rest)
		require.ErrorIs(t, err, endpoint.ErrTLS)
		require.ErrorAs(t, err, new(*tls.CertificateVerificationError))
	}
	var conn *Conn
	require.NoError(t, dialAndUpgrade(t, true, func(c *Conn) error { conn = c; return nil }))
	_, secure := conn.TLSState()
	assert.True(t, secure)
}

func TestClientGoesOnReadingAfterStartTLSWithTheDialedHostAsServerName(t *testing.T) {
	t.Parallel()
	reply := make([]byte, len("protected"))
	require.NoError(t, dialAndUpgrade(t, true, func(c *Conn) error {
		err := say(c, "protected")
		_, readErr := io.ReadFull(c, reply)
		return errors.Join(err, readErr)
	}))
	assert.Equal(t, "protected", string(reply))
}

func TestHandshakesContextEndsWithIt(t *testing.T) {
	for name, c := range map[string]struct {
		timeout time.Duration
		end     func(*testkit.Server, *Peer)
	}{
		"at its timeout": {roomy, func(*testkit.Server, *Peer) {}},
		"at a reset":     {time.Hour, func(_ *testkit.Server, p *Peer) { p.Reset() }},
		"at Close":       {time.Hour, func(s *testkit.Server, _ *Peer) { _ = s.Reactor.Close() }},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				asked, ended := make(chan struct{}), make(chan struct{})
				config := &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
					close(asked)
					select {
					case <-hello.Context().Done():
						close(ended)
					case <-t.Context().Done():
					}
					return nil, errBoom
				}}
				s := k.Serve(t, Script{Protocol: endpoint.Protocol{TLS: config, HandshakeTimeout: c.timeout}})
				peer := s.Socket()
				shaken := testkit.Async(tls.Client(peer.Raw, s.PeerTLS).Handshake)
				testkit.Receive(t, asked, "GetCertificate")
				c.end(s, peer)
				testkit.Receive(t, ended, "the context to end")
				require.Error(t, outcome(t, shaken))
			}, overTLS)
		})
	}
}

func TestHandshakeTimeoutSparesAPeerThatIsReadingWhatCameBeforeStartTLS(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		const size, piece = 2 * backlog, 64 * kiB
		cert := testkit.NewCertificate(t)
		ours, theirs := cert.Server(), cert.Client()
		if k.Dialed {
			ours, theirs = theirs, ours
		}
		peer, _ := inCallback(t, k, Script{Protocol: endpoint.Protocol{HandshakeTimeout: roomy}}, func(c *Conn, _ []byte) error {
			return errors.Join(write(c, bulk(size)), c.StartTLS(ours))
		})
		peer.Send("STARTTLS\n")
		for at := 0; at < size; at += piece {
			peer.ExpectBytes(bulk(size)[at : at+piece])
			time.Sleep(tick)
		}
		require.NoError(t, peer.Handshake(theirs, k.Dialed))
		peer.Exchange("protected\n")
	}, plaintext)
}
