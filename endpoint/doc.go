// Package endpoint is where a protocol meets its connections. A [Protocol] says
// how bytes become messages and who handles them, and package reactor serves it.
// Start with that, [Handler] and [Conn.Send].
//
// A callback is Protocol.Open, a method of the handler, or a function given to [Conn.Do] or
// [Conn.AfterFunc]. One connection's callbacks run one at a time, in order, on a pool worker.
// They may block: that delays no other connection. A message is valid until its
// callback, and the calls of [Conn.Go] that it has made, have returned.
//
// Any goroutine may write to a [Conn] or close it, at any time. Writes are whole and in call
// order, and those that come in a burst leave in one system call. Pending output is bounded: a
// write that finds it over the limit waits, and a connection whose own callback fills it is
// not read until there is room.
//
// Closing loses nothing. What was written is flushed first, and the peer's FIN
// closes a connection only after all that came before it has been handled.
//
// An error or a panic in a callback closes that connection alone. The cause, which is
// the error that ended it, goes to [CloseHandler], or else to the log.
//
// # The end of the input
//
// A handler that only answers messages needs none of these. Each tells of a different moment:
//
//   - [Conn.PeerDone]: the peer has stopped sending, though its last messages may be unread.
//     It is for a callback that is blocked, and wants to give up on a client that has left.
//   - [InputEndHandler]: the last message has been delivered. It is for calls of Go that wait
//     for another. A callback that waits in [Conn.Read] gets [io.EOF] instead.
//   - [EOFHandler]: the peer has finished, and so has all work on its messages. It is for
//     a last word. Without it, the connection closes then.
//
// [Conn.Context] is not one of them. It ends with the connection, and outlasts the peer's FIN.
package endpoint
