package websocket

import "io"

// Handler receives a connection's messages. It may also be a [StreamHandler], a
// [PongHandler], a [WritableHandler], a [ShutdownHandler] and a [CloseHandler]. A method with one of
// their names and another signature is an error from Upgrade or Dial.
//
// One connection's callbacks run one at a time, in order, and may block. An
// error or a panic in one of them closes the connection with [InternalError];
// the peer is not told the error's text, which goes to OnClose, or else to the log.
// An error that wraps endpoint.ErrBadMessage blames the peer instead: as after a
// bad frame, earlier replies go first, and the code is [InvalidPayload].
type Handler interface {
	// OnMessage is given one whole message. msg is UTF-8 if kind is Text. It is
	// valid until OnMessage, and the calls of the endpoint's Go that it starts, have returned.
	OnMessage(c *Conn, kind Kind, msg []byte) error
}

// HandlerFunc makes a function a [Handler].
type HandlerFunc func(c *Conn, kind Kind, msg []byte) error

// OnMessage calls f.
func (f HandlerFunc) OnMessage(c *Conn, kind Kind, msg []byte) error { return f(c, kind, msg) }

// StreamHandler is a [Handler] that accepts messages of any size.
type StreamHandler interface {
	// OnStream is given each message that is larger than MaxMessage, while it
	// arrives. msg returns io.EOF only at the end of a whole and valid message.
	// It works until OnStream returns, and what is unread then is dropped.
	// Of the pongs that come meanwhile, OnPong gets only the latest, afterwards.
	OnStream(c *Conn, kind Kind, msg io.Reader) error
}

// PongHandler is a [Handler] that sees every pong, whether or not it answers a ping.
type PongHandler interface {
	OnPong(c *Conn, payload []byte) error
}

// WritableHandler is a [Handler] that hears when a full output has room again.
type WritableHandler interface {
	// OnWritable is called once there is room, after [Conn.TrySend] has returned endpoint.ErrFull.
	// It may also be called with no TrySend.
	OnWritable(c *Conn) error
}

// ShutdownHandler is a [Handler] that is told of a graceful shutdown. After OnShutdown, the
// endpoint's calls of Go have up to CloseTimeout to return. Then the connection is closed with [GoingAway].
type ShutdownHandler interface {
	OnShutdown(c *Conn) error
}

// CloseHandler is a [Handler] that wants to know when its connection has ended.
type CloseHandler interface {
	// OnClose is called once and last. cause is nil if close frames went both
	// ways and all output was delivered, whatever the code: see [Conn.CloseStatus].
	OnClose(c *Conn, cause error)
}
