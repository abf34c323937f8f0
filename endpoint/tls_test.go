package endpoint_test

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
)

// versions runs a TLS test with each protocol version.
func versions(t *testing.T, test func(t *testing.T, k Case, version uint16), filters ...testkit.Filter) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		t.Run(tls.VersionName(version), func(t *testing.T) {
			each(t, func(t *testing.T, k Case) { test(t, k, version) }, append(filters, overTLS)...)
		})
	}
}

// serveTLS echoes, with whichever of the two configurations is the reactor's in this case.
func serveTLS(t *testing.T, k Case, server, client *tls.Config) *testkit.Server {
	ours, theirs := server, client
	if k.Dialed {
		ours, theirs = client, server
	}
	s := k.Serve(t, Script{Protocol: endpoint.Protocol{TLS: ours}, Message: testkit.Echo})
	s.PeerTLS = theirs
	return s
}

// failedHandshake returns why the one connection ended: from Dial, or else from the log.
func failedHandshake(t *testing.T, s *testkit.Server, reason endpoint.Reason) string {
	t.Helper()
	if s.Dialed {
		err := s.DialError()
		require.ErrorIs(t, err, endpoint.ErrTLS)
		return err.Error()
	}
	testkit.Until(t, "a TLS failure", func() bool { return s.Reactor.Stats().Closed[reason] == 1 })
	require.Contains(t, s.Log.String(), endpoint.ErrTLS.Error())
	return s.Log.String()
}

func TestTLSNegotiatesALPNAndSNIAndClientCertificates(t *testing.T) {
	versions(t, func(t *testing.T, k Case, version uint16) {
		other, wanted, user := testkit.NewCertificate(t, "other.test"), testkit.NewCertificate(t, "wanted.test"), testkit.NewCertificate(t, "user")
		server, client := other.Server(), wanted.Client()
		server.Certificates = append(server.Certificates, wanted.Certificate)
		server.NextProtos, client.NextProtos = []string{"a", "b"}, []string{"b"}
		server.ClientAuth, server.ClientCAs = tls.RequireAndVerifyClientCert, user.Roots
		client.Certificates, client.MaxVersion = user.Server().Certificates, version
		peer, conn := serveTLS(t, k, server, client).Connect()
		peer.Exchange("hello")
		state, secure := conn.TLSState()
		require.True(t, secure)
		assert.Equal(t, version, state.Version)
		assert.Equal(t, "b", state.NegotiatedProtocol)
		assert.Equal(t, "wanted.test", state.ServerName)
		assert.Equal(t, map[bool]string{false: "user", true: "wanted.test"}[k.Dialed], state.PeerCertificates[0].Subject.CommonName)
	})
}

func TestUntrustedCertificateFailsTheHandshake(t *testing.T) {
	versions(t, func(t *testing.T, k Case, version uint16) {
		cert, stranger := testkit.NewCertificate(t), testkit.NewCertificate(t)
		server, client := cert.Server(), cert.Client()
		client.MaxVersion = version
		if k.Dialed {
			client.RootCAs = stranger.Roots
		} else {
			server.ClientAuth = tls.RequireAnyClientCert
		}
		s := serveTLS(t, k, server, client)
		peer := s.Socket()
		err := peer.Handshake(s.PeerTLS, k.Dialed)
		if err == nil { // A TLS 1.3 client finishes first.
			_, err = peer.Rest()
		}
		require.ErrorContains(t, err, "remote error", "the alert reaches the peer")
		assert.Contains(t, failedHandshake(t, s, endpoint.ReasonTLS), "certificate")
	})
}

func TestTLSSessionsResume(t *testing.T) {
	versions(t, func(t *testing.T, k Case, version uint16) {
		cert := testkit.NewCertificate(t)
		client := cert.Client()
		client.MaxVersion, client.ClientSessionCache = version, tls.NewLRUClientSessionCache(1)
		s := serveTLS(t, k, cert.Server(), client)
		for _, resumes := range []bool{false, true} {
			peer, conn := s.Connect()
			peer.Exchange("hello")
			state, _ := conn.TLSState()
			assert.Equal(t, resumes, state.DidResume)
		}
	})
}

// tap stands between a peer's TLS and its socket. It holds writes until the next
// read or release, which sends them in pieces of the given size.
type tap struct {
	net.Conn
	piece  int
	held   []byte
	sawEOF bool
}

func (c *tap) Write(p []byte) (int, error) {
	c.held = append(c.held, p...)
	return len(p), nil
}

