// Package probe lets the suite count a Go server's allocations and profile it. Nothing imports it:
// the suite lays this one file over each server's main package as it builds (go build -overlay), so
// the examples are measured from their own source. It sleeps between the suite's two messages.
package probe

import (
	"encoding/binary"
	"log/slog"
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
)

// On descriptor 3, each byte starts or ends a measurement and is answered with the number of
// allocations so far. BENCH_PROFILE, if set, is the path that the profiles' names start with.
func init() {
	if syscall.SetNonblock(3, true) != nil {
		return
	}
	suite, prefix := os.NewFile(3, "suite"), os.Getenv("BENCH_PROFILE")
	profile := func(starting bool) error {
		if starting {
			runtime.SetMutexProfileFraction(1)
			f, err := os.Create(prefix + ".cpu.prof")
			if err != nil {
				return err
			}
			return pprof.StartCPUProfile(f)
		}
		pprof.StopCPUProfile()
		f, err := os.Create(prefix + ".mutex.prof")
		if err != nil {
			return err
		}
		defer f.Close()
		return pprof.Lookup("mutex").WriteTo(f, 0)
	}
	go func() {
		var stats runtime.MemStats
		for buf, starting := make([]byte, 8), true; ; starting = !starting {
			if _, err := suite.Read(buf[:1]); err != nil {
				return
			}
			runtime.ReadMemStats(&stats)
			if prefix != "" {
				if err := profile(starting); err != nil {
					slog.Error("profiling", "err", err)
					os.Exit(1)
				}
			}
			if _, err := suite.Write(binary.LittleEndian.AppendUint64(buf[:0], stats.Mallocs)); err != nil {
				return
			}
		}
	}()
}
