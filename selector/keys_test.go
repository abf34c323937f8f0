package selector_test

import (
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/selector"
)

func TestAPipeReportsEachEdgeOnce(t *testing.T) {
	l := start(t, selector.Config{})
	r, w := pipe(t)
	_, heard := l.watch(r)
	poke(t, w)
	assert.Equal(t, selector.Readable, testkit.Receive(t, heard, "the write"))
	l.settle()
	assert.Empty(t, heard, "unread data is no new edge")

	replace(t, w)
	assert.Equal(t, selector.Readable|selector.Hangup, testkit.Receive(t, heard, "the close"))
	l.settle()
	assert.Empty(t, heard, "nor is a hang-up that nobody acts on")
	assert.EqualValues(t, 2, l.Stats().Events)
}

func TestADescriptorThatIsAlreadyReadyIsReported(t *testing.T) {
	l, fd := start(t, selector.Config{}), eventfd(t)
	poke(t, fd)
	key, heard := l.watch(fd)
	assert.NotZero(t, key)
	assert.Equal(t, selector.Readable|selector.Writable, testkit.Receive(t, heard, "the eventfd"))
}

func TestAWriterHearsThatItsReaderHasGone(t *testing.T) {
	l := start(t, selector.Config{})
	r, w := pipe(t)
	_, heard := l.watch(w)
	assert.Equal(t, selector.Writable, testkit.Receive(t, heard, "room"))
	replace(t, r)
	assert.NotZero(t, testkit.Receive(t, heard, "the error")&selector.Failed)
}

func TestMoreEventsThanOneCycleTakesAllArrive(t *testing.T) {
	const n = 700
	l, heard := start(t, selector.Config{}), make(chan int, n)
	var fds, got []int
	for range n {
		fds = append(fds, eventfd(t))
	}
	l.do(func() {
		for _, fd := range fds {
			l.register(fd, func(selector.Events) { heard <- fd })
		}
	})
	for range n {
		got = append(got, testkit.Receive(t, heard, "an event"))
	}
	assert.ElementsMatch(t, fds, got)
}

func TestAFailedRegistrationLeavesNoHandler(t *testing.T) {
	l := start(t, selector.Config{})
	file, err := os.Create(t.TempDir() + "/plain")
	require.NoError(t, err)
	defer file.Close()
	l.do(func() {
		_, err := l.Register(int(file.Fd()), selector.HandlerFunc(nil))
		assert.ErrorIs(t, err, unix.EPERM)
		_, err = l.Register(-1, selector.HandlerFunc(nil))
		assert.ErrorIs(t, err, unix.EBADF)
		assert.Empty(t, slices.Collect(l.Handlers()))
	})
}

func TestHandlersMayBeUnregisteredWhileTheyAreListed(t *testing.T) {
	l := start(t, selector.Config{})
	var keys []selector.Key
	for range 5 {
		r, _ := pipe(t)
		key, _ := l.watch(r)
		keys = append(keys, key)
	}
	l.do(func() {
		assert.Len(t, slices.Collect(l.Handlers()), 5)
		listed := 0
		for range l.Handlers() {
			listed++
			for _, key := range keys {
				assert.NoError(t, l.Unregister(key))
			}
		}
		assert.Equal(t, 1, listed)
	})
}

func TestAnEventInHandDoesNotReachTheNextOwnerOfItsKeyAndNumber(t *testing.T) {
	l := start(t, selector.Config{})
	defer l.manager.Close() // Closing the pipes would call the handlers again.
	var (
		keys            [2]selector.Key
		readers, writes [2]int
		calls           int
	)
	next, heard := make(chan int, 1), make(chan selector.Events, 1)
	for i := range 2 {
		readers[i], writes[i] = pipe(t)
		poke(t, writes[i])
	}
	// One poll finds both. Whichever is first gives the other's key and number to a new pipe.
	l.do(func() {
		for i := range 2 {
			keys[i] = l.register(readers[i], func(selector.Events) {
				calls++
				assert.NoError(t, l.Unregister(keys[1-i]))
				w := replace(t, readers[1-i])
				assert.Equal(t, keys[1-i], l.register(readers[1-i], func(e selector.Events) { heard <- e }))
				next <- w
			})
		}
	})
	w := testkit.Receive(t, next, "the first event")
	l.settle()
	assert.Equal(t, 1, calls)
	assert.Empty(t, heard)
	poke(t, w)
	testkit.Receive(t, heard, "the new pipe's own event")
}

func TestADescriptorThatEpollStillWatchesDoesNotReachTheNextOwnerOfItsKey(t *testing.T) {
	l := start(t, selector.Config{})
	r, oldWriter := pipe(t)
	oldKey, oldHeard := l.watch(r)
	// With a duplicate alive, epoll keeps the old pipe, and can no longer be told to forget it.
	duplicate, err := unix.FcntlInt(uintptr(r), unix.F_DUPFD_CLOEXEC, 0)
	require.NoError(t, err)
	closing(t, duplicate)
	newWriter := replace(t, r)
	l.do(func() { assert.ErrorIs(t, l.Unregister(oldKey), unix.ENOENT) })

	key, heard := l.watch(r)
	require.Equal(t, oldKey, key)
	poke(t, oldWriter)
	l.settle()
	assert.Empty(t, oldHeard)
	assert.Empty(t, heard)
	poke(t, newWriter)
	testkit.Receive(t, heard, "the new pipe's own event")
}
