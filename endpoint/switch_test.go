package endpoint_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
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

// named greets with its name, and echoes lines.
func named(name string) endpoint.Protocol {
	return endpoint.Protocol{Codec: lines.Codec, Open: func(c *Conn) (endpoint.Handler, error) {
		return endpoint.HandlerFunc(testkit.Echo), c.Send([]byte(name))
	}}
}

// opening is a Protocol whose Open calls f and returns no Handler.
func opening(f func(c *Conn) error) endpoint.Protocol {
	return endpoint.Protocol{Open: func(c *Conn) (endpoint.Handler, error) { return nil, f(c) }}
}

// byFirstBytes switches to match if the input begins with prefix.
func byFirstBytes(prefix string, match, other endpoint.Protocol) endpoint.Protocol {
	return opening(func(c *Conn) error {
		switch first, err := c.Peek(len(prefix)); {
		case err != nil:
			return err
		case string(first) == prefix:
			return c.Switch(match)
		}
		return c.Switch(other)
	})
}

func TestPeekWaitsForItsBytesAndTakesNone(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		s := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			if string(msg) != "peek" {
				return c.Send(msg)
			}
			next, err := c.Peek(4)
			return errors.Join(err, c.Writev(msg, next))
		}})
		peer := s.Peer()
		peer.Send("peek\na\n")
		peer.ExpectSilence(moment)
		peer.Send("b\nc\n")
		peer.Expect("peeka\nb\n" + "a\nb\nc\n")
		peer.Finish()
	})
}

func TestPeekOfMoreThanOneReadLeavesItAllToRead(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		peer := k.Start(t, reactor.Config{}, opening(func(c *Conn) error {
			seen, err := c.Peek(backlog)
			assert.NoError(t, err)
			assert.True(t, bytes.Equal(bulk(backlog), seen))
			_, err = io.Copy(c, c)
			return errors.Join(err, c.Close())
		})).Peer()
		peer.SendBytes(bulk(backlog))
		peer.HalfClose()
		drained(t, peer, bulk(backlog))
	})
}

func TestPeekThatFailsReturnsWhatThereIs(t *testing.T) {
	for name, tc := range map[string]struct {
		end  func(*Peer, *Conn)
		want error
	}{
		"half-close":   {func(p *Peer, _ *Conn) { p.HalfClose() }, io.EOF},
		"deadline":     {func(_ *Peer, c *Conn) { c.SetReadDeadline(time.Now().Add(tick)) }, os.ErrDeadlineExceeded},
		"FrameTimeout": {func(_ *Peer, c *Conn) { c.SetFrameTimeout(tick) }, endpoint.ErrFrameTimeout},
		"Close":        {func(_ *Peer, c *Conn) { _ = c.Close() }, net.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				waiting, result := make(chan *Conn, 1), make(chan error, 1)
				peer := k.Start(t, reactor.Config{}, opening(func(c *Conn) error {
					_, _ = c.Peek(2)
					waiting <- c
					got, err := c.Peek(3)
					assert.Equal(t, "ab", string(got))
					result <- err
					return c.Close()
				})).Peer()
				peer.Send("ab")
				tc.end(peer, testkit.Receive(t, waiting, "Open"))
				assert.ErrorIs(t, outcome(t, result), tc.want)
			})
		})
	}
}

func TestPeekEndsAtAReset(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		opened, result := make(chan struct{}), make(chan error, 1)
		peer := k.Start(t, reactor.Config{}, opening(func(c *Conn) error {
			close(opened)
			_, err := c.Peek(1)
			result <- err
			return err
		})).Peer()
		testkit.Receive(t, opened, "Open") // An earlier reset would fail the dial instead.
		stillWaiting(t, result)
		peer.Reset()
		err := outcome(t, result)
		require.Error(t, err)
		assert.NotErrorIs(t, err, io.EOF)
	}, overIP, testkit.Resets)
}

