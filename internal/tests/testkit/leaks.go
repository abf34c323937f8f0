package testkit

import (
	"fmt"
	"maps"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// Main is a TestMain that fails if the tests leave a goroutine or a descriptor behind.
func Main(m *testing.M) {
	check := watchLeaks()
	code := m.Run()
	if code == 0 {
		if err := check(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// NoLeaks fails a test that leaves a goroutine or a descriptor behind. Call it
// first, in a test that is not parallel.
func NoLeaks(t testing.TB) {
	check := watchLeaks()
	t.Cleanup(func() {
		if err := check(); err != nil {
			t.Error(err)
		}
	})
}

func watchLeaks() (check func() error) {
	descriptors, goroutines := Descriptors(), goleak.IgnoreCurrent()
	return func() (err error) {
		for deadline := time.Now().Add(Patience / 3); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
			if err = goleak.Find(goroutines); err != nil {
				continue
			}
			left := Descriptors()
			maps.DeleteFunc(left, func(fd, target string) bool { return descriptors[fd] == target })
			if len(left) == 0 {
				return nil
			}
			err = fmt.Errorf("descriptors left open: %v", left)
		}
		return err
	}
}

// Descriptors maps the number of each open socket, epoll instance, eventfd and
// deleted file to what it names. Others are left out: the runtime and package
// testing open files and pipes when they please. Only Linux lists them, so elsewhere it is empty.
func Descriptors() map[string]string {
	if runtime.GOOS != "linux" {
		return nil
	}
	time.AfterFunc(time.Hour, func() {}).Stop() // Go's poller starts with the first timer, and keeps its descriptors.
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		panic(err)
	}
	open := map[string]string{}
	for _, e := range entries {
		target, err := os.Readlink("/proc/self/fd/" + e.Name())
		if err == nil && (strings.HasPrefix(target, "socket:") || strings.HasPrefix(target, "anon_inode:") || strings.HasSuffix(target, "(deleted)")) {
			open[e.Name()] = target
		}
	}
	return open
}

// LiveHeap returns the bytes in use once garbage has been collected. A sync.Pool keeps its contents,
// and the struct that it is a part of, for two more collections. So this goes on until those free little.
func LiveHeap() int64 {
	const little = 64 << 10
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	for quiet := 0; quiet < 3; quiet++ {
		before := stats.HeapAlloc
		runtime.GC()
		runtime.ReadMemStats(&stats)
		if stats.HeapAlloc+little < before {
			quiet = 0
		}
	}
	return int64(stats.HeapAlloc)
}
