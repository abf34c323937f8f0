package websocket_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"

	"github.com/wharf/wharf/codec"
	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

func Example() {
	var upgrader websocket.Upgrader
	echo := websocket.HandlerFunc(func(c *websocket.Conn, kind websocket.Kind, msg []byte) error {
		return c.Send(kind, msg)
	})
	protocol := http1.Protocol(upgrader.Handler(echo))

	fmt.Println(ask(protocol, "/", "ahoy"))
	// Output: ahoy
}

// A relay, as one route of an ordinary ServeMux.
func ExampleGroup() {
	var upgrader websocket.Upgrader
	var everyone websocket.Group
	relay := websocket.HandlerFunc(func(_ *websocket.Conn, kind websocket.Kind, msg []byte) error {
		return everyone.Broadcast(kind, msg)
	})

	mux := http.NewServeMux()
	mux.HandleFunc("GET /relay", func(w http.ResponseWriter, _ *http.Request) {
		c, err := upgrader.UpgradeStd(w, relay)
		if err != nil {
			return // the client has been told why
		}
		_ = everyone.Join(c) // fails only if c has closed already
	})
	protocol := http1.Protocol(http1.Std(mux))

	fmt.Println(ask(protocol, "/relay", "all aboard"))
	// Output: all aboard
}

// uploads accepts messages of any size, and answers each with its length.
type uploads struct{}

func (uploads) OnMessage(c *websocket.Conn, _ websocket.Kind, msg []byte) error {
	return c.Send(websocket.Text, fmt.Append(nil, len(msg), " bytes"))
}

func (uploads) OnStream(c *websocket.Conn, _ websocket.Kind, msg io.Reader) error {
	n, err := io.Copy(io.Discard, io.LimitReader(msg, 1<<30))
	if err != nil {
		return err
	}
	if n == 1<<30 {
		return c.Close(websocket.MessageTooBig, "1 GiB is too much")
	}
	return c.Send(websocket.Text, fmt.Append(nil, n, " bytes, streamed"))
}

func ExampleConn_SendStream() {
	upgrader := websocket.Upgrader{Compress: true}
	file := strings.NewReader(strings.Repeat("cargo", 1_000_000))

	fmt.Println(converse(http1.Protocol(upgrader.Handler(uploads{})), "/", func(c *websocket.Conn) error {
		return c.SendStream(websocket.Binary, func(w io.Writer) error {
			_, err := io.Copy(w, file)
			return err
		})
	}))
	// Output: 5000000 bytes, streamed
}

// A protocol of lines, written for TCP, served and dialed over WebSocket.
func ExampleUpgrader_Switch() {
	shout := endpoint.Protocol{
		Codec:   codec.Lines(1024),
		Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error { return c.Send(bytes.ToUpper(line)) }),
	}
	upgrader := websocket.Upgrader{Subprotocols: []string{"shout"}}
	web := http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		_, _ = upgrader.Switch(w, r, shout) // after a refusal, the client has been told why
	}))

	r, err := reactor.New(reactor.Config{})
	check(err)
	defer r.Close()
	connector, err := r.Listen("tcp", "127.0.0.1:0", web)
	check(err)
	ctx, url := context.Background(), "ws://"+connector.Addr().String()

	replies := make(chan string, 1)
	client := endpoint.Protocol{Codec: shout.Codec, Handler: endpoint.HandlerFunc(func(c *endpoint.Conn, line []byte) error {
		replies <- string(line)
		return c.Close()
	})}
	dialer := websocket.Dialer{Subprotocols: []string{"shout"}}
	c, _, err := dialer.DialProtocol(ctx, r, url, nil, client)
	check(err)
	check(c.Send([]byte("ahoy")))
	fmt.Println(<-replies)
	// Output: AHOY
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// ask serves protocol, sends it one message as a client, and returns the first that comes back.
func ask(protocol endpoint.Protocol, path, msg string) string {
	return converse(protocol, path, func(c *websocket.Conn) error { return c.Send(websocket.Text, []byte(msg)) })
}

func converse(protocol endpoint.Protocol, path string, speak func(*websocket.Conn) error) string {
	r, err := reactor.New(reactor.Config{})
	check(err)
	defer r.Close()
	connector, err := r.Listen("tcp", "127.0.0.1:0", protocol)
	check(err)
	ctx, url := context.Background(), "ws://"+connector.Addr().String()+path

	replies := make(chan string, 1)
	handler := websocket.HandlerFunc(func(c *websocket.Conn, _ websocket.Kind, msg []byte) error {
		replies <- string(msg)
		return c.Close(websocket.NormalClosure, "")
	})
	dialer := websocket.Dialer{Compress: true}
	c, _, err := dialer.Dial(ctx, r, url, http.Header{"Authorization": {"Bearer token"}}, handler)
	check(err)
	check(speak(c))
	return <-replies
}
