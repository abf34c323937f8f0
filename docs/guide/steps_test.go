// Package guide_test holds the code of docs/guide.md, so that it is compiled and run.
package guide_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/reactor"
)

// talk serves protocol, sends it input, and prints all that comes back.
func talk(protocol endpoint.Protocol, input string) {
	r, err := reactor.New(reactor.Config{})
	check(err)
	defer r.Close()
	connector, err := r.Listen("tcp", "127.0.0.1:0", protocol)
	check(err)
	conn, err := net.Dial("tcp", connector.Addr().String())
	check(err)
	defer conn.Close()
	fmt.Fprint(conn, input)
	check(conn.(*net.TCPConn).CloseWrite())
	_, err = io.Copy(os.Stdout, conn)
	check(err)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example_run() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err := reactor.Run(ctx, "127.0.0.1:9000", endpoint.Protocol{
		Codec: codec.Lines(4096),
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error {
			return c.Send(fmt.Appendf(nil, "%x", sha256.Sum256(line)))
		}),
	})
	check(err)
}

func digests() endpoint.Protocol {
	return endpoint.Protocol{
		Codec:       codec.Lines(64),
		IdleTimeout: time.Minute,
		Open: func(c *endpoint.Conn) (endpoint.Handler, error) {
			return &session{}, c.Send([]byte("READY"))
		},
	}
}

type session struct{ total int64 }

func (s *session) OnMessage(c *endpoint.Conn, line []byte) error {
	verb, arg, _ := strings.Cut(strings.TrimSpace(string(line)), " ")
	switch strings.ToUpper(verb) {
	case "":
		return nil
	case "SUM":
		return s.sum(c, arg)
	case "TOTAL":
		return c.Send(fmt.Appendf(nil, "OK %d", s.total))
	case "QUIT":
		return c.Close()
	}
	return c.Send(fmt.Appendf(nil, "ERR unknown command %q", verb))
}

func (s *session) sum(c *endpoint.Conn, arg string) error {
	size, err := strconv.ParseUint(arg, 10, 32)
	if err != nil { // close: without a size, the body would be taken for commands
		return errors.Join(err, c.Send([]byte("ERR SUM needs a size below 4 GiB")))
	}
	hash := sha256.New()
	if _, err := io.CopyN(hash, c, int64(size)); err != nil {
		return err
	}
	s.total += int64(size)
	return c.Send(fmt.Appendf(nil, "OK %x", hash.Sum(nil)))
}

var _ endpoint.ErrorHandler = (*session)(nil)

func (s *session) OnError(c *endpoint.Conn, err error) {
	fmt.Fprintf(c, "ERR %v\n", err)
}

func (s *session) OnShutdown(c *endpoint.Conn) error {
	return errors.Join(c.Send([]byte("BYE restarting")), c.Close())
}

func Example_session() {
	talk(digests(), "sum 3\r\nabc\r\nTOTAL\nhelp\n"+strings.Repeat("x", 65)+"\n")
	// Output:
	// READY
	// OK ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad
	// OK 3
	// ERR unknown command "help"
	// ERR codec: frame too large: 65 bytes, limit 64
}

func Example_outOfOrder() {
	fastDone := make(chan struct{})
	handle := func(c *endpoint.Conn, request []byte) error {
		if string(request) == "slow" {
			<-fastDone
		} else {
			defer close(fastDone)
		}
		return c.Send(request)
	}
	handler := endpoint.HandlerFunc(func(c *endpoint.Conn, msg []byte) error {
		return c.Go(func() error { return handle(c, msg) })
	})
	talk(endpoint.Protocol{Codec: codec.Lines(64), Handler: handler}, "slow\nfast\n")
	// Output:
	// fast
	// slow
}

type order struct {
	Item  string `json:"item"`
	Count int    `json:"count"`
}

type shop struct {
	endpoint.Handler
	items int
}

func openShop(*endpoint.Conn) (endpoint.Handler, error) {
	s := &shop{}
	s.Handler = endpoint.JSON(s.onOrder)
	return s, nil
}

func (s *shop) onOrder(c *endpoint.Conn, o order) error {
	s.items += o.Count
	return endpoint.SendJSON(c, map[string]int{"items": s.items})
}

func (s *shop) OnError(c *endpoint.Conn, _ error) {
	_ = endpoint.SendJSON(c, map[string]string{"error": "bad order"})
}

func Example_json() {
	talk(endpoint.Protocol{Codec: codec.Lines(4096), Open: openShop}, `{"item": "rope", "count": 2}`+"\n\n"+`{"count": "two"}`)
	// Output:
	// {"items":2}
	// {"error":"bad order"}
}