func TestPeekAndSwitchRefuseMisuse(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		secure := named("secure")
		secure.TLS = testkit.NewCertificate(t).Server()
		peer, conn := k.Serve(t, Script{Message: func(c *Conn, msg []byte) error {
			_, err := c.Peek(-1)
			assert.ErrorContains(t, err, "Peek of -1 bytes")
			assert.ErrorContains(t, c.Switch(endpoint.Protocol{Handler: shouter{}, GoLimit: -1}), "GoLimit")
			assert.ErrorContains(t, c.Switch(secure), "has TLS already")
			return c.Send(msg)
		}}).Connect()
		peer.Exchange("nothing has changed")
		testkit.Until(t, "the callback to return", func() bool { _, err := conn.Peek(0); return err != nil })
		assert.ErrorContains(t, conn.Switch(named("other")), "only while a callback runs")
		require.NoError(t, conn.Close())
		assert.ErrorIs(t, conn.Switch(named("other")), net.ErrClosed)
	}, overTLS)
}

func TestSilentPeersInPeekLockNobodyOutAndDoNotHoldUpShutdown(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		rig := k.Start(t, oneWorker, byFirstBytes("GET", named("web"), named("other")))
		silent, begun := rig.Peer(), rig.Peer()
		begun.Send("G")
		prompt := rig.Peer()
		prompt.Send("GET\n")
		prompt.Expect("web\nGET\n")
		stopped := testkit.Async(rig.Shutdown)
		silent.ExpectEOF()
		begun.Send("ET\n")
		drained(t, begun, []byte("web\nGET\n"))
		assert.NoError(t, outcome(t, stopped))
		assert.Empty(t, rig.Log.String())
	}, testkit.Accepted)
}

func TestSwitchInOpenLosesNoByteBeforeAHalfClose(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		rig := k.Start(t, reactor.Config{}, byFirstBytes("GET", named("web"), byFirstBytes("PUT", named("upload"), named("other"))))
		for input, want := range map[string]string{"GET /\nmore\n": "web\n", "PUT\n": "upload\n", "hello\n": "other\n"} {
			peer := rig.Peer()
			peer.Send(input)
			peer.HalfClose()
			drained(t, peer, []byte(want+input))
		}
	})
}

func TestSwitchBetweenMessagesReplacesTheWholeProtocol(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		next := shouter{make(chan error, 1)}
		peer, conn := k.Serve(t, Script{Protocol: lines, Message: func(c *Conn, msg []byte) error {
			c.SetIdleTimeout(time.Hour)
			return errors.Join(c.Send(msg), c.Switch(endpoint.Protocol{Codec: codec.Delimited(";", 9), Handler: next, IdleTimeout: brief}))
		}}).Connect()
		peer.Send("upgrade\na;b\n;")
		drained(t, peer, []byte("upgrade\nA;B\n;"))
		assert.ErrorIs(t, outcome(t, next.closed), endpoint.ErrIdleTimeout)
		assert.Equal(t, []string{"open", "message upgrade"}, conn.Events())
	})
}

func TestSwitchedConnectionsKeepWhatEachWasGiven(t *testing.T) {
	rig := tcp.Start(t, reactor.Config{SelectSets: 1}, opening(func(c *Conn) error {
		end, err := c.ReadByte()
		if err != nil {
			return err
		}
		next := endpoint.Protocol{Codec: codec.Delimited(string(end), 9), Handler: endpoint.HandlerFunc(testkit.Echo)}
		switch end {
		case '#':
			c.SetLabel("labelled")
		case '!':
			next.IdleTimeout = tick
		}
		return c.Switch(next)
	}))
	for _, end := range []string{"#", ";", "!", ","} {
		peer := rig.Peer()
		peer.Send(end + "a" + end)
		peer.Expect("a" + end)
		if end == "!" {
			peer.ExpectEOF()
		}
	}
	labels := ""
	for _, info := range rig.Reactor.Conns() {
		labels += info.Label
	}
	assert.Equal(t, "labelled", labels)
}

// Without epoll, the buffers of the connections' readers vary by more than this measures.
func TestSwitchLeavesAnIdleConnectionAboutAsSmall(t *testing.T) {
	testkit.EachInTurn(t, func(t *testing.T, k Case) {
		const conns = 500
		sizeWith := func(p endpoint.Protocol) int64 {
			rig := k.Start(t, oneWorker, p)
			var peers []*Peer
			for range conns {
				peers = append(peers, rig.Peer())
				peers[len(peers)-1].Expect("hello\n")
			}
			with := testkit.LiveHeap()
			for _, peer := range peers {
				peer.HalfClose()
			}
			testkit.Until(t, "the closes", func() bool { return rig.Reactor.Stats().Open == 0 })
			return (with - testkit.LiveHeap()) / conns
		}
		plain := sizeWith(named("hello"))
		switched := sizeWith(opening(func(c *Conn) error { return c.Switch(named("hello")) }))
		assert.Less(t, switched-plain, int64(200))
	}, func(k Case) bool { return k == tcp })
}

