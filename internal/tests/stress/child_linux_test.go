package stress

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/wharf/wharf/endpoint"
	"github.com/wharf/wharf/internal/tests/testkit"
	"github.com/wharf/wharf/reactor"
)

// childVariable makes the test binary an echo server, with the childSettings that it holds.
const childVariable = "WHARF_STRESS_CHILD"

const childIdleTimeout = 200 * time.Millisecond

type childSettings struct {
	Portable    bool
	Network     string
	Dispatch    reactor.Dispatch
	Descriptors uint64 // RLIMIT_NOFILE, if not 0
	Hoarded     int    // descriptors that the program holds besides the reactor's
	MaxBuffered int64  // if not 0, Addr and Secure serve the requests of a hoarder
	Timeouts    bool   // it also listens with each kind of timeout
}

type childGreeting struct {
	Addr, Impatient string // the second has an idle timeout
	Secure          string
	Timed           map[string]string
	Loops           int
}

// runChild serves until its input ends.
func runChild(text string) {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	var settings childSettings
	must(json.Unmarshal([]byte(text), &settings))
	if n := settings.Descriptors; n > 0 {
		must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: n, Max: n}))
	}
	for range settings.Hoarded {
		_, err := syscall.Dup(0)
		must(err)
	}
	r, err := reactor.New(reactor.Config{Dispatch: settings.Dispatch, Portable: settings.Portable, MaxBuffered: settings.MaxBuffered})
	must(err)
	listen := func(idle time.Duration) string {
		addr := "127.0.0.1:0"
		if settings.Network == "unix" {
			addr = fmt.Sprint("@wharf-stress-", os.Getpid(), "-", idle)
		}
		c, err := r.Listen(settings.Network, addr, endpoint.Protocol{Handler: endpoint.HandlerFunc(testkit.Echo), IdleTimeout: idle})
		must(err)
		return c.Addr().String()
	}
	greeting := childGreeting{Addr: listen(0), Impatient: listen(childIdleTimeout), Loops: len(r.Stats().SelectSets)}
	if settings.MaxBuffered > 0 {
		greeting.Addr, greeting.Secure, err = listenToHoarders(r)
		must(err)
	}
	if settings.Timeouts {
		greeting.Timed, err = listenWithTimeouts(r)
		must(err)
	}
	must(json.NewEncoder(os.Stdout).Encode(greeting))
	_, _ = io.Copy(io.Discard, os.Stdin)
	ctx, cancel := context.WithTimeout(context.Background(), testkit.Patience)
	defer cancel()
	must(r.Shutdown(ctx))
}

type child struct {
	childGreeting
	t       *testing.T
	network string
	pid     int
	log     testkit.Log
}

// startChild requires, when the test ends, that the server drains and exits cleanly.
func startChild(t *testing.T, k testkit.Case, settings childSettings, env ...string) *child {
	settings.Network, settings.Dispatch, settings.Portable = string(k.Transport), k.Dispatch, k.Portable
	text, err := json.Marshal(settings)
	require.NoError(t, err)
	self, err := os.Executable()
	require.NoError(t, err)
	c, cmd := &child{t: t, network: settings.Network}, exec.Command(self)
	cmd.Env = append(append(os.Environ(), env...), childVariable+"="+string(text), "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = &c.log
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { require.NoError(t, errors.Join(in.Close(), cmd.Wait()), &c.log) })
	require.NoError(t, json.NewDecoder(out).Decode(&c.childGreeting))
	c.pid = cmd.Process.Pid
	return c
}

func eachChild(t *testing.T, test func(*testing.T, testkit.Case)) {
	testkit.Each(t, test, testkit.Accepted, testkit.Over(testkit.TCP, testkit.Unix))
}

func (c *child) dial(addr string) *testkit.Peer {
	conn, err := net.Dial(c.network, addr)
	require.NoError(c.t, err)
	return testkit.NewPeer(c.t, conn)
}

