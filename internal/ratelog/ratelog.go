// Package ratelog keeps a flood of bad clients from flooding the log.
package ratelog

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// Each message may be logged burst times in a window. The rest are counted.
const (
	burst  = 10
	window = 10 * time.Second
)

// Logger limits each message on its own, so that a common one hides no other.
// Messages must come from a small fixed set.
type Logger struct {
	out *slog.Logger

	mu     sync.Mutex
	counts map[kind]int
	timer  *time.Timer // runs only while counts is not empty
}

type kind struct {
	level slog.Level
	msg   string
}

// New returns a Logger that writes to out.
func New(out *slog.Logger) *Logger { return &Logger{out: out, counts: map[kind]int{}} }

// Enabled reports whether lines of this level are written at all.
func (l *Logger) Enabled(level slog.Level) bool { return l.out.Enabled(context.Background(), level) }

// Log writes one line, or counts it.
func (l *Logger) Log(level slog.Level, msg string, attrs ...slog.Attr) {
	if !l.Enabled(level) {
		return
	}
	l.mu.Lock()
	if len(l.counts) == 0 {
		l.timer = time.AfterFunc(window, l.Flush)
	}
	l.counts[kind{level, msg}]++
	allowed := l.counts[kind{level, msg}] <= burst
	l.mu.Unlock()
	if allowed {
		l.out.LogAttrs(context.Background(), level, msg, attrs...)
	}
}

// Flush ends the window, and says how many lines it held back.
func (l *Logger) Flush() {
	l.mu.Lock()
	counts := l.counts
	l.counts = map[kind]int{}
	if l.timer != nil {
		l.timer.Stop()
	}
	l.mu.Unlock()
	for k, n := range counts {
		if n > burst {
			l.out.LogAttrs(context.Background(), k.level, k.msg, slog.Int("suppressed", n-burst))
		}
	}
}
