// Package epoll is an edge-triggered epoll instance that waits inside Go's own poller.
//
// A goroutine blocked in epoll_wait would keep its P from the workers that it
// has just woken. So Poll never blocks, and Wait parks the goroutine on the
// epoll descriptor as on any other file.
package epoll

// Token comes back with every event of the descriptor that it was added with.
// The zero Token marks the events that Wake causes.
type Token struct{ Slot, Generation uint32 }
