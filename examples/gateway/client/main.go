// Command client logs in to the gateway example, sends each line of its
// standard input as a frame, and prints the frames that it receives.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:9000", "address of the gateway")
	token := flag.String("token", "ada-token", "token to log in with")
	flag.Parse()
	if err := run(*addr, *token, os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "client:", err)
		os.Exit(1)
	}
}

// run returns when the gateway has closed the connection.
func run(addr, token string, in io.Reader, out io.Writer) error {
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	defer r.Close()
	p := printer{out, make(chan error, 1)}
	c, err := r.Dial(context.Background(), "tcp", addr, endpoint.Protocol{Codec: codec.LengthPrefix(4, 1<<20), Handler: p})
	if err != nil {
		return err
	}
	if err := c.Send([]byte(token)); err != nil {
		return err
	}
	go func() {
		lines := bufio.NewScanner(in)
		for lines.Scan() {
			if c.Send(lines.Bytes()) != nil {
				return // closed, and OnClose has the cause
			}
		}
		if err := lines.Err(); err != nil {
			c.Abort(fmt.Errorf("reading input: %w", err))
		}
		_ = c.CloseWrite() // the replies that are due still arrive
	}()
	return <-p.closed
}

type printer struct {
	out    io.Writer
	closed chan error
}

func (p printer) OnMessage(_ *endpoint.Conn, msg []byte) error {
	if string(msg) == "denied" {
		return errors.New("the gateway denied the token")
	}
	_, err := fmt.Fprintf(p.out, "%s\n", msg)
	return err
}

func (p printer) OnClose(_ *endpoint.Conn, cause error) { p.closed <- cause }
