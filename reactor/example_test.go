package reactor_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"os"
	"os/signal"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

// A whole server, which drains its connections on Ctrl-C.
func ExampleRun() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	err := reactor.Run(ctx, ":9000", endpoint.Protocol{
		Codec:   codec.Lines(4096),
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error { return c.Send(line) }),
	})
	if err != nil {
		log.Print(err)
	}
}

func Example() {
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	connector, err := r.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{
		Codec:   codec.Lines(4096),
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error { return c.Send(bytes.ToUpper(line)) }),
	})
	if err != nil {
		log.Fatal(err)
	}

	client, err := net.Dial("tcp", connector.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Fprint(client, "ahoy\r\n")
	answer, _ := bufio.NewReader(client).ReadString('\n')
	fmt.Print(answer)
	client.Close()

	if err := r.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
	stats := r.Stats()
	fmt.Println(stats.Accepted, "accepted,", stats.Open, "open")
	// Output:
	// AHOY
	// 1 accepted, 0 open
}

// A client over a limit is told so, in the protocol's own words.
func ExampleReactor_ListenWith() {
	r, err := reactor.New(reactor.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	connector, err := r.ListenWith("tcp", "127.0.0.1:0",
		endpoint.Protocol{Handler: endpoint.HandlerFunc((*endpoint.Conn).Send)},
		reactor.ConnectorConfig{MaxConns: 1, BusyReply: []byte("421 try later\n")})
	if err != nil {
		log.Fatal(err)
	}

	var client net.Conn
	for range 2 {
		if client, err = net.Dial("tcp", connector.Addr().String()); err != nil {
			log.Fatal(err)
		}
		defer client.Close()
	}
	_, _ = io.Copy(os.Stdout, client)
	// Output: 421 try later
}

// A dialed connection has a Protocol too, and runs on the same loops.
func ExampleReactor_Dial() {
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	server, err := r.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{Handler: endpoint.HandlerFunc((*endpoint.Conn).Send)})
	if err != nil {
		log.Fatal(err)
	}

	answers := make(chan string, 1)
	conn, err := r.Dial(context.Background(), "tcp", server.Addr().String(), endpoint.Protocol{
		Codec: codec.Lines(4096),
		Handler: endpoint.HandlerFunc(func(_ *endpoint.Conn, line []byte) error {
			answers <- string(line)
			return nil
		}),
	})
	if err == nil {
		err = conn.Send([]byte("ahoy"))
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(<-answers)
	// Output: ahoy
}
