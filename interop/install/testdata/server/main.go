// Server imports only reactor and endpoint, and prints what it echoes to itself.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

func main() {
	r, err := reactor.New(reactor.Config{})
	check(err)
	defer r.Close()
	server, err := r.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{Handler: endpoint.HandlerFunc((*endpoint.Conn).Send)})
	check(err)
	client, err := r.Dial(context.Background(), "tcp", server.Addr().String(), endpoint.Protocol{
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, msg []byte) error {
			fmt.Printf("%s", msg)
			return c.Close()
		}),
	})
	check(err)
	check(client.Send([]byte("ahoy")))
	<-client.Context().Done()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
