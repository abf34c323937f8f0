// Command client logs in to the gateway example, sends each line of its standard input as a
// request, and prints the replies and the ticks. If the gateway restarts, it logs in again.
package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/wharf/wharf/client"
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

// run returns at the end of its input, or when the first login or a request fails.
func run(addr, token string, in io.Reader, out io.Writer) error {
	r, err := reactor.New(reactor.Config{})
	if err != nil {
		return err
	}
	defer r.Close()

	screen := log.New(out, "", 0) // It keeps lines from different goroutines apart.
	first := make(chan error, 1)  // how the first attempt went
	report := func(err error) {
		select {
		case first <- err:
		default:
		}
	}
	c, err := client.New(r, "tcp", addr, client.Config{
		Protocol: endpoint.Protocol{Codec: codec.LengthPrefix(4, 1<<20)},
		Login: func(call func([]byte) ([]byte, error)) error {
			reply, err := call([]byte(token))
			if err != nil {
				return err
			} else if string(reply) == "denied" {
				return errors.New("the gateway denied the token")
			}
			screen.Printf("%s", reply)
			report(nil)
			return nil
		},
		OnPush: func(msg []byte) bool {
			isTick := bytes.HasPrefix(msg, []byte("tick "))
			if isTick {
				screen.Printf("%s", msg)
			}
			return isTick
		},
		OnDown: report,
	})
	if err != nil {
		return err
	}
	defer c.Close()
	if err := <-first; err != nil {
		return err
	}

	lines := bufio.NewScanner(in)
	for lines.Scan() {
		reply, err := c.Call(context.Background(), lines.Bytes())
		if err != nil {
			return err
		}
		screen.Printf("%s", reply)
	}
	return lines.Err()
}
