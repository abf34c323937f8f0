package main

import (
	"embed"
	"net/http"
	"strings"
	"time"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/http1"
	"github.com/wharf/wharf/websocket"
)

//go:embed index.html chat.css chat.js
var page embed.FS

// webProtocol serves the page, and the WebSocket that it opens.
func webProtocol(r *room) endpoint.Protocol {
	upgrader := &websocket.Upgrader{MaxMessage: maxLine, PingInterval: 30 * time.Second}
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.HandleFunc("GET /ws", func(w http.ResponseWriter, _ *http.Request) {
		b := new(browser)
		b.visitor = visitor{room: r, link: b}
		var err error
		if b.conn, err = upgrader.UpgradeStd(w, b); err != nil {
			return // the client has been told why
		}
		_ = b.send(greeting) // if it fails, OnClose follows
	})
	return http1.Protocol(http1.Std(mux))
}

type browser struct {
	visitor
	conn *websocket.Conn
	left bool // said bye
}

func (b *browser) send(line string) error { return b.conn.Send(websocket.Text, []byte(line)) }
func (b *browser) join() error            { return b.room.browsers.Join(b.conn) }

func (b *browser) hangUp() error {
	b.left = true
	return b.conn.Close(websocket.NormalClosure, "")
}

// OnMessage takes a message of several lines as a terminal would take them.
func (b *browser) OnMessage(_ *websocket.Conn, _ websocket.Kind, msg []byte) error {
	for line := range strings.FieldsFuncSeq(string(msg), func(r rune) bool { return r == '\r' || r == '\n' }) {
		if err := b.typed(line); err != nil || b.left {
			return err
		}
	}
	return nil
}

func (b *browser) OnClose(*websocket.Conn, error) { b.gone() }
