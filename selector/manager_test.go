package selector_test

import (
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/selector"
)

func TestMain(m *testing.M) { testkit.Main(m) }

func TestThereIsASetPerGOMAXPROCS(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	m, err := selector.New(selector.Config{})
	require.NoError(t, err)
	defer m.Close()
	require.Len(t, m.Sets(), 3)
	for i, s := range m.Sets() {
		assert.Equal(t, i, s.Index())
	}
}

func TestABadConfigIsNamed(t *testing.T) {
	for want, cfg := range map[string]selector.Config{"Config.Sets": {Sets: -1}, "Config.BusyPoll": {BusyPoll: -1}} {
		_, err := selector.New(cfg)
		assert.ErrorContains(t, err, want)
	}
}

func TestAPortableSetHasChangesAndTimersButNoDescriptors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, err := selector.New(selector.Config{Sets: 1, Portable: true})
		require.NoError(t, err)
		set := m.Sets()[0]
		_, err = set.Register(0, selector.HandlerFunc(nil))
		require.ErrorIs(t, err, errors.ErrUnsupported)

		applied := make(chan time.Duration, 3)
		note := selector.ChangeFunc(func() { applied <- set.Now() })
		cancelled := &selector.Timer{Change: note}
		set.Schedule(cancelled, time.Second)
		set.Schedule(&selector.Timer{Change: note}, time.Minute)
		set.Cancel(cancelled)
		assert.True(t, set.Submit(note))
		assert.Zero(t, <-applied)
		assert.Equal(t, time.Minute, <-applied)

		m.Close()
		assert.False(t, set.Submit(note))
		assert.NotZero(t, set.Stats().Cycles)
	})
}
