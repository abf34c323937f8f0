// Package websocket speaks WebSocket (RFC 6455) on the reactor, as a server and
// as a client, with optional compression (RFC 7692).
//
// An [Upgrader] turns a request of package http1, or of an http.Handler served
// by it, into a [Conn]. A [Dialer] makes one from a URL. From then on the
// connection's [Handler] receives whole messages, one at a time and in order,
// and may block. Between messages a connection holds no goroutine, no buffer
// and no compressor.
//
// Fragments, masking, UTF-8 checks, answers to pings and the closing handshake
// are taken care of. Any goroutine may send or close, and a [Group] sends one
// message to many connections. A message too large to hold in memory goes out
// with [Conn.SendStream], and comes in through a [StreamHandler].
//
// [Upgrader.Switch] and [Dialer.DialProtocol] carry a protocol that was written for TCP, such
// as MQTT, in WebSocket messages. There is no WebSocket over HTTP/2.
package websocket
