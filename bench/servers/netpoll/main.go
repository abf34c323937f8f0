// Command netpoll is an echo server on cloudwego/netpoll.
package main

import (
	"context"

	"github.com/cloudwego/netpoll"

	"github.com/wharf/wharf/bench/servers/work"
)

func main() { work.Main(run) }

func run(o work.Options) error {
	l, err := netpoll.CreateListener(o.Network, o.Addr)
	if err != nil {
		return err
	}
	loop, err := netpoll.NewEventLoop(echo)
	if err != nil {
		return err
	}
	return loop.Serve(l)
}

func echo(_ context.Context, c netpoll.Connection) error {
	r := c.Reader()
	data, err := r.Next(r.Len())
	if err != nil {
		return err
	}
	w := c.Writer()
	if _, err := w.WriteBinary(data); err != nil || w.Flush() != nil {
		c.Close()
	}
	return r.Release()
}
