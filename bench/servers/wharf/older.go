package main

import (
	"bytes"
	"time"

	"github.com/wharf/wharf/endpoint"
)

// The suite's -against builds this program on older checkouts too. Those that lack Waited also do
// not keep a message valid in the calls of Go that it starts.
type waiter interface{ Waited() time.Duration }

var _, recent = any((*endpoint.Conn)(nil)).(waiter)

func waited(c *endpoint.Conn) time.Duration {
	if w, ok := any(c).(waiter); ok {
		return w.Waited()
	}
	return 0
}

func keptForGo(msg []byte) []byte {
	if recent {
		return msg
	}
	return bytes.Clone(msg)
}
