// Package goroutine tells goroutines apart.
//
// Conn.Write is the same call from a handler and from anywhere else, yet the two differ once the
// output is full: a handler pauses its own reading, and a worker gives up its place in the pool
// while it waits. A shutdown must know whose work starts more work, and a client must not wait
// for itself. Asking is slow, so a worker asks once for its life, and a request not at all.
package goroutine

import "runtime"

// ID identifies a goroutine for the life of the process. No goroutine has ID 0.
type ID uint64

// Current returns the caller's ID. It walks the stack, which takes microseconds.
func Current() ID {
	var buf [32]byte
	header := buf[:runtime.Stack(buf[:], false)] // "goroutine 18 [running]:"
	var id ID
	for _, digit := range header[len("goroutine "):] {
		if digit < '0' || digit > '9' {
			break
		}
		id = id*10 + ID(digit-'0')
	}
	return id
}