func (c *child) cpu() time.Duration {
	var used unix.Timespec
	// The clock id that clock_getcpuclockid(3) makes of a process id.
	require.NoError(c.t, unix.ClockGettime(int32(^c.pid<<3|2), &used))
	return time.Duration(used.Nano())
}

func (c *child) entries(dir string) []os.DirEntry {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/%s", c.pid, dir))
	return entries
}

func TestOutOfDescriptorsTheServerIdlesServesAndRecovers(t *testing.T) {
	for name, hoarded := range map[string]int{"its own limit refuses": 0, "accept fails": 30} {
		t.Run(name, func(t *testing.T) {
			eachChild(t, func(t *testing.T, k testkit.Case) {
				c := startChild(t, k, childSettings{Descriptors: 64, Hoarded: hoarded}, "GOMAXPROCS=2")
				served := c.dial(c.Addr)
				served.Exchange("before")
				baseline := len(c.entries("fd"))

				var crowd []*testkit.Peer
				for range 100 {
					crowd = append(crowd, c.dial(c.Addr))
				}
				if hoarded == 0 {
					crowd[len(crowd)-1].ExpectEOF()
					require.NotContains(t, c.log.String(), syscall.EMFILE.Error())
				} else {
					testkit.Until(t, "accept to fail", func() bool { return strings.Contains(c.log.String(), syscall.EMFILE.Error()) })
				}
				before := c.cpu()
				served.ExpectSilence(500 * time.Millisecond)
				require.Less(t, c.cpu()-before, 50*time.Millisecond)
				served.Exchange("meanwhile")
				require.LessOrEqual(t, strings.Count(c.log.String(), "\n"), 20, &c.log)

				for _, peer := range crowd {
					require.NoError(t, peer.Close())
				}
				// A client that comes while the crowd's remains fill the limit may be refused.
				testkit.Until(t, "a new client to be served", func() bool {
					peer := c.dial(c.Addr)
					defer peer.Close()
					_, _ = peer.Write([]byte("x"))
					n, _ := peer.Read(make([]byte, 1))
					return n == 1
				})
				testkit.Until(t, "the descriptors to be freed", func() bool { return len(c.entries("fd")) == baseline })
			})
		})
	}
}

func TestSignalsCostNoDataAndDelayNoTimeout(t *testing.T) {
	data := testkit.Pattern(5, 16<<20)
	eachChild(t, func(t *testing.T, k testkit.Case) {
		c := startChild(t, k, childSettings{})
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		signals := testkit.Async(func() (sent int) {
			for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
				for _, thread := range c.entries("task") {
					// Go handles SIGWINCH by doing nothing, so all that it does is interrupt.
					if id, err := strconv.Atoi(thread.Name()); err == nil && unix.Tgkill(c.pid, id, unix.SIGWINCH) == nil {
						sent++
					}
				}
			}
			return sent
		})

		busy := c.dial(c.Addr)
		poured := busy.Pour(data)
		busy.ExpectBytes(data)
		require.NoError(t, <-poured)

		// A wait that began again after each signal would never end.
		began := time.Now()
		c.dial(c.Impatient).ExpectEOF()
		require.WithinRange(t, time.Now(), began.Add(childIdleTimeout), began.Add(childIdleTimeout+2*time.Second))

		busy.Finish()
		stop()
		require.Greater(t, <-signals, 20)
		require.Empty(t, c.log.String())
	})
}

func TestTheLoopCountFollowsGOMAXPROCS(t *testing.T) {
	for procs, loops := range map[int]int{1: 1, 4: 1, 33: 9} {
		c := startChild(t, testkit.Case{Transport: testkit.TCP}, childSettings{}, fmt.Sprint("GOMAXPROCS=", procs))
		require.Equal(t, loops, c.Loops)
		for range procs {
			c.dial(c.Addr).Exchange("hello")
		}
	}
}

// A child is this test program again, which runs a server in place of the tests.
func init() {
	if settings, ok := os.LookupEnv(childVariable); ok {
		runChild(settings)
		os.Exit(0)
	}
}
