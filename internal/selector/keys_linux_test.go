package selector_test

import (
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/internal/tests/testkit"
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
	defer l.Close() // Closing the pipes would call the handlers again.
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

// pipe returns a pipe's two descriptors, and closes whatever they name when the test ends.
func pipe(t *testing.T) (r, w int) {
	var ends [2]int
	require.NoError(t, unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC))
	return closing(t, ends[0]), closing(t, ends[1])
}

func eventfd(t *testing.T) int {
	fd, err := unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	require.NoError(t, err)
	return closing(t, fd)
}

func closing(t *testing.T, fd int) int {
	t.Cleanup(func() { assert.NoError(t, unix.Close(fd)) })
	return fd
}

// replace closes what fd names, and makes that number name an empty pipe.
func replace(t *testing.T, fd int) (w int) {
	r, w := pipe(t)
	assert.NoError(t, unix.Dup3(r, fd, unix.O_CLOEXEC))
	return w
}

// poke makes a pipe or an eventfd readable.
func poke(t *testing.T, fd int) {
	_, err := unix.Write(fd, []byte{1, 0, 0, 0, 0, 0, 0, 1})
	assert.NoError(t, err)
}

// register is loop only.
func (l loop) register(fd int, h selector.HandlerFunc) selector.Key {
	key, err := l.Register(fd, h)
	assert.NoError(l.t, err)
	return key
}

func (l loop) watch(fd int) (key selector.Key, heard chan selector.Events) {
	heard = make(chan selector.Events, 64)
	l.do(func() { key = l.register(fd, func(e selector.Events) { heard <- e }) })
	return key, heard
}

func TestAChangeThatRenewsItselfStarvesNothing(t *testing.T) {
	inEveryMode(t, func(t *testing.T, l loop) {
		var again selector.ChangeFunc
		again = func() { l.Submit(again) }
		l.Submit(again)
		_, heard := l.watch(eventfd(t))
		testkit.Receive(t, heard, "an event")
		fired := make(chan struct{})
		l.do(func() {
			l.Schedule(&selector.Timer{Change: selector.ChangeFunc(func() { close(fired) })}, l.Now()+time.Millisecond)
		})
		testkit.Receive(t, fired, "a timer")
	})
}

func TestAnIdleLoopDoesNotWake(t *testing.T) {
	inEveryMode(t, func(t *testing.T, l loop) {
		l.watch(eventfd(t))
		soon := &selector.Timer{Change: selector.ChangeFunc(func() {})}
		l.do(func() {
			l.Schedule(soon, 0)
			l.Schedule(&selector.Timer{Change: soon.Change}, l.Now()+time.Hour)
		})
		testkit.Until(t, "a tenth of a second without a cycle", func() bool {
			before := l.Stats().Cycles
			time.Sleep(100 * time.Millisecond)
			return l.Stats().Cycles == before
		})
	})
}

func TestAnUnwatchedDescriptorStaysListedAndReportsNothing(t *testing.T) {
	l := start(t, selector.Config{})
	r, w := pipe(t)
	key, heard := l.watch(r)
	require.NoError(t, l.Unwatch(key))
	poke(t, w)
	l.settle()
	assert.Empty(t, heard)
	assert.Len(t, slices.Collect(l.Handlers()), 1)
	require.NoError(t, l.Unregister(key))
	assert.Empty(t, slices.Collect(l.Handlers()))
}
