// Command readme is the server that the README begins with.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	echo := func(c *endpoint.Conn, msg []byte) error { return c.Send(msg) } // may block
	if err := reactor.Run(ctx, ":9000", endpoint.Protocol{Handler: endpoint.HandlerFunc(echo)}); err != nil {
		log.Fatal(err)
	}
}
