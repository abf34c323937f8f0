//go:build qemu

package testkit

import "github.com/wharf/wharf/reactor"

// Emulation is slow, and only our own system calls depend on the architecture.
func affordable(k Case) bool {
	return k.Dispatch == reactor.Queued && k.Transport != TLS && !k.Portable
}
