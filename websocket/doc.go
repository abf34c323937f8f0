// Package websocket serves WebSocket connections (RFC 6455) on the reactor.
//
// An [Upgrader] turns a request of package http1, or of an http.Handler served
// by it, into a [Conn]. From then on the connection's [Handler] receives whole
// messages, one at a time and in order, and may block. Between messages a
// connection holds no goroutine and no buffer.
//
// Fragments, masking, UTF-8 checks, answers to pings and the closing handshake
// are taken care of. Any goroutine may send or close, and a [Group] sends one
// message to many connections.
//
// Only the server side is here, and no extension is negotiated: a client that
// offers compression is served without it.
package websocket
