package websocket_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"

	"github.com/gobwas/ws"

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

// ask serves protocol, sends it one message as a client, and returns the first that comes back.
func ask(protocol endpoint.Protocol, path, msg string) string {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	r, err := reactor.New(reactor.Config{})
	check(err)
	defer r.Close()
	connector, err := r.Listen("tcp", "127.0.0.1:0", protocol)
	check(err)

	conn, _, _, err := ws.Dial(context.Background(), "ws://"+connector.Addr().String()+path)
	check(err)
	defer conn.Close()
	check(ws.WriteFrame(conn, ws.MaskFrame(ws.NewTextFrame([]byte(msg)))))
	h, err := ws.ReadHeader(conn)
	check(err)
	reply, err := io.ReadAll(io.LimitReader(conn, h.Length))
	check(err)
	return string(reply)
}
