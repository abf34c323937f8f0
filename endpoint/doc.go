// Package endpoint is where a protocol meets its connections. A [Protocol] says
// how bytes become messages and who handles them, and package reactor serves it.
//
// One connection's callbacks run one at a time, in order, on a pool worker. They
// may block: that delays no other connection. A message is valid until its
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
// An error or a panic in a callback closes that connection alone. The cause goes
// to [CloseHandler], or else to the log.
package endpoint
