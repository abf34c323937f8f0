package guide_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	pires "github.com/pires/go-proxyproto"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/endpointtest"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/proxyproto"
	"github.com/wharf/wharf/reactor"
)

// saysName sends a line when it opens.
func saysName(name string, config *tls.Config) endpoint.Protocol {
	return endpoint.Protocol{TLS: config, Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		_, err := fmt.Fprintln(c, name)
		return nil, errors.Join(err, c.Close())
	}}
}

func expectName(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	line, err := bufio.NewReader(conn).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, want+"\n", line)
}

func sharePort(secure, plain, speaksFirst endpoint.Protocol) endpoint.Protocol {
	return endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		c.SetReadDeadline(time.Now().Add(time.Second))
		switch first, err := c.Peek(1); {
		case errors.Is(err, os.ErrDeadlineExceeded): // The client is waiting for a greeting.
			return nil, c.Switch(speaksFirst)
		case errors.Is(err, io.EOF): // It left without a word, as a health check does.
			return nil, c.Close()
		case err != nil:
			return nil, err
		case first[0] == 0x16: // a TLS handshake record
			return nil, c.Switch(secure)
		}
		return nil, c.Switch(plain)
	}}
}

func TestSharedPort(t *testing.T) {
	cert := testkit.NewCertificate(t)
	server := endpointtest.Start(t, sharePort(saysName("secure", cert.Server()), saysName("plain", nil), saysName("first", nil)))
	silent, plain := server.Dial(t), server.Dial(t)
	fmt.Fprint(plain, "hello")
	expectName(t, plain, "plain")
	expectName(t, tls.Client(server.Dial(t), cert.Client()), "secure")
	expectName(t, silent, "first")
}

func TestALPN(t *testing.T) {
	cert, current, legacy := testkit.NewCertificate(t), saysName("current", nil), saysName("legacy", nil)
	config := cert.Server()
	p := endpoint.ByALPN(config, map[string]endpoint.Protocol{
		"digests/2": current,
		"":          legacy, // for a client that offers no name
	})
	server, offering := endpointtest.Start(t, p), cert.Client()
	offering.NextProtos = []string{"digests/2"}
	expectName(t, tls.Client(server.Dial(t), offering), "current")
	expectName(t, tls.Client(server.Dial(t), cert.Client()), "legacy")
}

func routeByName(r *reactor.Reactor, backends map[string]string, own endpoint.Protocol) endpoint.Protocol {
	return endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		hello, err := endpoint.ClientHello(c)
		if err != nil {
			return nil, err
		}
		addr, ok := backends[strings.ToLower(hello.ServerName)]
		if !ok {
			return nil, c.Switch(own) // which has TLS
		}
		ctx, cancel := context.WithTimeout(c.Context(), 10*time.Second)
		defer cancel()
		backend, err := r.Dial(ctx, "tcp", addr, endpoint.Protocol{})
		if err != nil {
			return nil, err
		}
		return nil, endpoint.Pipe(c, backend)
	}}
}

func TestRoutingByName(t *testing.T) {
	near, far := testkit.NewCertificate(t, "near.test"), testkit.NewCertificate(t, "Far.test")
	backend := endpointtest.Start(t, saysName("far", far.Server()))
	server := endpointtest.Start(t, routeByName(backend.Reactor, map[string]string{"far.test": backend.Addr}, saysName("near", near.Server())))
	expectName(t, tls.Client(server.Dial(t), near.Client()), "near")
	expectName(t, tls.Client(server.Dial(t), far.Client()), "far")
}

func requestedHost(c *endpoint.Conn) (string, error) {
	tlvs, err := proxyproto.TLVs(c.Preamble())
	for _, tlv := range tlvs {
		if tlv.Type == pires.PP2_TYPE_AUTHORITY {
			return string(tlv.Value), nil
		}
	}
	return "", err
}

func TestHostFromTheBalancer(t *testing.T) {
	server := endpointtest.Start(t, saysName("unused", nil))
	connector, err := server.Reactor.ListenWith("tcp", "127.0.0.1:0", endpoint.Protocol{Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
		host, err := requestedHost(c)
		return nil, errors.Join(err, c.Switch(saysName(host, nil)))
	}}, reactor.ConnectorConfig{Preamble: proxyproto.Preamble{Trusted: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}}})
	require.NoError(t, err)
	server.Addr = connector.Addr().String()
	conn := server.Dial(t)
	header := pires.HeaderProxyFromAddrs(2, conn.LocalAddr(), conn.RemoteAddr())
	require.NoError(t, header.SetTLVs([]pires.TLV{{Type: pires.PP2_TYPE_AUTHORITY, Value: []byte("shop.test")}}))
	_, err = header.WriteTo(conn)
	require.NoError(t, err)
	expectName(t, conn, "shop.test")
}