func TestTimeoutsCountFromTheSwitch(t *testing.T) {
	for name, next := range map[string]endpoint.Protocol{"idle": {IdleTimeout: roomy}, "silence": {SilenceTimeout: roomy}} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				next := next
				next.Handler = endpoint.HandlerFunc(testkit.Echo)
				_, conn := k.Serve(t, Script{Protocol: endpoint.Protocol{IdleTimeout: time.Hour}}).Connect()
				time.Sleep(2 * roomy)
				switched := time.Now()
				require.NoError(t, conn.Do(func() error { return conn.Switch(next) }))
				require.ErrorIs(t, cancelled(t, conn.Conn), os.ErrDeadlineExceeded)
				assert.GreaterOrEqual(t, time.Since(switched), roomy)
			})
		})
	}
}

func TestSwitchToAHigherGoLimitResumesReading(t *testing.T) {
	for name, begin := range map[string]func(*Conn) error{
		"Go":      func(c *Conn) error { return c.Go(func() error { <-c.Context().Done(); return nil }) },
		"Reserve": func(c *Conn) error { c.Reserve(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, k Case) {
				got := make(chan string, 1)
				next := endpoint.Protocol{Codec: lines.Codec, Handler: endpoint.HandlerFunc(func(_ *Conn, msg []byte) error { got <- string(msg); return nil })}
				k.Serve(t, Script{Protocol: endpoint.Protocol{Codec: lines.Codec, GoLimit: 1}, Message: func(c *Conn, _ []byte) error {
					return errors.Join(begin(c), c.Switch(next))
				}}).Peer().Send("upgrade\nnext\n")
				assert.Equal(t, "next", testkit.Receive(t, got, "the next message"))
			})
		})
	}
}

func TestSwitchClearsTheDeadlineThatEndedAPeek(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		speaksFirst := opening(func(c *Conn) error {
			_, _ = c.WriteString("banner")
			_, err := io.Copy(c, c)
			return errors.Join(err, c.Close())
		})
		peer := k.Start(t, reactor.Config{}, opening(func(c *Conn) error {
			c.SetReadDeadline(time.Now().Add(tick))
			_, err := c.Peek(1)
			assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
			return c.Switch(speaksFirst)
		})).Peer()
		peer.Expect("banner")
		peer.Exchange("hello")
		peer.Finish()
	})
}

func TestOnePortServesPlainTextAndTLS(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		cert, secure := testkit.NewCertificate(t), named("secure")
		secure.TLS = cert.Server()
		rig := k.Start(t, reactor.Config{}, byFirstBytes("\x16", secure, named("plain")))
		plain, protected, broken := rig.Peer(), rig.Peer(), rig.Peer()
		require.NoError(t, protected.Handshake(cert.Client(), false))
		for peer, name := range map[*Peer]string{plain: "plain", protected: "secure"} {
			peer.Send("hi\n")
			peer.HalfClose()
			drained(t, peer, []byte(name+"\nhi\n"))
		}
		broken.Send("\x16 is no handshake")
		rest, _ := broken.Rest()
		assert.NotContains(t, string(rest), "secure")
	}, plaintext, testkit.Accepted)
}

func TestDialWaitsForTheOpenOfTheProtocolSwitchedTo(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		rig := k.Start(t, reactor.Config{}, byFirstBytes("no", opening(func(*Conn) error { return errBoom }), named("other")))
		rig.Peer().Send("no")
		assert.ErrorIs(t, rig.DialError(), errBoom)
	}, testkit.Dialed)
}

func TestMiddlewareStaysOutsideTheProtocolSwitchedTo(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		var outer, skipped, inner spy
		web := named("web")
		web.Middleware = []endpoint.Middleware{inner.see}
		p := behind(outer.see, on(endpoint.EventOpen, func(c *Conn, e Event) error { return errors.Join(c.Switch(web), e.Next()) }), skipped.see)
		p.Handler = shouter{}
		peer := k.Start(t, reactor.Config{}, p).Peer()
		peer.Send("hi\n")
		peer.Expect("web\nhi\n")
		peer.Finish()
		want := []string{"open", "send web", "message hi", "send hi", "eof", "close"}
		assert.Equal(t, want, inner.await(t, "close"))
		assert.Equal(t, want, outer.seen())
		assert.Empty(t, skipped.seen())
	})
}

