package main

import (
	"context"

	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/reactor"
	"github.com/wharf/wharf/websocket"
)

func serveWharf(addr string) error {
	upgrader := websocket.Upgrader{Compress: *compress}
	var room websocket.Group
	handler := websocket.HandlerFunc(func(c *websocket.Conn, kind websocket.Kind, msg []byte) error {
		if *broadcast {
			return room.Broadcast(kind, msg)
		}
		return c.Send(kind, msg)
	})
	return reactor.Run(context.Background(), addr, http1.Protocol(http1.HandlerFunc(func(w *http1.Response, r *http1.Request) {
		if c, err := upgrader.Upgrade(w, r, handler); err == nil && *broadcast {
			_ = room.Join(c) // it fails only if c has closed
		}
	})))
}
