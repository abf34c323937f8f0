// Package websocket holds tests that drive wharf's WebSocket server with
// gorilla/websocket and coder/websocket, and the chat page with Chromium.
package websocket
