package harness

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Chromium starts a headless browser that can reach nothing but 127.0.0.1. The last argument is its page.
// It prints "DevTools listening on URL" once it can be driven.
func Chromium(t testing.TB, args ...string) *Process {
	t.Helper()
	// Chromium's child processes may still be writing here when it has ended, which would fail t.TempDir.
	profile, err := os.MkdirTemp("", "wharf-chromium")
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.Eventually(t, func() bool { return os.RemoveAll(profile) == nil }, patience, 50*time.Millisecond)
	})
	options := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--remote-debugging-port=0", "--user-data-dir=" + profile,
	}
	if os.Geteuid() == 0 {
		options = append(options, "--no-sandbox") // it will not start as root otherwise
	}
	browser := Start(t, exec.Command(Program(t, "chromium", "chromium-browser"), append(options, args...)...))
	t.Cleanup(func() {
		// Let it end its own children.
		_ = browser.cmd.Process.Signal(syscall.SIGTERM)
		select {
		case <-browser.exited:
		case <-time.After(patience):
		}
	})
	return browser
}
