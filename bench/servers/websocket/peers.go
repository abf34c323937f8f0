package main

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"runtime"
	"sync"

	coder "github.com/coder/websocket"
	gorilla "github.com/gorilla/websocket"
	"github.com/lxzan/gws"
)

// room is the connections to broadcast to. None leaves: a closed one costs a broadcast one failed call.
type room[Conn any] struct {
	mu      sync.Mutex
	members []Conn
}

func (r *room[Conn]) join(c Conn) {
	if *broadcast {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.members = append(r.members, c)
	}
}

// each ignores errors: a member that misses a message fails the suite's check.
func (r *room[Conn]) each(send func(Conn) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.members {
		_ = send(c)
	}
	return nil
}

func serveGws(addr string) error {
	// Its default of 32 compressors, used in turn, would keep them all out of the cache.
	deflate := gws.PermessageDeflate{Enabled: *compress, PoolSize: runtime.GOMAXPROCS(0)}
	return gws.NewServer(new(gwsHandler), &gws.ServerOption{PermessageDeflate: deflate}).Run(addr)
}

type gwsHandler struct {
	gws.BuiltinEventHandler
	room room[*gws.Conn]
}

func (h *gwsHandler) OnOpen(c *gws.Conn) { h.room.join(c) }

func (h *gwsHandler) OnMessage(c *gws.Conn, m *gws.Message) {
	defer m.Close()
	if *broadcast {
		b := gws.NewBroadcaster(m.Opcode, m.Bytes())
		defer b.Close()
		_ = h.room.each(b.Broadcast)
	} else if c.WriteMessage(m.Opcode, m.Bytes()) != nil {
		c.NetConn().Close()
	}
}

// readAll copies each message through one buffer, which spares an allocation per message.
// It runs on a goroutine of its own, so that the HTTP request's memory is freed.
func readAll[Kind any](next func() (Kind, io.Reader, error), handle func(Kind, []byte) error) {
	for buf := new(bytes.Buffer); ; buf.Reset() {
		kind, r, err := next()
		if err == nil {
			_, err = buf.ReadFrom(r)
		}
		if err != nil || handle(kind, buf.Bytes()) != nil {
			return
		}
	}
}

func gorillaHandler() http.HandlerFunc {
	upgrader := gorilla.Upgrader{ReadBufferSize: 1024, WriteBufferSize: 1024, WriteBufferPool: new(sync.Pool)}
	if *compress {
		// Its messages are cut into frames of this size. The buffer is pooled, so it costs an idle connection nothing.
		upgrader.EnableCompression, upgrader.WriteBufferSize = true, 64<<10
	}
	var room room[*gorilla.Conn]
	return func(w http.ResponseWriter, r *http.Request) {
		c, err := upgrader.Upgrade(w, r, nil)
		if err != nil {
			return
		}
		room.join(c)
		go func() {
			defer c.Close()
			readAll(c.NextReader, func(kind int, msg []byte) error {
				if !*broadcast {
					return c.WriteMessage(kind, msg)
				}
				prepared, err := gorilla.NewPreparedMessage(kind, msg)
				if err != nil {
					return err
				}
				return room.each(func(c *gorilla.Conn) error { return c.WritePreparedMessage(prepared) })
			})
		}()
	}
}

func coderHandler() http.HandlerFunc {
	var options coder.AcceptOptions
	if *compress {
		options.CompressionMode = coder.CompressionNoContextTakeover
	}
	var room room[*coder.Conn]
	return func(w http.ResponseWriter, r *http.Request) {
		c, err := coder.Accept(w, r, &options)
		if err != nil {
			return
		}
		c.SetReadLimit(1 << 20)
		room.join(c)
		go func() {
			ctx := context.Background()
			readAll(func() (coder.MessageType, io.Reader, error) { return c.Reader(ctx) }, func(kind coder.MessageType, msg []byte) error {
				if !*broadcast {
					return c.Write(ctx, kind, msg)
				}
				return room.each(func(c *coder.Conn) error { return c.Write(ctx, kind, msg) }) // it has no prepared messages
			})
			_ = c.CloseNow() // it has failed already
		}()
	}
}
