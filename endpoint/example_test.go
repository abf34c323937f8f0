package endpoint_test

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

// converse serves p, sends it input and then FIN, and prints all that comes back.
func converse(p endpoint.Protocol, input string) {
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	connector, err := r.Listen("tcp", "127.0.0.1:0", p)
	if err != nil {
		log.Fatal(err)
	}
	client, err := net.DialTCP("tcp", nil, connector.Addr().(*net.TCPAddr))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	fmt.Fprint(client, input)
	_ = client.CloseWrite()
	if _, err := io.Copy(os.Stdout, client); err != nil {
		log.Fatal(err)
	}
}

func Example() {
	converse(endpoint.Protocol{
		Codec: codec.Lines(4096),
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error {
			time.Sleep(time.Millisecond) // Blocking delays only this connection.
			return c.Send(bytes.ToUpper(line))
		}),
	}, "one\r\ntwo\n")
	// Output:
	// ONE
	// TWO
}

// Each line here is the size of a body, which streams past the codec.
func ExampleConn_Read() {
	converse(endpoint.Protocol{
		Codec: codec.Lines(16),
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error {
			size, err := strconv.ParseInt(string(line), 10, 64)
			if err != nil {
				return err
			}
			n, err := io.CopyN(io.Discard, c, size)
			if err != nil {
				return err
			}
			return c.Send(fmt.Appendf(nil, "stored %d bytes", n))
		}),
	}, "3\na\nb5\nhello")
	// Output:
	// stored 3 bytes
	// stored 5 bytes
}

// The first request is answered last, and the client's FIN waits for it.
func ExampleConn_Go() {
	overtaken := make(chan struct{})
	converse(endpoint.Protocol{
		Codec: codec.Lines(16),
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error {
			request := string(line) // line is reused when this callback returns
			return c.Go(func() error {
				if request == "slow" {
					<-overtaken
				} else {
					defer close(overtaken)
				}
				return c.Send([]byte(request))
			})
		}),
	}, "slow\nquick\n")
	// Output:
	// quick
	// slow
}

func ExampleGroup() {
	var room endpoint.Group
	say := endpoint.HandlerFunc(func(_ *endpoint.Conn, line []byte) error {
		return room.Broadcast(fmt.Appendf(nil, "to %d member: %s", room.Len(), line))
	})
	converse(endpoint.Protocol{
		Codec: codec.Lines(4096),
		Open:  func(c *endpoint.Conn) (endpoint.Handler, error) { return say, room.Join(c) },
	}, "hello\n")
	// Output: to 1 member: hello
}
