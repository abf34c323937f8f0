//go:build wine

package testkit

import "github.com/wharf/wharf/reactor"

// Every call on a socket is slow under Wine, and the dispatch mode does not depend on the system.
func affordable(k Case) bool { return k.Dispatch == reactor.Queued }
