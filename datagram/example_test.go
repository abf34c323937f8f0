//go:build !wine

package datagram_test

import (
	"bytes"
	"fmt"
	"log"
	"net"

	"github.com/wharf/wharf/datagram"
	"github.com/wharf/wharf/reactor"
)

func Example() {
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	shout := datagram.HandlerFunc(func(p *datagram.Packet) error { return p.Reply(bytes.ToUpper(p.Data)) })
	connector, err := r.ListenPacket("udp", "127.0.0.1:0", datagram.Protocol{Handler: shout})
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println(ask(connector.Addr(), "ahoy"))
	// Output: AHOY
}

// A Packet is valid only in its handler. Its Peer can answer later, from any goroutine.
func ExamplePacket_Peer() {
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	subscribers := make(chan datagram.Peer, 1)
	connector, err := r.ListenPacket("udp", "127.0.0.1:0", datagram.Protocol{
		Handler: datagram.HandlerFunc(func(p *datagram.Packet) error {
			subscribers <- p.Peer()
			return nil
		}),
	})
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		if err := (<-subscribers).Send([]byte("high tide")); err != nil {
			log.Print(err)
		}
	}()

	fmt.Println(ask(connector.Addr(), "subscribe"))
	// Output: high tide
}

// ask is an ordinary client.
func ask(server net.Addr, question string) string {
	conn, err := net.Dial("udp", server.String())
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	if _, err := conn.Write([]byte(question)); err != nil {
		log.Fatal(err)
	}
	answer := make([]byte, 512)
	n, err := conn.Read(answer)
	if err != nil {
		log.Fatal(err)
	}
	return string(answer[:n])
}
