//go:build faults && linux

package datagram_test

import (
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/fault"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// failing gives the calls of one kind the errors that next returns.
func failing(t *testing.T, kind fault.Call, next func(nth int64) syscall.Errno) {
	var calls atomic.Int64
	t.Cleanup(fault.Set(func(call fault.Call, size int) (int, syscall.Errno) {
		if call != kind {
			return size, 0
		}
		if call == fault.Send {
			size = min(size, 3)
		}
		return size, next(calls.Add(1))
	}))
}

func TestInjectedShortAndFailedCallsLoseNothing(t *testing.T) {
	for kind, errs := range map[fault.Call][]syscall.Errno{
		fault.Send: {0, syscall.EAGAIN, syscall.EINTR},
		fault.Recv: {0, syscall.ENOMEM, syscall.EINTR},
	} {
		inBothModes(t, func(t *testing.T, cfg reactor.Config) {
			failing(t, kind, func(nth int64) syscall.Errno { return errs[nth%3] })
			serve(t, cfg, handling(echo)).client().exchange(numbered(150)...)
		})
	}
}

func TestInjectedRefusalOfAReplyCostsNoOther(t *testing.T) {
	gate := testkit.NewGate(t)
	s := serve(t, reactor.Config{}, blockingOn("0", gate))
	failing(t, fault.Send, func(nth int64) syscall.Errno { return map[int64]syscall.Errno{1: syscall.EPERM}[nth] })
	replies := append([]string{"0"}, numbered(29)[10:]...) // The first is shorter, and so in no train.
	client := s.client()
	client.send(replies...)
	s.awaitReceived(20)
	gate.Open()
	client.expect(replies[1:]...)
	testkit.Until(t, "the count", func() bool { return s.Stats().Sent == 19 })
	assert.EqualValues(t, 1, s.Stats().Unsent)
	assert.Contains(t, s.log.String(), syscall.EPERM.Error())
}

func TestRepeatedNewsOfOtherDatagramsCostsNoReply(t *testing.T) {
	s := serve(t, reactor.Config{}, handling(echo))
	failing(t, fault.Send, func(nth int64) syscall.Errno {
		if nth <= 3 {
			return syscall.ECONNREFUSED
		}
		return 0
	})
	s.client().exchange("kept")
}

func TestInjectedFullSendBufferIsGivenUpOn(t *testing.T) {
	s := serve(t, reactor.Config{}, handling(echo))
	failing(t, fault.Send, func(int64) syscall.Errno { return syscall.EAGAIN })
	began := time.Now()
	require.ErrorIs(t, s.Send(make([]byte, 10<<10), s.client().addr()), syscall.EAGAIN)
	assert.GreaterOrEqual(t, time.Since(began), time.Second)
}

func TestAShortBatchDoesNotPassForAnEmptySocket(t *testing.T) {
	s, gate := stallReading(t, handling(echo), reactor.PacketConfig{})
	t.Cleanup(fault.Set(func(call fault.Call, size int) (int, syscall.Errno) {
		if call == fault.Recv {
			size = 1
		}
		return size, 0
	}))
	client := s.client()
	client.send(numbered(20)...)
	gate.Open()
	client.expect(numbered(20)...)
}

func TestSendsOfManyGoroutinesShareSystemCalls(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // so that all of them are runnable ahead of the flush
	s := serve(t, reactor.Config{}, handling(echo))
	var calls atomic.Int64
	t.Cleanup(fault.Set(func(call fault.Call, size int) (int, syscall.Errno) {
		if call == fault.Send {
			calls.Add(1)
		}
		return size, 0
	}))
	const senders = 128
	client := s.client()
	for range senders {
		go func() { assert.NoError(t, s.Send([]byte("news"), client.addr())) }()
	}
	client.expect(slices.Repeat([]string{"news"}, senders)...)
	assert.LessOrEqual(t, calls.Load(), int64(senders/8))
}
