package selector_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/selector"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// loop is the only SelectSet of a Manager.
type loop struct {
	*selector.SelectSet
	manager *selector.Manager
	t       *testing.T
}

func start(t *testing.T, cfg selector.Config) loop {
	cfg.Sets = 1
	m, err := selector.New(cfg)
	require.NoError(t, err)
	t.Cleanup(m.Close)
	return loop{m.Sets()[0], m, t}
}

// do runs f on the loop, and waits for it.
func (l loop) do(f func()) {
	l.t.Helper()
	done := make(chan struct{})
	require.True(l.t, l.Submit(selector.ChangeFunc(func() { f(); close(done) })))
	testkit.Receive(l.t, done, "a change")
}

// settle returns once a cycle that began after the call has handled its events.
func (l loop) settle() {
	l.do(func() {})
	l.do(func() {})
}

// hold keeps the loop inside a change until release is called.
func (l loop) hold() (release func()) {
	gate, held := testkit.NewGate(l.t), make(chan struct{})
	l.Submit(selector.ChangeFunc(func() { close(held); gate.Wait() }))
	testkit.Receive(l.t, held, "the loop")
	return gate.Open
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
