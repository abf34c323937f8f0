// Package harness builds, starts and stops the programs that the
// interoperability tests run. Every process ends with the test that started it.
package harness

import (
	"bytes"
	"context"
	"net"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// patience bounds each wait for a program; it is long because CI machines stall.
const patience = 60 * time.Second

// Program returns the path of the first of names that is installed. It fails
// the test if none is: a skipped test would pass for a successful one.
func Program(t testing.TB, names ...string) string {
	t.Helper()
	for _, name := range names {
		// Debian keeps daemons in /usr/sbin, which is not on a user's PATH.
		for _, candidate := range []string{name, "/usr/sbin/" + name} {
			if found, err := exec.LookPath(candidate); err == nil {
				return found
			}
		}
	}
	t.Fatalf("this test needs the program %s: install it or add it to PATH", strings.Join(names, " or "))
	return ""
}

// Build compiles a main package, named by its import path or relative to the
// test's directory, and returns the executable's path.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	exe := filepath.Join(t.TempDir(), path.Base(pkg))
	out, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-o", exe, pkg).CombinedOutput()
	require.NoError(t, err, "go build %s:\n%s", pkg, out)
	return exe
}

// BuildExample compiles the program in examples/name.
func BuildExample(t testing.TB, name string) string {
	t.Helper()
	return Build(t, "github.com/wharf/wharf/examples/"+name)
}

// Example builds the program in examples/name and serves with it on a free loopback port.
func Example(t testing.TB, name string, args ...string) *Process {
	t.Helper()
	return Serve(t, exec.Command(BuildExample(t, name), append([]string{"-addr", "127.0.0.1:0"}, args...)...))
}

// Serve starts cmd and waits until it logs "listening addr=HOST:PORT", as the examples do.
func Serve(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := Start(t, cmd)
	p.Addr = p.Await(t, `listening"? addr=(\S+)\s`)[1]
	return p
}

// Run runs an installed program to its end, with the given standard input, and
// returns its standard output. It fails the test unless the program succeeds.
func Run(t testing.TB, stdin, name string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, Program(t, name), args...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	require.NoError(t, err, "%s\n%s%s", cmd, out, &stderr)
	return string(out)
}

// Listen returns a listener on a free loopback port, closed when the test ends.
func Listen(t testing.TB) *net.TCPListener {
	t.Helper()
	var config net.ListenConfig
	config.SetMultipathTCP(false)
	l, err := config.Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { l.Close() })
	return l.(*net.TCPListener)
}

// Inheritable returns a duplicate of l's descriptor for exec.Cmd.ExtraFiles,
// closed when the test ends. The one from l.File would not do: starting a process
// with it makes the socket blocking, for every process that shares it.
func Inheritable(t testing.TB, l *net.TCPListener) *os.File {
	t.Helper()
	raw, err := l.SyscallConn()
	require.NoError(t, err)
	var dup int
	require.NoError(t, raw.Control(func(fd uintptr) { dup, err = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) }))
	require.NoError(t, err)
	file := os.NewFile(uintptr(dup), "listener")
	t.Cleanup(func() { file.Close() })
	return file
}

// Process is a running program.
type Process struct {
	// Addr is where the program listens, if Serve or Example started it.
	Addr string

	cmd    *exec.Cmd
	output lockedBuffer
	exited chan struct{}
	err    error // set before exited is closed
}

// Start starts cmd and collects its output, which is logged if the test fails.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	cmd.WaitDelay = time.Second // a grandchild may hold the output open
	// A test that times out runs no cleanups.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	go func() {
		p.err = cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // fails only if it has exited
		<-p.exited
		if t.Failed() {
			out := p.Output()
			t.Logf("the output of %s ends with:\n%s", cmd, out[max(len(out)-4096, 0):])
		}
	})
	return p
}

// PID returns the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Output returns what the program has written to standard output and standard error.
func (p *Process) Output() string { return p.output.String() }

// Await waits until the output matches a regular expression, and returns the submatches.
func (p *Process) Await(t testing.TB, pattern string) []string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	timeout := time.After(patience)
	for exited := false; ; {
		if match := re.FindStringSubmatch(p.Output()); match != nil {
			return match
		}
		if exited {
			t.Fatalf("%s exited (%v) without printing %q", p.cmd, p.err, pattern)
		}
		select {
		case <-p.exited:
			exited = true
		case <-timeout:
			t.Fatalf("%s did not print %q within %v", p.cmd, pattern, patience)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// Stop sends SIGTERM, and fails the test unless the program then exits with status 0.
func (p *Process) Stop(t testing.TB) {
	t.Helper()
	require.NoError(t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.Wait(t)
}

// Wait fails the test unless the program exits with status 0.
func (p *Process) Wait(t testing.TB) {
	t.Helper()
	select {
	case <-p.exited:
		require.NoError(t, p.err, "%s", p.cmd)
	case <-time.After(patience):
		t.Fatalf("%s still runs after %v", p.cmd, patience)
	}
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
