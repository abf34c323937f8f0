package client_test

import (
	"bytes"
	"context"
	"fmt"
	"log"

	"github.com/wharf/wharf/client"
	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

func Example() {
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	server, err := r.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{
		Codec:   codec.Lines(4096),
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error { return c.Send(bytes.ToUpper(line)) }),
	})
	if err != nil {
		log.Fatal(err)
	}

	c, err := client.New(r, "tcp", server.Addr().String(), client.Config{Protocol: endpoint.Protocol{Codec: codec.Lines(4096)}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	reply, err := c.Call(context.Background(), []byte("hello"))
	fmt.Println(string(reply), err)
	// Output: HELLO <nil>
}