func TestPeerCannotPileUpMiddlewareBySwitching(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		causes := make(chan error, 256)
		p := behind(on(endpoint.EventClose, func(_ *Conn, e Event) error { causes <- e.Err; return nil }))
		p.Handler = endpoint.HandlerFunc(func(c *Conn, _ []byte) error { return c.Switch(p) })
		peer := k.Start(t, reactor.Config{}, p).Peer()
		peer.Send(strings.Repeat("\n", 300))
		peer.Finish()
		assert.ErrorContains(t, outcome(t, causes), "more than 255 Middleware")
	})
}

func TestByALPNServesTheProtocolThatWasAgreed(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		cert := testkit.NewCertificate(t)
		config := cert.Server()
		config.NextProtos = []string{"z", "unserved"}
		rig := k.Start(t, reactor.Config{}, endpoint.ByALPN(config, map[string]endpoint.Protocol{"a": named("A"), "z": named("Z"), "": named("none")}))
		assert.Equal(t, []string{"z", "unserved"}, config.NextProtos, "the caller's config is not changed")
		connect := func(offers string) (*Peer, error) {
			peer, client := rig.Socket(), cert.Client()
			client.NextProtos = strings.Fields(offers)
			return peer, peer.Handshake(client, false)
		}
		for offers, want := range map[string]string{"a": "A\nhi\n", "x a z": "Z\nhi\n", "": "none\nhi\n", "unserved": ""} {
			peer, err := connect(offers)
			require.NoError(t, err)
			peer.Send("hi\n")
			peer.HalfClose()
			drained(t, peer, []byte(want))
		}
		_, err := connect("x")
		assert.ErrorContains(t, err, "no application protocol")
	}, plaintext, testkit.Accepted)
}

func TestByALPNOffersItsNamesInAConfigChosenForTheClient(t *testing.T) {
	cert := testkit.NewCertificate(t)
	chosen := cert.Server()
	config := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return chosen, nil }}
	rig := Case{Transport: testkit.TCP}.Start(t, reactor.Config{}, endpoint.ByALPN(config, map[string]endpoint.Protocol{"a": named("A"), "": named("none")}))
	peer, client := rig.Socket(), cert.Client()
	client.NextProtos = []string{"a"}
	require.NoError(t, peer.Handshake(client, false))
	peer.HalfClose()
	drained(t, peer, []byte("A\n"))
	assert.Empty(t, chosen.NextProtos, "the caller's config is not changed")
}

func TestSessionResumesAcrossSwitchesToAProtocolWithNextProtos(t *testing.T) {
	cert := testkit.NewCertificate(t)
	choosing := &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return cert.Server(), nil }}
	for _, config := range []*tls.Config{cert.Server(), choosing} {
		secure := endpoint.ByALPN(config, map[string]endpoint.Protocol{"": named("none")})
		rig := Case{Transport: testkit.TCP}.Start(t, reactor.Config{}, endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
			return nil, c.Switch(secure)
		}})
		client := cert.Client()
		client.ClientSessionCache = tls.NewLRUClientSessionCache(1)
		for _, resumes := range []bool{false, true} {
			conn, err := tls.Dial("tcp", rig.Addr.String(), client)
			require.NoError(t, err)
			_, err = conn.Read(make([]byte, 1)) // The ticket comes before the first data.
			require.NoError(t, err)
			assert.Equal(t, resumes, conn.ConnectionState().DidResume)
			require.NoError(t, conn.Close())
		}
	}
}

func TestTLSCallbacksSeeTheValuesOfHandshakeContext(t *testing.T) {
	type key struct{}
	cert, seen := testkit.NewCertificate(t), make(chan any, 1)
	p := named("A")
	p.HandshakeContext = func(*endpoint.Conn) context.Context { return context.WithValue(t.Context(), key{}, "tenant") }
	p.TLS = &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		seen <- hello.Context().Value(key{})
		return cert.Server(), nil
	}}
	rig := Case{Transport: testkit.TCP}.Start(t, reactor.Config{}, p)
	require.NoError(t, rig.Socket().Handshake(cert.Client(), false))
	assert.Equal(t, "tenant", <-seen)
}

