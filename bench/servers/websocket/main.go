// Command websocket echoes messages on the library that -variant names: gws, gorilla or coder.
// Each reads in a goroutine of its own, so that the HTTP request's memory is freed.
package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"

	coder "github.com/coder/websocket"
	gorilla "github.com/gorilla/websocket"
	"github.com/lxzan/gws"

	"github.com/wharf/wharf/bench/servers/work"
)

func main() {
	work.Main(func(o work.Options) error {
		switch o.Variant {
		case "gws":
			return gws.NewServer(gwsEcho{}, nil).Run(o.Addr)
		case "gorilla":
			return http.ListenAndServe(o.Addr, gorillaEcho())
		case "coder":
			return http.ListenAndServe(o.Addr, http.HandlerFunc(coderEcho))
		}
		return fmt.Errorf("unknown -variant %q", o.Variant)
	})
}

type gwsEcho struct{ gws.BuiltinEventHandler }

func (gwsEcho) OnMessage(c *gws.Conn, m *gws.Message) {
	defer m.Close()
	if c.WriteMessage(m.Opcode, m.Bytes()) != nil {
		c.NetConn().Close()
	}
}

// echo copies each message through one buffer, which spares an allocation per message.
func echo[Kind any](next func() (Kind, io.Reader, error), write func(Kind, []byte) error) {
	for buf := new(bytes.Buffer); ; buf.Reset() {
		kind, r, err := next()
		if err == nil {
			_, err = buf.ReadFrom(r)
		}
		if err != nil || write(kind, buf.Bytes()) != nil {
			return
		}
	}
}

func gorillaEcho() http.HandlerFunc {
	upgrader := gorilla.Upgrader{ReadBufferSize: 1024, WriteBufferSize: 1024, WriteBufferPool: new(sync.Pool)}
	return func(w http.ResponseWriter, r *http.Request) {
		if c, err := upgrader.Upgrade(w, r, nil); err == nil {
			go func() {
				defer c.Close()
				echo(c.NextReader, c.WriteMessage)
			}()
		}
	}
}

func coderEcho(w http.ResponseWriter, r *http.Request) {
	if c, err := coder.Accept(w, r, nil); err == nil {
		go func() {
			ctx := context.Background()
			echo(func() (coder.MessageType, io.Reader, error) { return c.Reader(ctx) },
				func(kind coder.MessageType, p []byte) error { return c.Write(ctx, kind, p) })
			_ = c.CloseNow() // it has failed already
		}()
	}
}
