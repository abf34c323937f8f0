// Package testkit is the plumbing that wharf's own tests share: the matrix of
// transports and dispatch modes, a peer on package net, a recording handler, a
// certificate, pattern bytes and leak checks.
//
//	testkit.Each(t, func(t *testing.T, k testkit.Case) {
//		peer, conn := k.Serve(t, testkit.Script{Message: testkit.Echo}).Connect()
//		peer.Send("hello")
//		peer.Expect("hello")
//		peer.Finish()
//		require.NoError(t, conn.Cause())
//	})
package testkit

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/wharf/wharf/internal/epoll"
	"github.com/wharf/wharf/reactor"
)

// Transport is a kind of stream.
type Transport string

// The transports.
const (
	TCP  Transport = "tcp"
	TLS  Transport = "tls"
	Unix Transport = "unix"
)

// Case is one way for a connection to reach a Protocol.
type Case struct {
	Transport Transport
	Dialed    bool // by the reactor, to a listener of the test's
	Dispatch  reactor.Dispatch
	// Portable serves it through its net.Conn, as every system but Linux does.
	Portable bool
	// Memory takes the place of the socket, for [InFakeTime].
	Memory bool
}

func (k Case) String() string {
	role, mode := "accepted", "queued"
	if k.Dialed {
		role = "dialed"
	}
	if k.Dispatch == reactor.LeaderFollower {
		mode = "leader"
	}
	if k.Memory {
		mode += "-memory"
	} else if k.Portable {
		mode += "-portable"
	}
	return string(k.Transport) + "-" + role + "-" + mode
}

// A Filter keeps the cases that a test applies to.
type Filter func(Case) bool

// Over keeps the given transports.
func Over(transports ...Transport) Filter {
	return func(k Case) bool { return slices.Contains(transports, k.Transport) }
}

// Accepted keeps the cases in which the reactor listens.
func Accepted(k Case) bool { return !k.Dialed }

// Dialed keeps the cases in which the reactor dials.
func Dialed(k Case) bool { return k.Dialed }

// Epoll keeps the cases in which epoll watches the socket. Only Linux has any.
func Epoll(k Case) bool { return !k.Portable }

// Portable keeps the others.
func Portable(k Case) bool { return k.Portable }

// Linux keeps every case on Linux, and none elsewhere. It is for a test that needs that kernel's
// ways, whichever transport is on top.
func Linux(Case) bool { return runtime.GOOS == "linux" }

// ShowsResets says that a reset arrives as one, behind the bytes that were sent before it. Windows
// drops those bytes, and Wine often turns the reset into an end of stream.
const ShowsResets = runtime.GOOS != "windows"

// Resets keeps the cases in which that holds.
func Resets(k Case) bool { return ShowsResets || k.Memory }

// Cases returns every case that this system has, and that passes all the filters.
func Cases(filters ...Filter) (cases []Case) {
	for i, transport := range []Transport{TCP, TLS, Unix} {
		for j, dialed := range []bool{false, true} {
			for n, dispatch := range []reactor.Dispatch{reactor.Queued, reactor.LeaderFollower} {
				cases = append(cases, Case{Transport: transport, Dialed: dialed, Dispatch: dispatch, Portable: !epoll.Supported})
				// Beside epoll, half of the portable cases are enough to have every pair of choices.
				if epoll.Supported && (i+j+n)%2 == 0 {
					cases = append(cases, Case{Transport: transport, Dialed: dialed, Dispatch: dispatch, Portable: true})
				}
			}
		}
	}
	return slices.DeleteFunc(cases, func(k Case) bool {
		return k.Transport == Unix && !HasUnixSockets || !k.passes(filters)
	})
}

func (k Case) passes(filters []Filter) bool {
	return affordable(k) && !slices.ContainsFunc(filters, func(keep Filter) bool { return !keep(k) })
}

// HasUnixSockets is false on Windows. Those that it has report no resets, and Wine has none.
const HasUnixSockets = runtime.GOOS != "windows"

// Each runs test for every case, all at once whatever -parallel says, since
// they mostly wait. It returns when they have finished.
func Each(t *testing.T, test func(*testing.T, Case), filters ...Filter) {
	var running sync.WaitGroup
	for _, k := range Cases(filters...) {
		running.Go(func() { t.Run(k.String(), func(t *testing.T) { test(t, k) }) })
	}
	running.Wait()
}

// EachInTurn is Each, one case at a time, for a test that measures the whole process.
func EachInTurn(t *testing.T, test func(*testing.T, Case), filters ...Filter) {
	for _, k := range Cases(filters...) {
		t.Run(k.String(), func(t *testing.T) { test(t, k) })
	}
}

// InFakeTime is Each for a test of time. It runs inside testing/synctest, over memory, so a sleep
// costs nothing and ends only when all else has come to rest. The reactor accepts.
func InFakeTime(t *testing.T, test func(*testing.T, Case), filters ...Filter) {
	for _, transport := range []Transport{TCP, TLS} {
		for _, dispatch := range []reactor.Dispatch{reactor.Queued, reactor.LeaderFollower} {
			if k := (Case{Transport: transport, Dispatch: dispatch, Portable: true, Memory: true}); k.passes(filters) {
				t.Run(k.String(), func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, k) }) })
			}
		}
	}
}
