package selector

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wharf/wharf/internal/epoll"
)

func TestOnlyQuickEventsFromOneDescriptorKeepTheLoopPolling(t *testing.T) {
	const events = 4 * rallyLength
	after := func(gap time.Duration, found func(i int32) []epoll.Event) time.Duration {
		var r rally
		for i := range int32(events) {
			r.note(found(i), time.Duration(i+1)*gap)
		}
		return r.until()
	}
	one := func(int32) []epoll.Event { return []epoll.Event{{Fd: 1}} }
	assert.Equal(t, events*time.Microsecond+rallyGap, after(time.Microsecond, one))
	assert.Zero(t, after(rallyGap, one), "slow")
	assert.Zero(t, after(time.Microsecond, func(i int32) []epoll.Event { return []epoll.Event{{Fd: 1 + i%2}} }), "two in turn")
	assert.Zero(t, after(time.Microsecond, func(int32) []epoll.Event { return []epoll.Event{{Fd: 1}, {Fd: 2}} }), "two at once")
}