func TestListenChecksWhatByALPNWasGiven(t *testing.T) {
	rig := Case{Transport: testkit.TCP}.Serve(t, Script{})
	_, err := rig.Reactor.Listen("tcp", "127.0.0.1:0", endpoint.ByALPN(nil, map[string]endpoint.Protocol{"a": named("A")}))
	assert.ErrorContains(t, err, "has no Certificates")
	_, err = rig.Reactor.Listen("tcp", "127.0.0.1:0", endpoint.ByALPN(testkit.NewCertificate(t).Server(), map[string]endpoint.Protocol{"a": {}}))
	assert.ErrorContains(t, err, `both nil: set one, in the Protocol for "a"`)
}

// inPieces writes a few bytes at a time.
type inPieces struct{ net.Conn }

func (c inPieces) Write(b []byte) (int, error) {
	for at := 0; at < len(b); at += 300 {
		if _, err := c.Conn.Write(b[at:min(at+300, len(b))]); err != nil {
			return at, err
		}
		time.Sleep(time.Millisecond) // so that they are read apart
	}
	return len(b), nil
}

func TestClientHelloRoutesByNameToAProtocolOrUndecryptedToABackend(t *testing.T) {
	each(t, func(t *testing.T, k Case) {
		here, there := testkit.NewCertificate(t, "here.test"), testkit.NewCertificate(t, "there.test")
		local, remote := named("here"), named("there")
		local.TLS, remote.TLS = here.Server(), there.Server()
		far := Case{Transport: testkit.TCP}.Start(t, reactor.Config{}, remote)
		rig := k.Start(t, reactor.Config{}, opening(func(c *Conn) error {
			hello, err := endpoint.ClientHello(c)
			if err != nil {
				return err
			}
			assert.Equal(t, []string{"offer"}, hello.SupportedProtos)
			if hello.ServerName == "here.test" {
				return c.Switch(local)
			}
			to, err := far.Reactor.Dial(c.Context(), "tcp", far.Addr.String(), endpoint.Protocol{})
			if err != nil {
				return err
			}
			return endpoint.Pipe(c, to)
		}))
		for name, config := range map[string]*tls.Config{"here": here.Client(), "there": there.Client()} {
			peer := rig.Peer() // In the TLS cases this is TLS inside TLS, which only a backend can end.
			if name == "here" && k.Transport == testkit.TLS {
				peer.HalfClose()
				continue
			}
			peer.Conn, config.NextProtos = inPieces{peer.Conn}, []string{"offer"}
			require.NoError(t, peer.Handshake(config, false))
			peer.Expect(name + "\n")
			peer.Exchange("hi\n")
		}
	}, testkit.Accepted)
}

func TestClientHelloSaysWhyThereIsNone(t *testing.T) {
	const begun = "\x16\x03\x01\x02\x00\x01"
	for name, tc := range map[string]struct {
		send   func(*Peer)
		want   error
		reason endpoint.Reason
	}{
		"plain text": {func(p *Peer) { p.Send("GET / HTTP/1.1\r\n") }, endpoint.ErrBadMessage, endpoint.ReasonBadInput},
		"cut short":  {func(p *Peer) { p.Send(begun); p.HalfClose() }, endpoint.ErrTruncated, endpoint.ReasonBadInput},
		"a trickle": {func(p *Peer) { p.Send(begun); keepUp(func() { _, _ = p.Write([]byte{0}) }) },
			os.ErrDeadlineExceeded, endpoint.ReasonTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			inFakeTime(t, func(t *testing.T, k Case) {
				result := make(chan error, 1)
				p := opening(func(c *Conn) error {
					_, err := endpoint.ClientHello(c)
					result <- err
					return err
				})
				p.HandshakeTimeout = roomy
				rig := k.Start(t, reactor.Config{}, p)
				peer := rig.Peer()
				tc.send(peer)
				assert.ErrorIs(t, outcome(t, result), tc.want)
				peer.ExpectEOF() // with no alert before it
				testkit.Until(t, "the close to be counted", func() bool { return rig.Reactor.Stats().Closed[tc.reason] == 1 })
			}, plaintext)
		})
	}
}