func (c *tap) release() error {
	defer func() { c.held = nil }()
	for piece := range slices.Chunk(c.held, c.piece) {
		if _, err := c.Conn.Write(piece); err != nil {
			return err
		}
		runtime.Gosched()
	}
	return nil
}

func (c *tap) Read(p []byte) (int, error) {
	if err := c.release(); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(p)
	c.sawEOF = c.sawEOF || errors.Is(err, io.EOF)
	return n, err
}

func tapped(t *testing.T, s *testkit.Server, version uint16, piece int) (*Peer, *tap) {
	t.Helper()
	peer := s.Socket()
	wire := &tap{Conn: peer.Raw, piece: piece}
	peer.Conn, s.PeerTLS.MaxVersion = wire, version
	require.NoError(t, peer.Handshake(s.PeerTLS, s.Dialed))
	return peer, wire
}

func TestTLSInputMayArriveAByteAtATime(t *testing.T) {
	versions(t, func(t *testing.T, k Case, version uint16) {
		s := k.Serve(t, Script{Protocol: lines, Message: testkit.Echo})
		peer, _ := tapped(t, s, version, 1)
		peer.Exchange("one\ntwo\n")
		require.NoError(t, peer.Conn.(*tls.Conn).CloseWrite())
		require.NoError(t, peer.Raw.SetWriteDeadline(time.Time{})) // CloseWrite has set one.
		peer.ExpectEOF()
		require.NoError(t, s.Next().Cause())
	})
}

func TestRecordsThatArriveWithTheHandshakeAreDelivered(t *testing.T) {
	versions(t, func(t *testing.T, k Case, version uint16) {
		s := k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: codec.Fixed(50)}, Message: testkit.Echo})
		peer, _ := tapped(t, s, version, miB)
		for record := range slices.Chunk(bulk(300), 100) {
			peer.SendBytes(record)
		}
		peer.ExpectBytes(bulk(300))
	})
}

func TestCloseSendsCloseNotify(t *testing.T) {
	versions(t, func(t *testing.T, k Case, version uint16) {
		peer, wire := tapped(t, k.Serve(t, Script{Open: shut}), version, miB)
		peer.ExpectEOF()
		assert.False(t, wire.sawEOF, "the end came from TLS, not from the socket")
	})
}

func TestDamagedTLSStreamIsNotACleanEOF(t *testing.T) {
	versions(t, func(t *testing.T, k Case, version uint16) {
		s := k.Serve(t, Script{Protocol: lines, Message: testkit.Echo, EOF: shut})
		for _, damage := range []func(record []byte) []byte{
			func([]byte) []byte { return nil },
			func(r []byte) []byte { return r[:len(r)-1] },
			func(r []byte) []byte { r[len(r)-1]++; return r },
		} {
			peer, wire := tapped(t, s, version, miB)
			peer.Send("whole\ncut")
			peer.Expect("whole\n")
			peer.Send(" short\n")
			wire.held = damage(wire.held)
			require.NoError(t, wire.release())
			_ = peer.Raw.(*net.TCPConn).CloseWrite()
			conn := s.Next()
			require.ErrorIs(t, conn.Cause(), endpoint.ErrTLS)
			assert.Equal(t, []string{"open", "message whole", "close"}, conn.Events())
		}
	})
}

func TestStallInsideARecordIsAFrameTimeout(t *testing.T) {
	versions(t, func(t *testing.T, k Case, version uint16) {
		s := k.Serve(t, Script{Protocol: endpoint.Protocol{FrameTimeout: brief}})
		peer, wire := tapped(t, s, version, miB)
		peer.Send("never whole")
		wire.held = wire.held[:len(wire.held)-1]
		require.NoError(t, wire.release())
		require.ErrorIs(t, cancelled(t, s.Next().Conn), endpoint.ErrFrameTimeout)
	})
}

// partOfAHello is a whole record, so that a handshake begins and waits for the rest.
const partOfAHello = "\x16\x03\x01\x00\x04\x01\x00\x01\x00"

func TestBadHandshakeGivesACauseThatNamesTLS(t *testing.T) {
	for name, c := range map[string]struct{ input, cause string }{
		"silence":          {"", "timeout"},
		"part of a record": {partOfAHello[:5], "timeout"},
		"part of a hello":  {partOfAHello, "timeout"},
		"garbage":          {"GET / HTTP/1.1\r\n\r\n", "does not look like a TLS handshake"},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				limit, reason := time.Hour, endpoint.ReasonTLS
				if c.cause == "timeout" {
					limit, reason = brief, endpoint.ReasonTimeout
				}
				s := k.Serve(t, Script{Protocol: endpoint.Protocol{HandshakeTimeout: limit}, Open: func(*Conn) error {
					t.Error("Open was called")
					return nil
				}})
				start := time.Now()
				peer := s.Socket()
				peer.Send(c.input)
				_, _ = peer.Rest()
				assert.True(t, limit != brief || time.Since(start) >= brief, "the timeout was early")
				peer.Reset()
				assert.Contains(t, failedHandshake(t, s, reason), c.cause)
			}, overTLS, testkit.Resets)
		})
	}
}

