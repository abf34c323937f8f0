package ratelog

import (
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

type page struct {
	sync.Mutex
	text strings.Builder
}

func (p *page) Write(b []byte) (int, error) {
	p.Lock()
	defer p.Unlock()
	return p.text.Write(b)
}

func (p *page) count(s string) int {
	p.Lock()
	defer p.Unlock()
	return strings.Count(p.text.String(), s)
}

func run(t *testing.T, test func(*testing.T, *Logger, *page)) {
	synctest.Test(t, func(t *testing.T) {
		out := new(page)
		test(t, New(slog.New(slog.NewTextHandler(out, nil))), out)
	})
}

func TestAFloodIsCutShortAndThenCounted(t *testing.T) {
	run(t, func(t *testing.T, l *Logger, out *page) {
		for round := 1; round <= 2; round++ {
			var all sync.WaitGroup
			for range burst + 90 {
				all.Go(func() { l.Log(slog.LevelWarn, "flood", slog.Int("n", 1)) })
			}
			all.Wait()
			assert.Equal(t, round*burst, out.count("msg=flood n=1"))
			assert.Equal(t, round-1, out.count("suppressed"))
			time.Sleep(window)
			synctest.Wait()
			assert.Equal(t, round, out.count("level=WARN msg=flood suppressed=90"))
		}
	})
}

func TestACommonMessageHidesNoOther(t *testing.T) {
	run(t, func(t *testing.T, l *Logger, out *page) {
		for range 2 * burst {
			l.Log(slog.LevelWarn, "common")
		}
		l.Log(slog.LevelWarn, "rare")
		l.Log(slog.LevelError, "common")
		l.Flush()
		assert.Equal(t, 1, out.count("msg=rare"))
		assert.Equal(t, 1, out.count("level=ERROR"))
		assert.Equal(t, 1, out.count("suppressed"), "Flush does not wait for the window")
	})
}

func TestLinesBelowTheLevelStartNoTimer(t *testing.T) {
	run(t, func(t *testing.T, l *Logger, out *page) {
		for range 2 * burst {
			l.Log(slog.LevelDebug, "chatter")
		}
		assert.Nil(t, l.timer)
		l.Flush()
		assert.Zero(t, out.count("\n"))
	})
}
