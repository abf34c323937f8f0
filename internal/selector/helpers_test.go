package selector_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/selector"
	"github.com/wharf/wharf/internal/tests/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

// loop is a SelectSet under test.
type loop struct {
	*selector.SelectSet
	t *testing.T
}

func open(t *testing.T, cfg selector.Config) loop {
	cfg.Epoch = time.Now()
	s, err := selector.Open(cfg)
	require.NoError(t, err)
	t.Cleanup(s.Close)
	return loop{s, t}
}

func start(t *testing.T, cfg selector.Config) loop {
	l := open(t, cfg)
	go l.run()
	return l
}

// run goes on in a new goroutine whenever Select returns.
func (l loop) run() {
	if l.Select() {
		go l.run()
	}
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