func TestStalledHandshakesCostNoWorkerAndLockNobodyOut(t *testing.T) {
	for _, stalled := range []int{20, 1100} {
		t.Run(strconv.Itoa(stalled), func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				s := k.Serve(t, Script{Config: oneWorker, Protocol: endpoint.Protocol{HandshakeTimeout: time.Hour}, Message: testkit.Echo})
				for range stalled {
					s.Socket().Send(partOfAHello)
				}
				testkit.Until(t, "the hellos", func() bool { return s.Reactor.Stats().Received == uint64(stalled*len(partOfAHello)) })
				s.Peer().Exchange("served")
			}, overTLS, testkit.Accepted)
		})
	}
}

func TestPanicInATLSCallbackCostsOnlyItsConnection(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		cert := testkit.NewCertificate(t)
		server, client := cert.Server(), cert.Client()
		var first sync.Once
		ours := map[bool]*tls.Config{false: server, true: client}[k.Dialed]
		ours.VerifyConnection = func(tls.ConnectionState) error { first.Do(func() { panic("kaboom") }); return nil }
		s := serveTLS(t, k, server, client)
		if peer := s.Socket(); peer.Handshake(s.PeerTLS, k.Dialed) == nil {
			_, _ = peer.Rest()
		}
		s.Peer().Exchange("alive")
		assert.Contains(t, s.Log.String(), "kaboom")
	}, overTLS)
}

// upgradable returns a plaintext connection on which the first line starts TLS.
func upgradable(t *testing.T, k Case) (peer *Peer, conn *Session, theirs *tls.Config) {
	cert := testkit.NewCertificate(t)
	ours, theirs := cert.Server(), cert.Client()
	if k.Dialed {
		ours, theirs = theirs, ours
	}
	peer, conn = inCallback(t, k, Script{}, func(c *Conn, _ []byte) error {
		return errors.Join(say(c, "go "), say(c, "ahead\n"), c.StartTLS(ours), say(c, "secret\n"))
	})
	return peer, conn, theirs
}

func TestStartTLSProtectsTheRestOfTheStream(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn, theirs := upgradable(t, k)
		_, secure := conn.TLSState()
		require.False(t, secure)
		peer.Send("STARTTLS\n")
		peer.Expect("go ahead\n")
		require.NoError(t, peer.Handshake(theirs, k.Dialed))
		peer.Expect("secret\n")
		peer.Exchange("protected\n")
		_, secure = conn.TLSState()
		require.True(t, secure)
		peer.Finish()
		require.NoError(t, conn.Cause())
	}, plaintext)
}

func TestPlaintextPipelinedBehindStartTLSIsNeverDelivered(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer, conn, _ := upgradable(t, k)
		peer.Send("STARTTLS\npipelined\n")
		peer.Expect("go ahead\n")
		rest, _ := peer.Rest()
		assert.NotContains(t, string(rest), "secret")
		require.ErrorIs(t, conn.Cause(), endpoint.ErrTLS)
		assert.Equal(t, []string{"open", "message STARTTLS", "close"}, conn.Events())
	}, plaintext)
}

func TestMessageThatStartsTLSIsUnchangedByTheHandshake(t *testing.T) {
	cert := testkit.NewCertificate(t)
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines, Open: func(c *Conn) error { c.PauseReading(); return nil }, Message: func(c *Conn, msg []byte) error {
			if string(msg) != "starttls" {
				return nil
			}
			if err := errors.Join(say(c, "go"), c.StartTLS(cert.Server()), say(c, "got "), c.Flush(c.Context())); err != nil {
				return err
			}
			// Other connections would overwrite a buffer that has been given back.
			for size := 64; size <= 256*kiB; size *= 2 {
				for range 4 {
					clear(endpoint.Core().Buffers(c).Get(size).Spare())
				}
			}
			return c.Send(msg)
		}})
		peer, conn := s.Connect()
		peer.Send(strings.Repeat("enough to make the reads large\n", kiB) + "starttls\n")
		conn.ResumeReading()
		peer.Expect("go")
		require.NoError(t, peer.Handshake(cert.Client(), false))
		peer.Expect("got starttls\n")
	}, plaintext, testkit.Accepted)
}
