// Package websocket holds tests of wharf's WebSocket server and client against
// gorilla/websocket, coder/websocket and gws, and of the server against Chromium.
package websocket
