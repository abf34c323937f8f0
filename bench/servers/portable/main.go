// Portable is wharf's echo server without epoll, as every system but Linux runs it. It is a
// program of its own so that the others still build against a wharf that lacks the setting.
package main

import (
	"context"

	"github.com/wharf/wharf/bench/servers/work"
	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

func main() { work.Main(run) }

func run(o work.Options) error {
	r, err := reactor.New(reactor.Config{Portable: true})
	if err != nil {
		return err
	}
	if o.Network == "udp" {
		echo := func(p *datagram.Packet) error { return p.Reply(p.Data) }
		_, err = r.ListenPacket(o.Network, o.Addr, datagram.Protocol{Handler: datagram.HandlerFunc(echo)})
	} else {
		echo := func(c *endpoint.Conn, msg []byte) error { return c.Send(msg) }
		_, err = r.Listen(o.Network, o.Addr, endpoint.Protocol{Handler: endpoint.HandlerFunc(echo)})
	}
	if err != nil {
		return err
	}
	return r.Serve(context.Background())
}
