package proxyproto_test

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"os"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/proxyproto"
	"github.com/wharf/wharf/reactor"
)

func Example() {
	protocol := endpoint.Protocol{
		Codec: codec.Lines(64),
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, _ []byte) error {
			defer c.Close()
			return c.Send([]byte("you are " + c.RemoteAddr().String()))
		}),
	}
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()

	balancers := []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
	connector, err := r.ListenWith("tcp", "127.0.0.1:0", protocol, reactor.ConnectorConfig{
		Preamble: proxyproto.Preamble{Trusted: balancers},
	})
	if err != nil {
		log.Fatal(err)
	}

	// Play the balancer.
	conn, err := net.Dial("tcp", connector.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "PROXY TCP4 192.0.2.7 198.51.100.1 50000 443\r\n", "who am I?\n")
	if _, err := io.Copy(os.Stdout, conn); err != nil {
		log.Fatal(err)
	}
	// Output: you are 192.0.2.7:50000
}
