package epoll

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func open(t *testing.T) *Poller {
	p, err := Open()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

func poll(p *Poller) (tokens []Token) {
	var events [8]Event
	for _, e := range events[:p.Poll(events[:])] {
		tokens = append(tokens, e.Token())
	}
	return tokens
}

func TestEveryBitOfATokenComesBack(t *testing.T) {
	p := open(t)
	tokens := []Token{{1, math.MaxUint32}, {math.MaxUint32, 0}, {0x01020304, 0x85060708}}
	for _, token := range tokens {
		fd, err := unix.Eventfd(1, unix.EFD_CLOEXEC)
		require.NoError(t, err)
		defer unix.Close(fd)
		require.NoError(t, p.Add(fd, token))
	}
	assert.ElementsMatch(t, tokens, poll(p))
	assert.Empty(t, poll(p), "edge-triggered")
}

func TestDeleteDropsAPendingEvent(t *testing.T) {
	p := open(t)
	fd, err := unix.Eventfd(1, unix.EFD_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(fd)
	require.NoError(t, p.Add(fd, Token{Slot: 1}))
	assert.ErrorIs(t, p.Add(fd, Token{Slot: 2}), unix.EEXIST)
	require.NoError(t, p.Delete(fd))
	assert.Empty(t, poll(p))
	assert.ErrorIs(t, p.Delete(fd), unix.ENOENT)
}

func TestWakesMergeAndNeedNoReset(t *testing.T) {
	p := open(t)
	for range 3 {
		p.Wake()
		p.Wake()
		assert.Equal(t, []Token{{}}, poll(p))
		assert.Empty(t, poll(p))
	}
}

func TestWaitEndsAtAnEventOrTheDeadline(t *testing.T) {
	p := open(t)
	found := func(uintptr) bool { return len(poll(p)) > 0 }
	deadline := time.Now().Add(5 * time.Millisecond)
	p.SetDeadline(deadline)
	assert.True(t, p.Wait(found))
	assert.False(t, time.Now().Before(deadline))

	p.SetDeadline(time.Now().Add(time.Minute))
	woken := make(chan struct{})
	time.AfterFunc(5*time.Millisecond, func() { p.Wake(); close(woken) })
	assert.False(t, p.Wait(found))
	<-woken
}

func TestAChildProcessInheritsNeitherDescriptor(t *testing.T) {
	p := open(t)
	for _, fd := range []int{p.fd, p.wake} {
		flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
		require.NoError(t, err)
		assert.Equal(t, unix.FD_CLOEXEC, flags)
	}
}
