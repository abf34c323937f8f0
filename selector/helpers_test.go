package selector_test

import (
	"testing"

	"github.com/stretchr/testify/require"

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
