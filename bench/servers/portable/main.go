// Portable is wharf's echo server without epoll, as every system but Linux runs it.
package main

import (
	"context"

	"github.com/wharf/wharf/bench/servers/work"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

func main() { work.Main(run) }

func run(o work.Options) error {
	r, err := reactor.New(reactor.Config{Portable: true})
	if err != nil {
		return err
	}
	echo := endpoint.Protocol{Handler: endpoint.HandlerFunc((*endpoint.Conn).Send)}
	if _, err = r.Listen(o.Network, o.Addr, echo); err != nil {
		return err
	}
	return r.Serve(context.Background())
}
