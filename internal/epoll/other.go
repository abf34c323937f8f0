//go:build !linux

package epoll

// Supported says whether this system has epoll.
const Supported = false

// Event is one descriptor's readiness. This system reports none.
type Event struct{ Events uint32 }

// Token says whose event this is.
func (*Event) Token() Token { return Token{} }
