package testkit

import (
	"sync"
	"testing"
	"time"
)

// Patience is how long a test waits for something that should happen at once.
// It only turns a hang into a failure, so it allows for a very busy machine.
const Patience = 15 * time.Second

// Until waits for a condition, and fails the test after Patience.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Receive waits for a value, and fails the test after Patience.
func Receive[T any](t testing.TB, from <-chan T, what string) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(Patience):
		t.Fatalf("gave up waiting for %s", what)
	}
	return value
}

// Ready reports whether a receive would not wait. It takes no value from an open channel.
func Ready[T any](from <-chan T) bool {
	if cap(from) > 0 {
		return len(from) > 0
	}
	select {
	case _, open := <-from:
		return !open
	default:
		return false
	}
}

// Async runs f on a goroutine, and delivers its result.
func Async[T any](f func() T) <-chan T {
	result := make(chan T, 1)
	go func() { result <- f() }()
	return result
}

// Gate blocks callbacks until it is opened, or the test ends.
type Gate struct {
	Open func()

	opened, ended <-chan struct{}
}

// NewGate returns a closed Gate.
func NewGate(t testing.TB) *Gate {
	opened := make(chan struct{})
	return &Gate{Open: sync.OnceFunc(func() { close(opened) }), opened: opened, ended: t.Context().Done()}
}

// Wait blocks until the Gate is open.
func (g *Gate) Wait() {
	select {
	case <-g.opened:
	case <-g.ended:
	}
}
