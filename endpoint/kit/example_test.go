package kit_test

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net"
	"os"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/endpoint/kit"
	"github.com/wharf/wharf/reactor"
)

// joiner answers each message in capitals. A line that ends with a backslash goes on in the next.
type joiner struct{ parts kit.Buffer }

func (j *joiner) OnMessage(c *endpoint.Conn, line []byte) error {
	part, continued := bytes.CutSuffix(line, []byte(`\`))
	if len(j.parts.B)+len(part) > 1<<20 {
		return fmt.Errorf("%w: it is over 1 MiB", endpoint.ErrBadMessage)
	}
	// While the server is short of memory this waits, and the client is not read.
	if err := j.parts.Grow(c, len(part)); err != nil {
		return err
	}
	j.parts.B = append(j.parts.B, part...)
	if continued {
		return nil
	}
	defer j.parts.Free(c)
	return c.Send(bytes.ToUpper(j.parts.B))
}

func Example() {
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()
	connector, err := r.Listen("tcp", "127.0.0.1:0", endpoint.Protocol{
		Codec: codec.Lines(4096),
		Open:  func(*endpoint.Conn) (endpoint.Handler, error) { return new(joiner), nil },
	})
	if err != nil {
		log.Fatal(err)
	}

	client, err := net.DialTCP("tcp", nil, connector.Addr().(*net.TCPAddr))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	fmt.Fprint(client, "one \\\nmessage\nanother\n")
	_ = client.CloseWrite()
	_, _ = io.Copy(os.Stdout, client)
	// Output:
	// ONE MESSAGE
	// ANOTHER
}
